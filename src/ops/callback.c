#include "ops/callback.h"

#include "ops/emit.h"

static bool callback_shape(Node *node, Error *error) {
    (void)error;
    node->shape = ((const Callback *)node->payload)->shape;
    return true;
}

static bool callback_kernel(const Call *call) {
    const Callback *callback = call->node->payload;
    return callback->run(callback, call);
}

/* A forward model receives its input twice, so only input 0 has a gradient. */
static Node *callback_derive(Graph *graph, Node *node, Node *g, int input) {
    const Callback *callback = node->payload;
    if (!callback->adjoint)
        return graph_fail(graph, callback->no_gradient_message);
    return input == 0 ? emit_callback(graph, callback->adjoint, node->in[0], g) : NULL;
}

const Op op_callback = {
    .name = "black_box",
    .inputs = 2,
    .shape = callback_shape,
    .kernel = callback_kernel,
    .derive = callback_derive,
    .batched = true,
    .float64 = true,
    .internal = true,
    .main_thread = true,
};

Node *emit_callback(Graph *graph, const Callback *callback, Node *x, Node *g) {
    if (!x || !g)
        return NULL;
    Node node = {&op_callback, 2, {x, g}, .payload = callback};
    Error error;
    return node_infer(&node, &error) ? graph_append(graph, &node) : graph_fail(graph, error.text);
}
