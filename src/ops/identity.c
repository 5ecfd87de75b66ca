/* Operations that preserve the elements and their order. In a compiled program only cast has a cost. */
#include "ops/emit.h"

#include <string.h>

static bool identity_shape(Node *node, Error *error) {
    (void)error;
    node->shape = node->in[0]->shape;
    return true;
}

static bool convert_kernel(const Call *call) {
    const Node *node = call->node;
    elements_convert(node_count(node), call->in[0], node->in[0]->dtype, call->out, node->dtype);
    return true;
}

static Node *derive_as_input(Graph *graph, Node *node, Node *g, int input) {
    return emit_reshape(graph, emit_cast(graph, g, node->in[input]->dtype), &node->in[input]->shape);
}

static Node *drop_if_unchanged(Graph *graph, const Node *node) {
    Node *input = node->in[0];
    if (input->dtype == node->dtype && shape_equal(&input->shape, &node->shape))
        return input;
    if (node->op == &op_reshape && input->op == &op_reshape)
        return emit_reshape(graph, input->in[0], &node->shape);
    /* A round trip from float32 through float64 is exact. */
    if (node->op == &op_cast && input->op == &op_cast && node->dtype == FLOAT32)
        return input->in[0];
    return NULL;
}

/* A distinct alias of a value, so that the gradient with respect to it excludes the value's other uses. */
const Op op_alias = {
    .name = "alias",
    .inputs = 1,
    .shape = identity_shape,
    .kernel = convert_kernel,
    .derive = derive_as_input,
    .example = "{ 2, 3 }",
    .unique = true,
};

const Op op_stop_gradient = {.name = "stop_gradient", .inputs = 1, .shape = identity_shape, .kernel = convert_kernel};

static bool cast_shape(Node *node, Error *error) {
    node->dtype = node->attributes.at[0] == FLOAT32 ? FLOAT32 : FLOAT64;
    return identity_shape(node, error);
}

/* Attribute: the dtype. */
const Op op_cast = {
    .name = "cast",
    .inputs = 1,
    .shape = cast_shape,
    .kernel = convert_kernel,
    .derive = derive_as_input,
    .simplify = drop_if_unchanged,
    .linear = 1,
};

static bool reshape_shape(Node *node, Error *error) {
    if (node->attributes.count > MAX_RANK)
        return fail(error, "a tensor has at most %d axes", MAX_RANK);
    node->shape.rank = node->attributes.count;
    memcpy(node->shape.dim, node->attributes.at, sizeof node->shape.dim);
    if (!shape_check(&node->shape, error))
        return false;
    return node_count(node) == node_count(node->in[0]) ||
           fail(error, "%s and %s hold different numbers of elements", shape_text(&node->in[0]->shape).text,
                shape_text(&node->shape).text);
}

/* Attributes: the new shape. */
const Op op_reshape = {
    .name = "reshape",
    .inputs = 1,
    .shape = reshape_shape,
    .kernel = convert_kernel,
    .derive = derive_as_input,
    .simplify = drop_if_unchanged,
    .example = "{ 2, 3 }, 3, 1, 2",
    .linear = 1,
};
