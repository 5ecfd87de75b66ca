/* The sum over the examples of a batch, which is the only operation that combines examples. */
#include "ops/emit.h"

#include <string.h>

enum { MAX_SEARCH_NODES = 64 };

static bool batch_sum_shape(Node *node, Error *error) {
    (void)error;
    node->shape = node->in[0]->shape;
    return true;
}

static bool batch_sum_kernel(const Call *call) {
    const Node *node = call->node;
    const Loops *loops = get_loops(node->dtype);
    if (!call->accumulate)
        memset(call->out, 0, node_bytes(node));
    for (int64_t i = 0, count = node_count(node); i < call->count; i++)
        loops->pointwise[POINTWISE_add](count, call->out, call_input(call, 0, i), NULL, call->out);
    return true;
}

bool op_is_linear_in(const Op *op, unsigned inputs) {
    if (op == POINTWISE_OP(add) || op == POINTWISE_OP(sub))
        return inputs == 3;
    return (inputs & (inputs - 1)) == 0 && (inputs & op->linear) != 0;
}

/* Returns whether the sum of the node equals the node applied to the sums of its per-example inputs. */
static bool commutes_with_sum(const Node *node) {
    unsigned per_example_mask = 0;
    for (int i = 0; i < node->inputs; i++)
        per_example_mask |= (unsigned)(node->in[i]->scope == SCOPE_EACH) << i;
    return op_is_linear_in(node->op, per_example_mask);
}

static bool leads_to_product(const Node *node, int *budget) {
    if (node->scope != SCOPE_EACH || --*budget < 0)
        return false;
    if (node->op == &op_conv_weights)
        return true;
    for (int i = 0; i < node->inputs && commutes_with_sum(node); i++)
        if (leads_to_product(node->in[i], budget))
            return true;
    return false;
}

/* Pushes the sum into the products that compute a weight gradient, so that no per-example gradient is materialized. */
static Node *batch_sum_simplify(Graph *graph, const Node *node) {
    Node *term = node->in[0], *inputs[MAX_INPUTS];
    if (!leads_to_product(term, &(int){MAX_SEARCH_NODES}))
        return NULL;
    if (term->op == &op_conv_weights && !commutes_with_sum(term))
        return graph_apply(graph, &op_summed_weights, term->in, &term->attributes);
    for (int i = 0; i < term->inputs; i++)
        inputs[i] = term->in[i]->scope == SCOPE_EACH ? APPLY(graph, &op_batch_sum, NULL, term->in[i]) : term->in[i];
    return graph_apply(graph, term->op, inputs, &term->attributes);
}

const Op op_batch_sum = {
    .name = "batch_sum",
    .inputs = 1,
    .shape = batch_sum_shape,
    .kernel = batch_sum_kernel,
    .simplify = batch_sum_simplify,
    .batched = true,
    .sums = true,
};
