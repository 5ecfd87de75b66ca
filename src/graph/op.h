/* Operations, and the graph nodes that apply them.
 * A node describes one example. Its `scope` says how it relates to the batch axis that programs add. */
#pragma once

#include "core/tensor.h"

enum { MAX_INPUTS = 12, MAX_ATTRIBUTES = 2 * MAX_RANK + 4 };

typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Op Op;

typedef enum {
    SCOPE_SHARED, /* the same for every example */
    SCOPE_EACH,   /* one value per example */
    SCOPE_SUMMED, /* a sum over the examples, or computed from one */
} Scope;

/* Integer parameters of a node, such as an axis or a stride. Unused entries are zero. */
typedef struct {
    int count;
    int64_t at[MAX_ATTRIBUTES];
} Attributes;

#define ATTRIBUTES(...) (&(Attributes){LENGTH(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

struct Node {
    const Op *op;
    int inputs;
    Node *in[MAX_INPUTS];
    Attributes attributes;
    Shape shape;
    DType dtype;
    Scope scope;
    int id;              /* index in the graph, greater than those of its inputs */
    Tensor *tensor;      /* a constant's value, or the variable that is read */
    const void *payload; /* compiler data, such as a fused expression */
};

/* The arguments of one kernel call. Example i of input j starts stride[j] bytes after example i - 1, so a shared input
 * has stride zero. The results are contiguous in `out`, which overlaps no input. */
typedef struct {
    const Node *node;
    int64_t count;
    const void *in[MAX_INPUTS];
    size_t stride[MAX_INPUTS];
    void *out;
    bool accumulate; /* sums over examples only: add to `out` */
    const char *
        *failure; /* if example i fails, the kernel stores a string literal at [i] and fills its result with NaN */
} Call;

struct Op {
    const char *name;

    /* Validates the inputs and attributes, which may come directly from a user, and sets node->shape. The inputs have
     * one dtype, already stored in node->dtype. Error messages are prefixed with the operation's name. */
    bool (*shape)(Node *node, Error *error);

    /* Returns false if allocation fails, or after kernel_abort. Unless the operation is `batched`, count is 1. */
    bool (*kernel)(const Call *call);

    /* Emits the gradient for node->in[input], given the gradient g of the node. NULL, as the result or the rule, means
     * zero. */
    Node *(*derive)(Graph *graph, Node *node, Node *g, int input);

    /* Optional: returns an equivalent, cheaper node to replace `proposed`, or NULL. */
    Node *(*simplify)(Graph *graph, const Node *proposed);

    /* Arguments for the derivative tests, as the body of a Lua table: each input's shape, then the attributes, as in "{
     * 2, 3 }, { 2, 4 }, 1". NULL only if a test file covers the operation by name. */
    const char *example;

    int inputs;
    unsigned linear;  /* bit i is set if the result is linear in input i */
    bool batched;     /* the kernel takes many examples in one call */
    bool sums;        /* the kernel sums its results over the examples */
    bool float64;     /* inputs are cast to float64 */
    bool unique;      /* never folded, nor merged with an equal node */
    bool internal;    /* created by the compiler, and not exposed to Lua */
    bool main_thread; /* the kernel runs only on the main thread, and may itself run programs */
};

static inline int64_t node_count(const Node *node) {
    return shape_count(&node->shape);
}

static inline size_t node_bytes(const Node *node) {
    return (size_t)node_count(node) * dtype_size(node->dtype);
}

static inline const void *call_input(const Call *call, int input, int64_t example) {
    return (const char *)call->in[input] + (size_t)example * call->stride[input];
}

static inline void *call_output(const Call *call, int64_t example) {
    return (char *)call->out + (size_t)example * node_bytes(call->node);
}
