/* Convolutions and matrix products. The three products are the partial derivatives of one trilinear form, so they are
 * closed under differentiation. */
#include "ops/product.h"

#include "core/threads.h"
#include "ops/emit.h"

typedef enum { IMAGE, WEIGHTS, RESPONSE } Factor;

enum { MAX_KERNEL = 1024 };

bool op_is_product(const Op *op) {
    return op == &op_conv || op == &op_conv_transposed || op == &op_conv_weights || op == &op_summed_weights;
}

Conv node_conv(const Node *node) {
    const int64_t *at = node->attributes.at;
    return (Conv){(int)at[0], (int)at[1], (int)at[2], (int)at[3], (int)at[4], (int)at[5],
                  (int)at[6], (int)at[7], (int)at[8], (int)at[9], (int)at[10]};
}

int64_t node_slice_count(const Node *node) {
    return max64(node->attributes.at[SLICES_ATTRIBUTE], 1);
}

Precision node_precision(const Node *node) {
    if (node->dtype == FLOAT64)
        return PRECISION_FLOAT64;
    return node->attributes.at[CONV_ATTRIBUTES] ? PRECISION_BFLOAT16 : PRECISION_FLOAT32;
}

static Factor get_result_factor(const Op *op) {
    return op == &op_conv ? RESPONSE : op == &op_conv_transposed ? IMAGE : WEIGHTS;
}

static Factor get_input_factor(const Op *op, int input) {
    static const Factor factors[][2] = {
        [RESPONSE] = {IMAGE, WEIGHTS}, [IMAGE] = {RESPONSE, WEIGHTS}, [WEIGHTS] = {IMAGE, RESPONSE}};
    return factors[get_result_factor(op)][input];
}

static Shape get_factor_shape(const Node *node, Factor factor) {
    Conv conv = node_conv(node);
    if (factor == WEIGHTS)
        return SHAPE(conv.kernel_height, conv.kernel_width, conv.channels, conv.filters);
    Shape slice = factor == IMAGE ? SHAPE(conv.height, conv.width, conv.channels)
                                  : SHAPE(conv.out_height, conv.out_width, conv.filters);
    int64_t slice_count = node->attributes.at[SLICES_ATTRIBUTE];
    return slice_count ? SHAPE(slice_count, slice.dim[0], slice.dim[1], slice.dim[2]) : slice;
}

/* Every window along an axis overlaps the image. */
static bool is_valid_axis(int size, int out, int kernel, int stride, int pad) {
    return kernel <= MAX_KERNEL && stride <= MAX_KERNEL && pad < kernel && (int64_t)(out - 1) * stride - pad < size;
}

static bool product_shape(Node *node, Error *error) {
    for (int i = 0; i < CONV_ATTRIBUTES; i++)
        if (node->attributes.at[i] < (i < SLICES_ATTRIBUTE - 2) || node->attributes.at[i] > 1 << 30)
            return fail(error, "sizes and strides must be from 1 to 2^30, and padding at least 0");
    Conv conv = node_conv(node);
    if (!is_valid_axis(conv.height, conv.out_height, conv.kernel_height, conv.stride, conv.pad_top) ||
        !is_valid_axis(conv.width, conv.out_width, conv.kernel_width, conv.stride, conv.pad_left))
        return fail(error, "kernel and stride must be at most %d, and every window must overlap the image", MAX_KERNEL);
    for (int i = 0; i < 2; i++) {
        Shape expected = get_factor_shape(node, get_input_factor(node->op, i));
        if (!shape_equal(&expected, &node->in[i]->shape))
            return fail(error, "expected %s but got %s", shape_text(&expected).text,
                        shape_text(&node->in[i]->shape).text);
    }
    node->shape = get_factor_shape(node, get_result_factor(node->op));
    return true;
}

bool product_run(const Call *call, ConvRole role, const void *packed, const Epilogue *epilogue) {
    Conv conv = node_conv(call->node);
    int64_t count = call->count * node_slice_count(call->node);
    return conv_apply(&conv, role, node_precision(call->node), count, call->in[0], packed, epilogue, call->out);
}

static bool apply_shared_weights(const Call *call) {
    Conv conv = node_conv(call->node);
    Precision precision = node_precision(call->node);
    ConvRole role = call->node->op == &op_conv ? CONV_FORWARD : CONV_TRANSPOSED;
    if (precision == PRECISION_FLOAT64)
        return product_run(call, role, call->in[1], &(Epilogue){0});
    void *packed = thread_scratch(SCRATCH_OP, conv_packed_bytes(&conv, role, precision));
    return packed && conv_pack(&conv, role, precision, call->in[1], packed) &&
           product_run(call, role, packed, &(Epilogue){0});
}

static bool apply_kernel(const Call *call) {
    return call->stride[1] ? call_for_each_example(call, apply_shared_weights) : apply_shared_weights(call);
}

static bool weights_kernel(const Call *call) {
    Conv conv = node_conv(call->node);
    int64_t count = call->count * node_slice_count(call->node);
    return conv_weights(&conv, node_precision(call->node), count, call->in[0], call->in[1], call->accumulate,
                        call->out);
}

static Node *product_derive(Graph *graph, Node *node, Node *g, int input) {
    static const Op *const op_by_result[] = {
        [IMAGE] = &op_conv_transposed, [WEIGHTS] = &op_conv_weights, [RESPONSE] = &op_conv};
    Node *factors[3] = {0};
    factors[get_result_factor(node->op)] = g;
    factors[get_input_factor(node->op, !input)] = node->in[!input];
    const Op *op = op_by_result[get_input_factor(node->op, input)];
    return APPLY(graph, op, &node->attributes, factors[get_input_factor(op, 0)], factors[get_input_factor(op, 1)]);
}

