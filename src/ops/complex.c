/* The product a b or a conj(b) of complex tensors, which have a last axis of 2 and broadcast. Composed from real
 * operations it would need views with rows of two elements, which do not vectorize. */
#include "kernels/fft.h"
#include "ops/emit.h"

static bool complex_multiply_shape(Node *node, Error *error) {
    const Shape *a = &node->in[0]->shape, *b = &node->in[1]->shape;
    return (a->rank > 0 && b->rank > 0 && a->dim[a->rank - 1] == 2 && b->dim[b->rank - 1] == 2 &&
            shape_broadcast(a, b, &node->shape)) ||
           fail(error, "expected complex tensors that broadcast, but got %s and %s", shape_text(a).text,
                shape_text(b).text);
}

/* Runs over blocks of the trailing axes along which neither input is broadcast. */
static bool complex_multiply_kernel(const Call *call) {
    const Node *node = call->node;
    View a = view_broadcast(&node->in[0]->shape, &node->shape), b = view_broadcast(&node->in[1]->shape, &node->shape);
    int64_t block = 1;
    for (int axis = a.rank - 1; axis >= 0 && (a.dim[axis] == 1 || (a.stride[axis] && b.stride[axis])); axis--)
        block *= a.dim[axis];
    const FftLoops *loops = get_fft_loops(node->dtype);
    ComplexProduct kind = node->attributes.at[0] ? PRODUCT_CONJUGATE : PRODUCT_PLAIN;
    int64_t size = (int64_t)dtype_size(node->dtype);
    for (int64_t first = 0, count = node_count(node); first < count; first += block)
        loops->multiply(block / 2, (const char *)call->in[0] + view_index(&a, first) * size,
                        (const char *)call->in[1] + view_index(&b, first) * size, kind,
                        (char *)call->out + first * size);
    return true;
}

static Node *complex_multiply_derive(Graph *graph, Node *node, Node *g, int input) {
    bool conjugates = node->attributes.at[0];
    Node *other = node->in[!input];
    Node *gradient = conjugates && input == 1 ? APPLY(graph, &op_complex_multiply, ATTRIBUTES(1), other, g)
                                              : APPLY(graph, &op_complex_multiply, ATTRIBUTES(!conjugates), g, other);
    return emit_sum_to(graph, gradient, &node->in[input]->shape);
}

/* Attribute: whether the second input is conjugated. */
const Op op_complex_multiply = {
    .name = "complex_multiply",
    .inputs = 2,
    .shape = complex_multiply_shape,
    .kernel = complex_multiply_kernel,
    .derive = complex_multiply_derive,
    .example = "{ 4, 1, 3, 2 }, { 2, 3, 2 }, 0",
    .linear = 3,
};
