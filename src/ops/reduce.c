/* Sums, maxima and minima over a set of axes. */
#include "core/threads.h"
#include "ops/view.h"

#include <math.h>
#include <string.h>

static bool reduced_shape(Node *node, Error *error) {
    (void)error;
    node->shape = node->in[0]->shape;
    for (int axis = 0; axis < node->shape.rank; axis++)
        if ((uint64_t)node->attributes.at[0] >> axis & 1)
            node->shape.dim[axis] = 1;
    return true;
}

enum { MAX_BLOCKS = 16, MIN_BLOCK_ROWS = 16 };

/* A long reduction over the first axis, in two levels: over blocks of rows, and then over their results. */
typedef struct {
    const Call *call;
    bool (*kernel)(const Call *call);
    int64_t block_count;
    char *results;
} SplitReduction;

static bool reduce_rows(const SplitReduction *split, const Shape *shape, int64_t rows, const void *in, void *out) {
    Node node = *split->call->node, input = *node.in[0];
    input.shape = *shape;
    input.shape.dim[0] = rows;
    node.in[0] = &input;
    return split->kernel(&(Call){&node, 1, {in}, .out = out});
}

static bool reduce_block(void *context, int64_t block_index) {
    const SplitReduction *split = context;
    const Node *node = split->call->node, *input = node->in[0];
    int64_t rows = input->shape.dim[0], first = block_index * rows / split->block_count;
    const char *in = (const char *)split->call->in[0] + (size_t)first * (node_bytes(input) / (size_t)rows);
    return reduce_rows(split, &input->shape, (block_index + 1) * rows / split->block_count - first, in,
                       split->results + (size_t)block_index * node_bytes(node));
}

/* Per-example values are not split: examples already run in parallel, and must not depend on the batch size. */
static bool reduce_in_blocks(const Call *call, bool (*kernel)(const Call *call)) {

    const Node *node = call->node, *input = node->in[0];
    bool splits = input->scope != SCOPE_EACH && call->count == 1 && node->shape.rank > 0 && node->shape.dim[0] == 1;
    int64_t count =
        min64(node_count(input) / TASK_ELEMENTS / 2, min64(input->shape.dim[0] / MIN_BLOCK_ROWS, MAX_BLOCKS));
    if (!splits || count < 2)
        return kernel(call);
    SplitReduction split = {call, kernel, count, thread_scratch(SCRATCH_OP, (size_t)count * node_bytes(node))};
    return split.results && parallel_for(count, reduce_block, &split) &&
           reduce_rows(&split, &node->shape, count, split.results, call->out);
}

static bool sum_kernel(const Call *call) {
    return reduce_in_blocks(call, accumulate_kernel);
}

/* Negates after the sum, where there are fewer elements. This arises in the gradient of a broadcast subtraction. */
static Node *sum_simplify(Graph *graph, const Node *node) {
    if (node->in[0]->op == POINTWISE_OP(neg))
        return emit_neg(graph, APPLY(graph, &op_sum, &node->attributes, node->in[0]->in[0]));
    return reshape_if_dense(graph, node);
}

/* Attribute: a bit mask of the axes to sum over. They are retained with size 1. */
const Op op_sum = {
    .name = "sum",
    .inputs = 1,
    .shape = reduced_shape,
    .kernel = sum_kernel,
    .derive = accumulate_derive,
    .simplify = sum_simplify,
    .example = "{ 2, 3, 4 }, 5",
    .linear = 1,
    .batched = true,
};

typedef void BinaryLoop(int64_t count, const void *a, const void *b, const void *unused, void *out);

/* Reduces a row to one element: first into a block, and then by repeated halving of the block. */
static void reduce_row(BinaryLoop *combine, size_t size, int64_t width, const char *row, void *out) {
    enum { BLOCK = 512 };
    _Alignas(ALIGNMENT) char block[BLOCK * sizeof(double)];
    int64_t remaining = min64(width, BLOCK);
    memcpy(block, row, (size_t)remaining * size);
    for (int64_t done = remaining; done < width; done += BLOCK)
        combine(min64(BLOCK, width - done), block, row + (size_t)done * size, NULL, block);
    for (; remaining > 1; remaining -= remaining / 2)
        combine(remaining / 2, block, block + (size_t)(remaining - remaining / 2) * size, NULL, block);
    combine(1, out, block, NULL, out);
}

static bool reduce_extrema(const Call *call) {
    const Node *node = call->node;
    bool is_max = node->op == &op_max;
    BinaryLoop *combine = get_loops(node->dtype)->pointwise[is_max ? POINTWISE_maximum : POINTWISE_minimum];
    View view = node_destination(node);
    view = view_batched(&view, 1, 0);
    int64_t width = view.dim[view.rank - 1];
    size_t size = dtype_size(node->dtype);
    for (int64_t i = 0, count = node_count(node); i < count; i++)
        element_set(call->out, node->dtype, i, is_max ? -INFINITY : INFINITY);
    for (int64_t first = 0, count = node_count(node->in[0]); first < count; first += width) {
        const char *row = (const char *)call->in[0] + (size_t)first * size;
        char *out = (char *)call->out + (size_t)view_index(&view, first) * size;
        if (view.stride[view.rank - 1])
            combine(width, out, row, NULL, out);
        else
            reduce_row(combine, size, width, row, out);
    }
    return true;
}

static bool extremum_kernel(const Call *call) {
    return reduce_in_blocks(call, reduce_extrema);
}

/* Ties share the gradient equally. */
static Node *max_derive(Graph *graph, Node *node, Node *g, int input) {
    Node *is_maximum = APPLY(graph, POINTWISE_OP(equal), NULL, node->in[input], node);
    return emit_mul(graph, is_maximum, emit_div(graph, g, emit_sum_to(graph, is_maximum, &node->shape)));
}

/* Attribute: as for sum. */
const Op op_max = {
    .name = "max",
    .inputs = 1,
    .shape = reduced_shape,
    .kernel = extremum_kernel,
    .derive = max_derive,
    .simplify = reshape_if_dense,
    .example = "{ 2, 3, 4 }, 5",
};

static Node *rewrite_min_as_max(Graph *graph, const Node *node) {
    return emit_neg(graph, APPLY(graph, &op_max, &node->attributes, emit_neg(graph, node->in[0])));
}

/* Attribute: as for sum. Eager evaluation uses the kernel to avoid a negated copy; graphs rewrite it to max. */
const Op op_min = {
    .name = "min",
    .inputs = 1,
    .shape = reduced_shape,
    .kernel = extremum_kernel,
    .simplify = rewrite_min_as_max,
    .example = "{ 2, 3, 4 }, 5",
};
