/* Prepares float32 products for the CPU kernels. Shared weights are packed once for all examples, and a bias, a leaky
 * ReLU or its gradient that follows a product is fused into the kernel's epilogue. */
#include "compiler/schedule.h"

#include "ops/emit.h"
#include "ops/product.h"

#include <math.h>

enum { ROLE_ATTRIBUTE = CONV_ATTRIBUTES + 1 };

/* The inputs of a packed product are the data, the weights, and optionally the bias and the gate. */
typedef struct {
    bool bias, leaky, gate;
    float slope;
} EpilogueSpec;

static ConvRole get_role(const Node *node) {
    return (ConvRole)node->attributes.at[ROLE_ATTRIBUTE];
}

static bool pack_shape(Node *node, Error *error) {
    (void)error;
    Conv conv = node_conv(node);
    node->shape =
        SHAPE(divide_up((int64_t)conv_packed_bytes(&conv, get_role(node), node_precision(node)), sizeof(float)));
    return true;
}

static bool pack_kernel(const Call *call) {
    Conv conv = node_conv(call->node);
    return conv_pack(&conv, get_role(call->node), node_precision(call->node), call->in[0], call->out);
}

const Op pack_op = {.name = "pack", .inputs = 1, .shape = pack_shape, .kernel = pack_kernel};

static bool packed_kernel(const Call *call) {
    const EpilogueSpec *epilogue_spec = call->node->payload;
    Epilogue epilogue = {epilogue_spec->bias ? call->in[2] : NULL, epilogue_spec->leaky, epilogue_spec->slope,
                         epilogue_spec->gate ? call->in[call->node->inputs - 1] : NULL};
    return product_run(call, get_role(call->node), call->in[1], &epilogue);
}

const Op packed_op = {.name = "packed_product", .kernel = packed_kernel, .batched = true};

static void pack_weights(Graph *graph, Node *node) {
    node->attributes.at[ROLE_ATTRIBUTE] = node->op == &op_conv ? CONV_FORWARD : CONV_TRANSPOSED;
    node->in[1] = APPLY(graph, &pack_op, &node->attributes, node->in[1]);
    node->op = &packed_op;
    node->payload = graph_allocate(graph, sizeof(EpilogueSpec));
}

static int64_t get_last_dimension(const Node *node) {
    return node->shape.rank ? node->shape.dim[node->shape.rank - 1] : 1;
}

static bool is_bias(const Node *sum, const Node *product) {
    Conv conv = node_conv(product);
    const Node *bias = sum->in[1];
    int64_t channels = get_role(product) == CONV_FORWARD ? conv.filters : conv.channels;
    return bias->scope == SCOPE_SHARED && node_count(bias) == channels && get_last_dimension(bias) == channels;
}

/* If an elementwise node is the only consumer of a product, replaces it by that product with an extended epilogue. */
static void fuse_into_epilogue(Node *node, const int *uses) {
    const Node *product = node_skip_reshapes(node->in[0]);
    if (product->op != &packed_op || uses[product->id] != 1 || product->scope != node->scope ||
        node_count(product) != node_count(node))
        return;
    EpilogueSpec *epilogue_spec = (EpilogueSpec *)product->payload;
    Node *epilogue_input = node->in[1];
    double slope = 0;
    bool has_slope = !epilogue_spec->leaky && node_is_scalar(node->in[node->inputs - 1], &slope);
    if (node->op == POINTWISE_OP(add) && !epilogue_spec->bias && !epilogue_spec->leaky && is_bias(node, product))
        epilogue_spec->bias = true;
    else if (node->op == POINTWISE_OP(leaky) && has_slope)
        epilogue_spec->leaky = true, epilogue_input = NULL;
    else if (node->op == POINTWISE_OP(gate) && has_slope && epilogue_input->scope == node->scope &&
             node_count(epilogue_input) == node_count(node))
        epilogue_spec->leaky = epilogue_spec->gate = true;
    else
        return;
    epilogue_spec->slope = (float)fabs(slope);
    Node merged = *product;
    merged.id = node->id;
    merged.shape = node->shape;
    if (epilogue_input)
        merged.in[merged.inputs++] = epilogue_input;
    *node = merged;
}

bool pack_products(Schedule *schedule) {
    Graph *graph = schedule->graph;
    const int *uses = count_uses(schedule);
    for (int id = 0, size = graph_size(graph); id < size && !graph_error(graph); id++) {
        Node *node = graph_node(graph, id);
        if (!uses[id] || node->dtype != FLOAT32)
            continue;
        if ((node->op == &op_conv || node->op == &op_conv_transposed) && node->in[1]->scope != SCOPE_EACH)
            pack_weights(graph, node);
        else if (op_pointwise_index(node->op) != POINTWISE_COUNT)
            fuse_into_epilogue(node, uses);
    }
    return !graph_error(graph);
}
