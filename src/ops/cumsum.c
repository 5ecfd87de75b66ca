/* Cumulative sums along an axis. The adjoint is the cumulative sum in the opposite direction. */
#include "ops/registry.h"

enum { AXIS, IS_REVERSED };

/* The number of adjacent lines that are summed together. */
enum { BLOCK = 256 };

static bool cumsum_shape(Node *node, Error *error) {
    node->shape = node->in[0]->shape;
    int64_t axis = node->attributes.at[AXIS];
    return (axis >= 0 && axis < node->shape.rank) || fail(error, "%s has no such axis", shape_text(&node->shape).text);
}

/* Sums are float64 for both dtypes, since the rounding error grows with the length. */
static void sum_lines(const Call *call, int64_t first, int64_t line_count, int64_t length, int64_t step) {
    double sums[BLOCK];
    DType dtype = call->node->dtype;
    for (int64_t j = 0; j < length; j++, first += step)
        for (int64_t i = 0; i < line_count; i++) {
            sums[i] = (j ? sums[i] : 0) + element_get(call->in[0], dtype, first + i);
            element_set(call->out, dtype, first + i, sums[i]);
        }
}

static bool cumsum_kernel(const Call *call) {
    const Node *node = call->node;
    int64_t axis = node->attributes.at[AXIS], length = node->shape.dim[axis], inner_count = 1;
    for (int64_t index = axis + 1; index < node->shape.rank; index++)
        inner_count *= node->shape.dim[index];
    bool is_reversed = node->attributes.at[IS_REVERSED];
    int64_t start = is_reversed ? (length - 1) * inner_count : 0, step = is_reversed ? -inner_count : inner_count;
    for (int64_t offset = 0, count = node_count(node); offset < count; offset += length * inner_count)
        for (int64_t line = 0; line < inner_count; line += BLOCK)
            sum_lines(call, offset + start + line, min64(BLOCK, inner_count - line), length, step);
    return true;
}

static Node *cumsum_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)input;
    return APPLY(graph, &op_cumsum, ATTRIBUTES(node->attributes.at[AXIS], !node->attributes.at[IS_REVERSED]), g);
}

/* Attributes: the 0-based axis, and whether the sums start at its end. */
const Op op_cumsum = {
    .name = "cumsum",
    .inputs = 1,
    .shape = cumsum_shape,
    .kernel = cumsum_kernel,
    .derive = cumsum_derive,
    .example = "{ 2, 4, 3 }, 1, 0",
    .linear = 1,
};
