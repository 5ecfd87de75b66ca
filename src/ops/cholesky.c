/* The Cholesky factor of a dense matrix, and the inverse of a lower triangular matrix, which its derivative needs.
 * LAPACK is column-major, so a row-major lower triangle is its upper triangle. */
#include "ops/emit.h"

#include <lapack.h>
#include <math.h>
#include <string.h>

enum { MAX_SIDE = 1 << 13 };

static bool square_shape(Node *node, Error *error) {
    node->shape = node->in[0]->shape;
    return (node->shape.rank == 2 && node->shape.dim[0] == node->shape.dim[1] && node->shape.dim[0] <= MAX_SIDE) ||
           fail(error, "expected a square matrix of up to %d rows but got %s", MAX_SIDE, shape_text(&node->shape).text);
}

static bool triangle_kernel(const Call *call) {
    bool is_cholesky = call->node->op == &op_cholesky;
    int size = (int)call->node->shape.dim[0], info;
    const double *a = call->in[0];
    double *out = call->out;
    for (int64_t i = 0; i < size; i++) {
        double *row = memcpy(out + i * size, a + i * size, (size_t)(i + 1) * sizeof *a);
        memset(row + i + 1, 0, (size_t)(size - i - 1) * sizeof *a);
        for (int64_t j = 0; is_cholesky && j < i; j++)
            row[j] = (row[j] + a[j * size + i]) / 2;
    }
    if (is_cholesky)
        LAPACK_dpotrf("U", &size, out, &size, &info);
    else
        LAPACK_dtrtri("U", "N", &size, out, &size, &info);
    int64_t count = node_count(call->node);
    if (!info && isfinite(out[count - 1]))
        return true;
    for (int64_t i = 0; i < count; i++)
        out[i] = NAN;
    *call->failure = "cholesky: the matrix is not positive definite, or not finite";
    return true;
}

static Node *emit_transpose(Graph *graph, Node *a, int64_t size) {
    return emit_view(graph, a, &(View){2, .dim = {size, size}, .stride = {1, size}});
}

static Node *emit_matmul(Graph *graph, Node *a, Node *b, int64_t size) {
    Node *left = emit_reshape(graph, a, &SHAPE(1, size, size)),
         *right = emit_reshape(graph, b, &SHAPE(1, 1, size, size));
    Node *result = APPLY(graph, &op_conv, ATTRIBUTES(1, size, size, 1, size, size, 1, 1, 1, 0, 0), left, right);
    return emit_reshape(graph, result, &SHAPE(size, size));
}

/* The lower triangle, with its diagonal scaled. */
static Node *emit_lower_triangle(Graph *graph, Node *a, int64_t size, double diagonal) {
    Error error;
    Tensor *mask = tensor_new(&SHAPE(size, size), FLOAT64, &error);
    for (int64_t i = 0; mask && i < size * size; i++)
        tensor_set(mask, i, i / size == i % size ? diagonal : i / size > i % size);
    Node *masked = mask ? emit_mul(graph, a, graph_constant(graph, mask)) : graph_fail(graph, error.text);
    tensor_release(mask);
    return masked;
}

/* The symmetric part of L^-T half(L' g) L^-1, where `half` keeps the lower triangle and half the diagonal. */
static Node *cholesky_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)input;
    int64_t size = node->shape.dim[0];
    Node *inverse = APPLY(graph, &op_lower_inverse, NULL, node);
    Node *half = emit_lower_triangle(graph, emit_matmul(graph, emit_transpose(graph, node, size), g, size), size, 0.5);
    Node *gradient =
        emit_matmul(graph, emit_transpose(graph, inverse, size), emit_matmul(graph, half, inverse, size), size);
    return emit_mul(graph, emit_add(graph, gradient, emit_transpose(graph, gradient, size)),
                    graph_scalar(graph, 0.5, FLOAT64));
}

static Node *inverse_derive(Graph *graph, Node *node, Node *g, int input) {
    (void)input;
    int64_t size = node->shape.dim[0];
    Node *upper = emit_transpose(graph, node, size);
    return emit_neg(graph, emit_lower_triangle(
                               graph, emit_matmul(graph, upper, emit_matmul(graph, g, upper, size), size), size, 1));
}

/* Factors the symmetric part of the matrix. */
const Op op_cholesky = {
    .name = "cholesky",
    .inputs = 1,
    .shape = square_shape,
    .kernel = triangle_kernel,
    .derive = cholesky_derive,
    .float64 = true,
};

const Op op_lower_inverse = {
    .name = "lower_inverse",
    .inputs = 1,
    .shape = square_shape,
    .kernel = triangle_kernel,
    .derive = inverse_derive,
    .example = "{ 3, 3 }",
    .float64 = true,
};
