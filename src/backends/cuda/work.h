/* A schedule lowered for the GPU, for one batch size.
 *
 * The batch is folded into every index, so a value is a flat array and all sizes are constants. Most values are
 * gathers: one thread can compute any element alone. A gather with one reader is inlined into that reader. The rest
 * are grouped into kernels: a value is fused into an earlier kernel if each thread reads only its own elements. */
#pragma once

#include "backends/cuda/driver.h"
#include "compiler/schedule.h"
#include "kernels/conv.h"
#include "kernels/fusion.h"

enum { WARP = 32, BLOCK = 256, MAX_PACK_WIDTH = 4, MAX_ARRAYS = 128 };

typedef enum {
    VALUE_LITERAL,
    VALUE_ARRAY,   /* an input, a constant or a variable */
    VALUE_MAP,     /* elementwise */
    VALUE_CONCAT,  /* rows of its two operands in turn */
    VALUE_SCATTER, /* its operand scattered into zeros */
    VALUE_LOOP,    /* a reduction that one thread takes */
    VALUE_ROW,     /* a reduction of adjacent elements, within a warp */
    VALUE_REDUCE,  /* any other reduction */
    VALUE_PRODUCT,
    VALUE_HOST, /* left to the CPU */
} ValueKind;

typedef struct Value Value;

typedef struct {
    Value *source;
    View view;
} Operand;

/* Term r of result o is element o * length + r of the operand if `inner`, and otherwise r * results + o. In a block,
 * `lanes` threads share a result, and `columns` adjacent threads take adjacent results. */
typedef struct {
    int64_t length, results;
    bool inner, maximum;
    int width, lanes, columns;
} Reduction;

/* The sizes in device/product.cuh, which says what they mean. */
typedef struct {
    Conv conv;
    enum { ROLE_FORWARD, ROLE_TRANSPOSED, ROLE_WEIGHTS } role;
    int64_t groups, examples, m, n, k;
    bool tensor_cores;
    int rows, columns, across, slices, warps;
} Product;

/* The axes of a destination view, in descending order of stride. */
typedef struct {
    View view;
    int order[VIEW_RANK];
} ScatterLayout;

struct Value {
    ValueKind kind;
    const Node *node;
    DType dtype;
    int64_t total;
    int operands;
    Operand operand[MAX_INPUTS];
    union {
        double number;
        Tensor *tensor;       /* of an array, unless it is an input */
        const Fusion *fusion; /* of a map; NULL is a copy */
        ScatterLayout scatter;
        Reduction reduction;
        Product product;
    };
    int64_t blocks, parts; /* the grid of a reduction or a product; each part gives its own partial results */
    bool output;
    Value *variable; /* makes it an assignment */

    int uses, cost;
    bool pinned, inlined, stored; /* pinned: never inlined */
    int kernel, last_reader;      /* -1 for none */
    Value *next;                  /* in its kernel */
    CUdeviceptr address;
};

/* A thread computes `width` adjacent elements of each fused value. A value of total / row elements has one per row. */
typedef struct {
    Value *first, *last;
    int64_t total, row;
    int width, cost, arrays;
    Value *array[MAX_ARRAYS]; /* what it reads or writes in memory */
    bool written[MAX_ARRAYS], writes_output;
    CUfunction function;
    CUgraphExec graph; /* of the kernels from this one to the next step on the CPU */
} Kernel;

typedef struct {
    const Schedule *schedule;
    int64_t count;
    int values, kernels;
    Value *value, **input, **output;
    Kernel *kernel;
} Work;

static inline size_t value_bytes(const Value *value) {
    return (size_t)value->total * dtype_size(value->dtype);
}

/* The widest vector load, up to `limit` elements, for runs of this length. `limit` is a power of two. */
static inline int pack_width(int64_t run, int limit) {
    return (int)((run | limit) & -(run | limit));
}

/* The passes, in order. `constants` has, by node id, the values of the schedule's constant stage. */
bool lower_schedule(Work *work, Tensor *const constants[], Error *error);
bool group_values(Work *work, Error *error);
bool load_kernels(Work *work, Error *error);
bool build_graphs(Work *work, CUevent outputs_ready, Error *error);

/* Each chooses the kind, the threads and the parts of a value whose sizes are set. */
void tile_reduction(Value *value);
void tile_product(Value *value);

enum { NAME_BYTES = 96 };

/* The text of a kernel, for free(), and its function's name. NULL when memory runs out. */
char *kernel_source(const Work *work, int index, char name[NAME_BYTES]);

/* Waits for the GPU, and runs the value's node on the CPU. */
bool run_on_host(const Work *work, const Value *value, const char **failures, Error *error);
