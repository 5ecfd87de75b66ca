/* Reading through a view, and its adjoint in two steps: a sum over the broadcast axes, and a scatter into zeros.
 * Apart from broadcast axes, a view must not read an element twice. */
#include "ops/view.h"

#include "core/threads.h"

#include <string.h>

Attributes view_attributes(const View *view) {
    Attributes attributes = {1 + 2 * view->rank, {view->offset}};
    for (int axis = 0; axis < view->rank; axis++) {
        attributes.at[1 + 2 * axis] = view->dim[axis];
        attributes.at[2 + 2 * axis] = view->stride[axis];
    }
    return attributes;
}

View node_view(const Node *node) {
    const int64_t *at = node->attributes.at;
    View view = {.rank = (int)min64((node->attributes.count - 1) / 2, MAX_RANK), .offset = at[0]};
    for (int axis = 0; axis < view.rank; axis++) {
        view.dim[axis] = at[1 + 2 * axis];
        view.stride[axis] = at[2 + 2 * axis];
    }
    return view;
}

View node_destination(const Node *node) {
    return node->op == &op_scatter_view ? node_view(node) : view_broadcast(&node->shape, &node->in[0]->shape);
}

static bool view_shape_rule(Node *node, Error *error) {
    View view = node_view(node);
    node->shape = view_shape(&view);
    return shape_check(&node->shape, error) &&
           (view_fits(&view, node_count(node->in[0])) ||
            fail(error, "the view indexes outside the tensor of shape %s", shape_text(&node->in[0]->shape).text));
}

static bool gather_task(void *context, int64_t task) {
    const Call *call = context;
    size_t size = dtype_size(call->node->dtype);
    View view = node_view(call->node);
    view = view_batched(&view, call->count, (int64_t)(call->stride[0] / size));
    int64_t begin = task * TASK_ELEMENTS, end = min64(view_count(&view), begin + TASK_ELEMENTS);
    view_gather(&view, get_loops(call->node->dtype), size, begin, end, call->in[0],
                (char *)call->out + (size_t)begin * size);
    return true;
}

static bool view_kernel(const Call *call) {
    return parallel_for(divide_up(call->count * node_count(call->node), TASK_ELEMENTS), gather_task, (void *)call);
}

static Node *view_derive(Graph *graph, Node *node, Node *g, int input) {
    View view = node_view(node);
    for (int axis = 0; axis < view.rank; axis++)
        view.dim[axis] = view.stride[axis] ? view.dim[axis] : 1;
    Shape distinct = view_shape(&view);
    Attributes attributes = view_attributes(&view);
    attributes.at[attributes.count++] = node_count(node->in[input]);
    Node *scattered = APPLY(graph, &op_scatter_view, &attributes, emit_sum_to(graph, g, &distinct));
    return emit_reshape(graph, scattered, &node->in[input]->shape);
}

Node *reshape_if_dense(Graph *graph, const Node *node) {
    View view = node->op == &op_view ? node_view(node) : node_destination(node);
    bool unchanged = node_count(node) == node_count(node->in[0]) && view_is_dense(&view);
    return unchanged ? emit_reshape(graph, node->in[0], &node->shape) : NULL;
}

/* Attributes: the offset, then each axis's size and stride. */
const Op op_view = {
    .name = "view",
    .inputs = 1,
    .shape = view_shape_rule,
    .kernel = view_kernel,
    .derive = view_derive,
    .simplify = reshape_if_dense,
    .example = "{ 4, 5 }, 4, 2, -2, 2, 0, 3, 5",
    .linear = 1,
    .batched = true,
};

bool accumulate_kernel(const Call *call) {
    const Node *node = call->node;
    View view = node_destination(node);
    int64_t calls = call->stride[0] ? 1 : call->count;
    view = view_batched(&view, call->count / calls, node_count(node));
    memset(call->out, 0, (size_t)call->count * node_bytes(node));
    for (int64_t i = 0; i < calls; i++)
        view_accumulate(&view, node->dtype, call->in[0], call_output(call, i));
    return true;
}

Node *accumulate_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)input;
    View view = node_destination(node);
    return emit_view(graph, g, &view);
}

static bool scatter_view_shape(Node *node, Error *error) {
    View view = node_view(node);
    Shape scattered = view_shape(&view);
    node->shape = SHAPE(node->attributes.at[1 + 2 * view.rank]);
    if (!shape_equal(&scattered, &node->in[0]->shape) || !shape_check(&node->shape, error) ||
        !view_fits(&view, node_count(node)))
        return fail(error, "%s does not fit the view", shape_text(&node->in[0]->shape).text);
    return true;
}

/* A vector of zeros with the input written through a view. Attributes: the view's, then the length. */
const Op op_scatter_view = {
    .name = "scatter_view",
    .inputs = 1,
    .shape = scatter_view_shape,
    .kernel = accumulate_kernel,
    .derive = accumulate_derive,
    .simplify = reshape_if_dense,
    .example = "{ 2, 3 }, 1, 2, 1, 3, 4, 12",
    .linear = 1,
    .batched = true,
};
