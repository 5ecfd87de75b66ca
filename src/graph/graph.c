#include "graph/graph.h"

#include <string.h>

enum { MAX_NODES = 1 << 20, BUCKET_COUNT = 1 << 12 };

const Op leaf_input = {.name = "input"}, leaf_constant = {.name = "constant"}, leaf_variable = {.name = "variable"};

typedef struct Block {
    struct Block *next;
    max_align_t memory[];
} Block;

typedef struct Entry {
    Node node;
    struct Entry *next; /* in the hash bucket */
} Entry;

typedef struct Finalizer {
    struct Finalizer *next;
    void *resource;
    void (*release)(void *resource);
} Finalizer;

struct Graph {
    Node **nodes;
    int size, capacity, inputs;
    Block *blocks;
    Finalizer *finalizers;
    Entry *buckets[BUCKET_COUNT];
    bool failed;
    Error error;
};

Graph *graph_new(void) {
    return calloc(1, sizeof(Graph));
}

void graph_free(Graph *graph) {
    if (!graph)
        return;
    for (int id = 0; id < graph->size; id++)
        tensor_release(graph->nodes[id]->tensor);
    for (const Finalizer *finalizer = graph->finalizers; finalizer; finalizer = finalizer->next)
        finalizer->release(finalizer->resource);
    for (Block *block = graph->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(graph->nodes);
    free(graph);
}

int graph_size(const Graph *graph) {
    return graph->size;
}

Node *graph_node(const Graph *graph, int id) {
    return graph->nodes[id];
}

const Error *graph_error(const Graph *graph) {
    return graph->failed ? &graph->error : NULL;
}

bool graph_take_error(Graph *graph, Error *error) {
    bool failed = graph->failed;
    if (failed)
        *error = graph->error;
    graph->failed = false;
    return failed;
}

Node *graph_fail(Graph *graph, const char *message) {
    if (!graph->failed)
        fail(&graph->error, "%s", message);
    graph->failed = true;
    return NULL;
}

void *graph_allocate(Graph *graph, size_t bytes) {
    Block *block = calloc(1, sizeof *block + bytes);
    if (!block)
        return graph_fail(graph, "not enough memory");
    block->next = graph->blocks;
    graph->blocks = block;
    return block->memory;
}

bool graph_add_finalizer(Graph *graph, void *resource, void (*release)(void *resource)) {
    Finalizer *finalizer = graph_allocate(graph, sizeof *finalizer);
    if (!finalizer) {
        release(resource);
        return false;
    }
    *finalizer = (Finalizer){graph->finalizers, resource, release};
    graph->finalizers = finalizer;
    return true;
}

static bool reserve_node(Graph *graph) {
    if (graph->size == MAX_NODES)
        return graph_fail(graph, "the traced function is past the limit of 2^20 operations: use whole-tensor "
                                 "operations in place of loops over elements");
    if (graph->size < graph->capacity)
        return true;
    int capacity = 2 * graph->capacity + 64;
    Node **nodes = realloc(graph->nodes, (size_t)capacity * sizeof(Node *));
    if (!nodes)
        return graph_fail(graph, "not enough memory");
    graph->nodes = nodes;
    graph->capacity = capacity;
    return true;
}

Node *graph_append(Graph *graph, const Node *node) {
    Entry *entry = reserve_node(graph) ? graph_allocate(graph, sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    entry->node = *node;
    entry->node.id = graph->size;
    if (node->tensor)
        tensor_retain(node->tensor);
    return graph->nodes[graph->size++] = &entry->node;
}

static Entry **find_bucket(Graph *graph, const Node *node) {
    uint64_t hash = (uintptr_t)node->op;
    for (int i = 0; i < node->inputs; i++)
        hash = hash * 1000003 + (uint64_t)node->in[i]->id;
    for (int i = 0; i < node->attributes.count; i++)
        hash = hash * 1000003 + (uint64_t)node->attributes.at[i];
    for (size_t i = 0; node->op == &leaf_constant && i < node_bytes(node) && i < 64; i++)
        hash = hash * 1000003 + ((const unsigned char *)node->tensor->data)[i];
    return &graph->buckets[hash * 0x9E3779B97F4A7C15 >> 32 & (BUCKET_COUNT - 1)];
}

static bool nodes_equal(const Node *a, const Node *b) {
    if (a->op != b->op || a->dtype != b->dtype || !shape_equal(&a->shape, &b->shape))
        return false;
    if (a->op == &leaf_constant)
        return memcmp(a->tensor->data, b->tensor->data, node_bytes(a)) == 0;
    return a->tensor == b->tensor && memcmp(a->in, b->in, sizeof a->in) == 0 &&
           memcmp(a->attributes.at, b->attributes.at, sizeof a->attributes.at) == 0;
}

static Node *find_or_append(Graph *graph, const Node *node) {
    Entry **bucket = find_bucket(graph, node);
    for (Entry *entry = *bucket; entry; entry = entry->next)
        if (nodes_equal(&entry->node, node))
            return &entry->node;
    Entry *entry = (Entry *)graph_append(graph, node);
    if (!entry)
        return NULL;
    entry->next = *bucket;
    *bucket = entry;
    return &entry->node;
}

Node *graph_input(Graph *graph, const Shape *shape, DType dtype, Scope scope) {
    Attributes input_index = {1, {graph->inputs++}};
    return graph_append(
        graph, &(Node){.op = &leaf_input, .attributes = input_index, .shape = *shape, .dtype = dtype, .scope = scope});
}

static Node *add_tensor_leaf(Graph *graph, const Op *op, Tensor *tensor) {
    return find_or_append(graph, &(Node){.op = op, .shape = tensor->shape, .dtype = tensor->dtype, .tensor = tensor});
}

/* Takes ownership of the reference to `tensor`, or records `error` if it is NULL. */
static Node *adopt_constant(Graph *graph, Tensor *tensor, const Error *error) {
    Node *node = tensor ? add_tensor_leaf(graph, &leaf_constant, tensor) : graph_fail(graph, error->text);
    tensor_release(tensor);
    return node;
}

Node *graph_constant(Graph *graph, const Tensor *tensor) {
    Error error;
    return adopt_constant(graph, tensor_copy(tensor, tensor->dtype, &error), &error);
}

Node *graph_scalar(Graph *graph, double value, DType dtype) {
    Error error;
    Tensor *tensor = tensor_new(&(Shape){0}, dtype, &error);
    if (tensor)
        tensor_set(tensor, 0, value);
    return adopt_constant(graph, tensor, &error);
}

Node *graph_variable(Graph *graph, Tensor *variable) {
    return add_tensor_leaf(graph, &leaf_variable, variable);
}

bool node_is_scalar(const Node *node, double *value) {
    if (node->op != &leaf_constant || node_count(node) != 1)
        return false;
    *value = tensor_get(node->tensor, 0);
    return true;
}

/* Only scalars are folded here, so that simplification rules see their values. Larger constant expressions run once, in
 * the program's constant stage. */
static Node *fold_constant(Graph *graph, const Node *node) {
    Tensor *values[MAX_INPUTS];
    if (node_count(node) != 1 || node->op->sums || node->op->unique)
        return NULL;
    for (int i = 0; i < node->inputs; i++) {
        if (node->in[i]->op != &leaf_constant)
            return NULL;
        values[i] = node->in[i]->tensor;
    }
    Error error;
    return adopt_constant(graph, op_evaluate(node->op, values, &node->attributes, &error), &error);
}

Node *graph_apply(Graph *graph, const Op *op, Node *const inputs[], const Attributes *attributes) {
    Node node = {.op = op, .inputs = op->inputs};
    if (attributes)
        node.attributes = *attributes;
    for (int i = 0; i < op->inputs; i++) {
        if (!inputs[i])
            return NULL;
        node.in[i] = inputs[i];
    }
    Error error;
    if (!node_infer(&node, &error))
        return graph_fail(graph, error.text);
    Node *simplified = fold_constant(graph, &node);
    if (!simplified && op->simplify)
        simplified = op->simplify(graph, &node);
    if (simplified || graph->failed)
        return simplified;
    return op->unique ? graph_append(graph, &node) : find_or_append(graph, &node);
}