/* If `node` is a 2x nearest-neighbor upsampling, returns its source image, and otherwise NULL. */
static Node *match_upsampling(Graph *graph, const Node *node) {
    const Node *root = node_skip_reshapes(node);
    int64_t height = node->shape.dim[0] / 2, width = node->shape.dim[1] / 2, channels = node->shape.dim[2];
    View upsampling = view_broadcast(&SHAPE(height, 1, width, 1, channels), &SHAPE(height, 2, width, 2, channels));
    if (root->op != &op_view || node_count(root->in[0]) != height * width * channels)
        return NULL;
    Attributes expected = view_attributes(&upsampling);
    for (int i = 0; i < MAX_ATTRIBUTES; i++)
        if (expected.at[i] != root->attributes.at[i])
            return NULL;
    return emit_reshape(graph, root->in[0], &SHAPE(height, width, channels));
}

/* Along each axis, tap t of the 4x4 kernel is the sum of taps 2 - t and 3 - t of the 3x3 one. */
static Node *emit_upsampled_kernel(Graph *graph, Node *weights, int64_t channels, int64_t filters) {
    double sums[16 * 9];
    for (int t = 0; t < 16; t++)
        for (int k = 0; k < 9; k++)
            sums[t * 9 + k] = (t / 4 + k / 3) / 2 == 1 && (t % 4 + k % 3) / 2 == 1;
    Node *matrix = graph_constant(graph, &(Tensor){.shape = SHAPE(1, 16, 9), .dtype = FLOAT64, .data = sums});
    int64_t pairs = channels * filters;
    Node *taps = APPLY(graph, &op_conv, ATTRIBUTES(1, 16, 9, 1, 16, pairs, 1, 1, 1, 0, 0),
                       emit_cast(graph, matrix, weights->dtype), emit_reshape(graph, weights, &SHAPE(1, 1, 9, pairs)));
    return emit_view(graph, taps, &(View){4, 0, {4, 4, filters, channels}, {4 * pairs, pairs, 1, filters}});
}

/* Rewrites a convolution of concatenated channels as the sum of the convolutions of the two parts. */
static Node *distribute_over_concat(Graph *graph, const Node *node) {
    Node *results[2];
    View weights = view_contiguous(&node->in[1]->shape);
    Attributes attributes = node->attributes;
    for (int i = 0; i < 2; i++) {
        Node *part = node->in[0]->in[i];
        attributes.at[2] = weights.dim[2] = part->shape.dim[2];
        results[i] = APPLY(graph, &op_conv, &attributes, part, emit_view(graph, node->in[1], &weights));
        weights.offset += weights.dim[2] * weights.stride[2];
    }
    return emit_add(graph, results[0], results[1]);
}

/* 2x upsampling followed by a 3x3 convolution equals a transposed 4x4 convolution of stride 2, at 4/9 of the cost.
 * Rewriting before differentiation gives the gradients the same saving. In a U-Net the upsampled channels are first
 * concatenated with others. */
static Node *conv_simplify(Graph *graph, const Node *node) {
    Conv c = node_conv(node);
    bool is_same_3x3 = c.kernel_height == 3 && c.kernel_width == 3 && c.stride == 1 && c.pad_top == 1 &&
                       c.pad_left == 1 && c.out_height == c.height && c.out_width == c.width &&
                       !node->attributes.at[SLICES_ATTRIBUTE];
    const Node *image = node->in[0];
    if (is_same_3x3 && image->op == &op_concat && image->attributes.at[0] == 2 &&
        (match_upsampling(graph, image->in[0]) || match_upsampling(graph, image->in[1])))
        return distribute_over_concat(graph, node);
    Node *source = is_same_3x3 ? match_upsampling(graph, image) : NULL;
    if (!source)
        return NULL;
    return APPLY(graph, &op_conv_transposed,
                 ATTRIBUTES(c.height, c.width, c.filters, c.height / 2, c.width / 2, c.channels, 4, 4, 2, 1, 1), source,
                 emit_upsampled_kernel(graph, node->in[1], c.channels, c.filters));
}

#define EXAMPLE_CONV "5, 4, 2, 3, 2, 3, 3, 2, 2, 1, 0"

const Op op_conv = {
    .name = "conv",
    .inputs = 2,
    .shape = product_shape,
    .kernel = apply_kernel,
    .derive = product_derive,
    .simplify = conv_simplify,
    .example = "{ 5, 4, 2 }, { 3, 2, 2, 3 }, " EXAMPLE_CONV,
    .linear = 3,
    .batched = true,
};

const Op op_conv_transposed = {
    .name = "conv_transposed",
    .inputs = 2,
    .shape = product_shape,
    .kernel = apply_kernel,
    .derive = product_derive,
    .example = "{ 3, 2, 3 }, { 3, 2, 2, 3 }, " EXAMPLE_CONV,
    .linear = 3,
    .batched = true,
};

const Op op_conv_weights = {
    .name = "conv_weights",
    .inputs = 2,
    .shape = product_shape,
    .kernel = weights_kernel,
    .derive = product_derive,
    .example = "{ 5, 4, 2 }, { 3, 2, 3 }, " EXAMPLE_CONV,
    .linear = 3,
};

/* batch_sum of conv_weights where both factors are per-example, without materializing per-example gradients. */
const Op op_summed_weights = {
    .name = "summed_weights",
    .inputs = 2,
    .shape = product_shape,
    .kernel = weights_kernel,
    .batched = true,
    .sums = true,
    .internal = true,
};
