#include "ops/emit.h"

#include <string.h>

Node *emit_add(Graph *graph, Node *a, Node *b) {
    return APPLY(graph, POINTWISE_OP(add), NULL, a, b);
}

Node *emit_sub(Graph *graph, Node *a, Node *b) {
    return APPLY(graph, POINTWISE_OP(sub), NULL, a, b);
}

Node *emit_mul(Graph *graph, Node *a, Node *b) {
    return APPLY(graph, POINTWISE_OP(mul), NULL, a, b);
}

Node *emit_div(Graph *graph, Node *a, Node *b) {
    return APPLY(graph, POINTWISE_OP(div), NULL, a, b);
}

Node *emit_neg(Graph *graph, Node *a) {
    return APPLY(graph, POINTWISE_OP(neg), NULL, a);
}

Node *emit_cast(Graph *graph, Node *a, DType dtype) {
    return APPLY(graph, &op_cast, ATTRIBUTES(dtype), a);
}

Node *emit_reshape(Graph *graph, Node *a, const Shape *shape) {
    Attributes sizes = {.count = shape->rank};
    memcpy(sizes.at, shape->dim, (size_t)shape->rank * sizeof sizes.at[0]);
    return APPLY(graph, &op_reshape, &sizes, a);
}

Node *emit_view(Graph *graph, Node *a, const View *view) {
    Attributes attributes = view_attributes(view);
    return APPLY(graph, &op_view, &attributes, a);
}

Node *emit_broadcast(Graph *graph, Node *a, const Shape *shape) {
    if (!a)
        return NULL;
    View view = view_broadcast(&a->shape, shape);
    return emit_view(graph, a, &view);
}

Node *emit_sum_to(Graph *graph, Node *a, const Shape *shape) {
    if (!a)
        return NULL;
    View view = view_broadcast(shape, &a->shape);
    int64_t axes = 0;
    for (int axis = 0; axis < view.rank; axis++)
        axes |= (int64_t)(view.stride[axis] == 0) << axis;
    return emit_reshape(graph, APPLY(graph, &op_sum, ATTRIBUTES(axes), a), shape);
}

Node *node_skip_reshapes(const Node *node) {
    while (node->op == &op_reshape)
        node = node->in[0];
    return (Node *)node;
}
