/* The discrete Fourier transform over a set of axes (kernels/fft.h). Complex numbers are a last axis of 2. The matrix
 * is symmetric, so the adjoint is the transform with the opposite sign and the same scale. */
#include "kernels/fft.h"

#include "ops/registry.h"

#include <math.h>

enum { AXIS_MASK, SIGN, SCALE_POWER, IS_CENTERED, ATTRIBUTE_COUNT };

/* Above this length an example's only line uses the narrowest vectors, since the other lanes would multiply its scratch
 * memory. */
enum { MAX_WIDE_LENGTH = 1 << 12 };

static bool fft_shape(Node *node, Error *error) {
    const int64_t *at = node->attributes.at;
    node->shape = node->in[0]->shape;
    int rank = node->shape.rank;
    if (rank < 2 || node->shape.dim[rank - 1] != 2)
        return fail(error, "expected complex numbers, as a last axis of 2, but got %s", shape_text(&node->shape).text);
    return (node->attributes.count == ATTRIBUTE_COUNT && at[AXIS_MASK] > 0 && at[AXIS_MASK] < 1 << (rank - 1) &&
            (at[SIGN] == 1 || at[SIGN] == -1) && at[SCALE_POWER] >= 0 && at[SCALE_POWER] <= 2) ||
           fail(error, "expected a mask of the first %d axes, a sign, a scale power from 0 to 2, and a centering flag",
                rank - 1);
}

static const FftLoops *choose_fft_loops(const Node *node, int64_t length) {
    if (length > MAX_WIDE_LENGTH && 2 * length == node_count(node))
        return node->dtype == FLOAT64 ? &fft_float64_baseline : &fft_float32_baseline;
    return get_fft_loops(node->dtype);
}

static bool fft_kernel(const Call *call) {
    const Node *node = call->node;
    const int64_t *at = node->attributes.at;
    if (call->count > 1 && call->stride[0] != node_bytes(node))
        return call_for_each_example(call, fft_kernel);
    FftAxis axis = {call->count, 1, node_count(node) / 2, .sign = (int)at[SIGN], .in = call->in[0], .out = call->out};
    int64_t point_count = 1;
    for (int index = 0; at[AXIS_MASK] >> index; index++) {
        axis.outer_count *= axis.length;
        axis.length = node->shape.dim[index];
        axis.inner_count /= axis.length;
        if (!(at[AXIS_MASK] >> index & 1))
            continue;
        point_count *= axis.length;
        axis.origin = at[IS_CENTERED] ? axis.length / 2 : 0;
        axis.scale = at[AXIS_MASK] >> (index + 1) ? 1 : pow((double)point_count, -0.5 * (double)at[SCALE_POWER]);
        if (!choose_fft_loops(node, axis.length)->transform(&axis))
            return false;
        axis.in = axis.out;
    }
    return true;
}

static Node *fft_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)input;
    Attributes attributes = node->attributes;
    attributes.at[SIGN] *= -1;
    return APPLY(graph, &op_fft, &attributes, g);
}

/* Attributes: a bit mask of the axes; the exponent's sign; the power of sqrt(point count) that divides the result; and
 * whether the origin of each axis is at length / 2. */
const Op op_fft = {
    .name = "fft",
    .inputs = 1,
    .shape = fft_shape,
    .kernel = fft_kernel,
    .derive = fft_derive,
    .example = "{ 5, 2, 6, 2 }, 5, -1, 1, 1",
    .linear = 1,
    .batched = true,
};
