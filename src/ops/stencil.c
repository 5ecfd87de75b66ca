/* stencil(field, weights, flipped): see kernels/stencil.h. The field has one to three spatial axes, as many as the
 * weights have, and any others are channels. The weights are a constant without a derivative. */
#include "kernels/stencil.h"
#include "ops/registry.h"

enum { FIELD, WEIGHTS };

static bool stencil_shape(Node *node, Error *error) {
    const Shape *weights = &node->in[WEIGHTS]->shape;
    node->shape = node->in[FIELD]->shape;
    if (weights->rank < 1 || weights->rank > min64(3, node->shape.rank) || shape_count(weights) % 2 == 0)
        return fail(error, "the weights are %s, expected an odd size along 1 to 3 leading axes of the field, %s",
                    shape_text(weights).text, shape_text(&node->shape).text);
    return true;
}

static bool stencil_kernel(const Call *call) {
    if (call->count > 1 && (call->stride[WEIGHTS] || !call->stride[FIELD]))
        return call_for_each_example(call, stencil_kernel);
    const Node *node = call->node;
    const Shape *weights = &node->in[WEIGHTS]->shape;
    Stencil stencil = {call->count,
                       {1, 1, 1},
                       node_count(node),
                       .in = call->in[FIELD],
                       .weights = call->in[WEIGHTS],
                       .flipped = node->attributes.at[0] != 0,
                       .out = call->out};
    for (int axis = 0; axis < weights->rank; axis++) {
        stencil.size[3 - weights->rank + axis] = node->shape.dim[axis];
        stencil.radius[3 - weights->rank + axis] = weights->dim[axis] / 2;
        stencil.channels /= node->shape.dim[axis];
    }
    return (node->dtype == FLOAT64 ? ISA_DISPATCH(stencil_float64) : ISA_DISPATCH(stencil_float32))(&stencil);
}

static Node *stencil_derive(Graph *graph, Node *node, Node *g, int input) {
    return input == FIELD ? APPLY(graph, &op_stencil, ATTRIBUTES(node->attributes.at[0] == 0), g, node->in[WEIGHTS])
                          : NULL;
}

const Op op_stencil = {
    .name = "stencil",
    .inputs = 2,
    .shape = stencil_shape,
    .kernel = stencil_kernel,
    .derive = stencil_derive,
    .example = "{ 4, 3, 2 }, { values = { { 1, 0, -2 }, { 0.5, 3, 0 }, { -1, 2, 0.25 } } }, 0",
    .linear = 1U << FIELD,
    .batched = true,
};
