/* Interpolation (kernels/interpolate.h) and its adjoint. The derivative with respect to a coordinate raises the
 * derivative order along that axis, so the two operations are closed under differentiation.
 * Attributes: the degree (1 or 3), the derivative orders along rows and columns, and the image's height and width. */
#include "kernels/interpolate.h"
#include "core/threads.h"
#include "ops/emit.h"

enum { DATA, ROWS, COLUMNS };
enum { DEGREE, ROW_ORDER, COLUMN_ORDER, HEIGHT, WIDTH };

/* Float32 still resolves fractions of a pixel at this coordinate. */
enum { MAX_SIDE = 1 << 20 };

static bool interpolation_shape(Node *node, Error *error) {
    const int64_t *at = node->attributes.at;
    const Shape *data = &node->in[DATA]->shape, *points = &node->in[ROWS]->shape;
    if ((at[DEGREE] != 1 && at[DEGREE] != 3) || min64(at[ROW_ORDER], at[COLUMN_ORDER]) < 0 ||
        max64(at[ROW_ORDER], at[COLUMN_ORDER]) > at[DEGREE])
        return fail(error,
                    "the degree must be 1 or 3 and each derivative order from 0 to the degree, but they are %lld, %lld "
                    "and %lld",
                    (long long)at[DEGREE], (long long)at[ROW_ORDER], (long long)at[COLUMN_ORDER]);
    if (min64(at[HEIGHT], at[WIDTH]) < 1 || max64(at[HEIGHT], at[WIDTH]) > MAX_SIDE)
        return fail(error, "the image is %lldx%lld, expected 1 to %d pixels along each side", (long long)at[HEIGHT],
                    (long long)at[WIDTH], MAX_SIDE);
    if (points->rank != 1 || !shape_equal(points, &node->in[COLUMNS]->shape))
        return fail(error, "the rows and the columns must be vectors of one length, but are %s and %s",
                    shape_text(points).text, shape_text(&node->in[COLUMNS]->shape).text);
    Shape image = SHAPE(data->dim[0], at[HEIGHT], at[WIDTH]), values = SHAPE(data->dim[0], points->dim[0]);
    const Shape *expected = node->op == &op_interpolate ? &image : &values;
    node->shape = node->op == &op_interpolate ? values : image;
    return shape_equal(expected, data) ||
           fail(error, "expected %s but got %s", shape_text(expected).text, shape_text(data).text);
}

static bool interpolation_kernel(const Call *call) {
    const Node *node = call->node;
    const int64_t *at = node->attributes.at;
    Interpolation task = {.plane_count = node->shape.dim[0],
                          .height = at[HEIGHT],
                          .width = at[WIDTH],
                          .point_count = node_count(node->in[ROWS]),
                          .cubic = at[DEGREE] == 3,
                          .order = {(int)at[ROW_ORDER], (int)at[COLUMN_ORDER]},
                          .rows = call->in[ROWS],
                          .columns = call->in[COLUMNS]};
    const InterpolationLoops *loops =
        node->dtype == FLOAT64 ? ISA_DISPATCH(interpolate_float64) : ISA_DISPATCH(interpolate_float32);
    void *scratch = thread_scratch(SCRATCH_TASK, (size_t)interpolation_scratch_size(&task) * dtype_size(node->dtype));
    if (scratch)
        (node->op == &op_interpolate ? loops->interpolate : loops->adjoint)(&task, call->in[DATA], call->out, scratch);
    return scratch;
}

static Node *interpolation_derive(Graph *graph, Node *node, Node *g, int input) {
    Node *const *in = node->in;
    bool is_forward = node->op == &op_interpolate;
    if (input == DATA)
        return APPLY(graph, is_forward ? &op_interpolate_adjoint : &op_interpolate, &node->attributes, g, in[ROWS],
                     in[COLUMNS]);
    Attributes higher_order = node->attributes;
    if (++higher_order.at[input == ROWS ? ROW_ORDER : COLUMN_ORDER] > higher_order.at[DEGREE])
        return NULL;
    Node *slopes = APPLY(graph, &op_interpolate, &higher_order, is_forward ? in[DATA] : g, in[ROWS], in[COLUMNS]);
    return emit_sum_to(graph, emit_mul(graph, slopes, is_forward ? g : in[DATA]), &in[input]->shape);
}

const Op op_interpolate = {
    .name = "interpolate",
    .inputs = 3,
    .shape = interpolation_shape,
    .kernel = interpolation_kernel,
    .derive = interpolation_derive,
    .example = "{ 2, 3, 4 }, { 19 }, { 19 }, 3, 0, 0, 3, 4",
    .linear = 1U << DATA,
};

const Op op_interpolate_adjoint = {
    .name = "interpolate_adjoint",
    .inputs = 3,
    .shape = interpolation_shape,
    .kernel = interpolation_kernel,
    .derive = interpolation_derive,
    .example = "{ 2, 19 }, { 19 }, { 19 }, 1, 0, 0, 3, 4",
    .linear = 1U << DATA,
};
