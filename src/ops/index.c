/* Concatenation, and gathering and scattering of rows by a tensor of 1-based indices. */
#include "ops/emit.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool concat_shape(Node *node, Error *error) {
    Shape a = node->in[0]->shape, b = node->in[1]->shape;
    int64_t axis = node->attributes.at[0];
    if (axis >= 0 && axis < a.rank) {
        node->shape = a;
        node->shape.dim[axis] += b.dim[axis];
        a.dim[axis] = b.dim[axis];
        if (shape_equal(&a, &b))
            return true;
    }
    return fail(error, "%s and %s cannot be joined on that axis", shape_text(&node->in[0]->shape).text,
                shape_text(&b).text);
}

/* The part of the result that an input fills. */
static View get_concat_view(const Node *node, int input) {
    int64_t axis = node->attributes.at[0];
    View view = view_contiguous(&node->shape);
    view.dim[axis] = node->in[input]->shape.dim[axis];
    view.offset = input * node->in[0]->shape.dim[axis] * view.stride[axis];
    return view;
}

static inline __attribute__((always_inline)) void interleave_rows(int64_t rows, size_t first, size_t second,
                                                                  const char *a, const char *b, char *out) {
    for (int64_t row = 0; row < rows; row++, a += first, b += second, out += first + second) {
        memcpy(out, a, first);
        memcpy(out + first, b, second);
    }
}

static bool concat_kernel(const Call *call) {
    const Node *node = call->node;
    int64_t rows = 1;
    for (int axis = 0; axis < node->attributes.at[0]; axis++)
        rows *= node->shape.dim[axis];
    size_t first = node_bytes(node->in[0]) / (size_t)rows, second = node_bytes(node->in[1]) / (size_t)rows;
    /* Specializes two single-channel images, as in a conditional critic, to avoid two memcpy calls per pixel. */
    if (first == sizeof(float) && second == sizeof(float))
        interleave_rows(rows, sizeof(float), sizeof(float), call->in[0], call->in[1], call->out);
    else
        interleave_rows(rows, first, second, call->in[0], call->in[1], call->out);
    return true;
}

static Node *concat_derive(Graph *graph, Node *node, Node *g, int input) {
    View part = get_concat_view(node, input);
    return emit_view(graph, g, &part);
}

/* Attribute: the 0-based axis. */
const Op op_concat = {
    .name = "concat",
    .inputs = 2,
    .shape = concat_shape,
    .kernel = concat_kernel,
    .derive = concat_derive,
    .example = "{ 2, 3, 2 }, { 2, 4, 2 }, 1",
};

static bool rows_shape(Node *node, int64_t rows, Error *error) {
    if (node->in[0]->shape.rank == 0 || node->in[1]->shape.rank != 1)
        return fail(error, "expected a tensor with rows and a vector of row indices, but got %s and %s",
                    shape_text(&node->in[0]->shape).text, shape_text(&node->in[1]->shape).text);
    node->shape = node->in[0]->shape;
    node->shape.dim[0] = rows;
    if (node->dtype == FLOAT32 && max64(rows, node->in[0]->shape.dim[0]) > 1 << 24)
        return fail(error, "float32 indices cannot address more than 2^24 rows");
    return true;
}

/* Returns entry i of the indices as a 0-based row, or marks the example as failed and returns -1. */
static int64_t get_row_index(const Call *call, int64_t i, int64_t rows) {
    double index = element_get(call->in[1], call->node->dtype, i);
    if (index >= 1 && index <= (double)rows && index == floor(index))
        return (int64_t)index - 1;
    *call->failure = "take: a row index is not an integer from 1 to the row count";
    for (int64_t j = 0; j < node_count(call->node); j++)
        element_set(call->out, call->node->dtype, j, NAN);
    return -1;
}

static bool take_shape(Node *node, Error *error) {
    return rows_shape(node, node_count(node->in[1]), error);
}

static bool take_kernel(const Call *call) {
    const Node *node = call->node;
    size_t bytes = node_bytes(node) / (size_t)node->shape.dim[0];
    for (int64_t i = 0; i < node->shape.dim[0]; i++) {
        int64_t row = get_row_index(call, i, node->in[0]->shape.dim[0]);
        if (row < 0)
            break;
        memcpy((char *)call->out + (size_t)i * bytes, (const char *)call->in[0] + (size_t)row * bytes, bytes);
    }
    return true;
}

static Node *rows_derive(Graph *graph, Node *node, Node *g, int input) {
    if (input != 0)
        return NULL;
    const Op *adjoint = node->op == &op_take ? &op_scatter : &op_take;
    return APPLY(graph, adjoint, ATTRIBUTES(node->in[0]->shape.dim[0]), g, node->in[1]);
}

const Op op_take = {
    .name = "take",
    .inputs = 2,
    .shape = take_shape,
    .kernel = take_kernel,
    .derive = rows_derive,
    .example = "{ 4, 2 }, { values = { 3, 1, 3 } }",
    .linear = 1,
};

static bool scatter_shape(Node *node, Error *error) {
    if (!rows_shape(node, node->attributes.at[0], error))
        return false;
    return node->in[0]->shape.dim[0] == node_count(node->in[1]) ||
           fail(error, "got %" PRId64 " row indices, expected %" PRId64 ", one per row", node_count(node->in[1]),
                node->in[0]->shape.dim[0]);
}

static bool scatter_kernel(const Call *call) {
    const Node *node = call->node;
    int64_t width = node_count(node) / node->shape.dim[0];
    size_t bytes = (size_t)width * dtype_size(node->dtype);
    const Loops *loops = get_loops(node->dtype);
    memset(call->out, 0, node_bytes(node));
    for (int64_t i = 0; i < node->in[0]->shape.dim[0]; i++) {
        int64_t row = get_row_index(call, i, node->shape.dim[0]);
        if (row < 0)
            break;
        char *sum = (char *)call->out + (size_t)row * bytes;
        loops->pointwise[POINTWISE_add](width, sum, (const char *)call->in[0] + (size_t)i * bytes, NULL, sum);
    }
    return true;
}

/* Adds each input row to the indexed row of a zero tensor. Attribute: the result's row count. */
const Op op_scatter = {
    .name = "scatter",
    .inputs = 2,
    .shape = scatter_shape,
    .kernel = scatter_kernel,
    .derive = rows_derive,
    .example = "{ 3, 2 }, { values = { 3, 1, 3 } }, 4",
    .linear = 1,
};
