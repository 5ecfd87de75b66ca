/* The thin singular value decomposition A = U diag(s) V' of a matrix with at least as many rows as columns. The result
 * stacks the rows of U, s and V. The largest element of each column of V is positive, which determines the signs. */
#include "core/threads.h"
#include "ops/emit.h"

#include <lapack.h>
#include <math.h>
#include <string.h>

enum { MAX_COLUMNS = 1 << 12, MAX_MATRIX_ELEMENTS = 1 << 27 };

static bool svd_shape(Node *node, Error *error) {
    const Shape *shape = &node->in[0]->shape;
    if (shape->rank != 2 || shape->dim[0] < shape->dim[1])
        return fail(error, "expected a matrix with at least as many rows as columns but got %s",
                    shape_text(shape).text);
    node->shape = SHAPE(shape->dim[0] + 1 + shape->dim[1], shape->dim[1]);
    return (shape->dim[1] <= MAX_COLUMNS && shape_count(shape) <= MAX_MATRIX_ELEMENTS) ||
           fail(error, "the matrix has sides of %s, expected a shorter side of up to %d and up to 2^27 elements",
                shape_text(shape).text, MAX_COLUMNS);
}

/* Transposes V' into the result, and normalizes the signs. */
static void store_vectors(int64_t rows, int64_t columns, const double *transposed, double *out) {
    for (int64_t k = 0; k < columns; k++) {
        const double *vector = transposed + k * columns;
        double largest = 0;
        for (int64_t i = 0; i < columns; i++)
            largest = fabs(vector[i]) > fabs(largest) ? vector[i] : largest;
        for (int64_t i = 0; i < columns; i++)
            out[(rows + 1 + i) * columns + k] = largest < 0 ? -vector[i] : vector[i];
        for (int64_t i = 0; largest < 0 && i < rows; i++)
            out[i * columns + k] *= -1;
    }
}

/* LAPACK is column-major, so it factors A' = V diag(s) U', and writes the row-major V' and U. */
static bool svd_kernel(const Call *call) {
    int rows = (int)call->node->in[0]->shape.dim[0], columns = (int)call->node->shape.dim[1], info = 0;
    int64_t count = node_count(call->node->in[0]), square = (int64_t)columns * columns;
    int work_count = columns * (4 * columns + 200) + rows;
    double *out = call->out;
    double *matrix = thread_scratch(SCRATCH_OP, (size_t)(count + square + work_count) * sizeof *matrix);
    int *indices = thread_scratch(SCRATCH_CALL, 8 * (size_t)columns * sizeof *indices);
    if (!matrix || !indices)
        return false;
    memcpy(matrix, call->in[0], (size_t)count * sizeof *matrix);
    for (int64_t i = 0; i < count; i++)
        info |= !isfinite(matrix[i]);
    if (!info)
        LAPACK_dgesdd("S", &columns, &rows, matrix, &columns, out + count, matrix + count, &columns, out, &columns,
                      matrix + count + square, &work_count, indices, &info);
    if (!info) {
        store_vectors(rows, columns, matrix + count, out);
        return true;
    }
    for (int64_t i = 0; i < node_count(call->node); i++)
        out[i] = NAN;
    *call->failure = "svd: the matrix is not finite, or the iteration did not converge";
    return true;
}

static Node *emit_rows(Graph *graph, Node *a, int64_t first, int64_t rows, int64_t columns) {
    return emit_view(graph, a, &(View){2, first * columns, {rows, columns}, {columns, 1}});
}

static Node *emit_product(Graph *graph, Node *a, bool transposes_a, Node *b, bool transposes_b) {
    return APPLY(graph, &op_stacked_matmul, ATTRIBUTES(transposes_a, transposes_b), a, b);
}

/* a / b with 0 / 0 = 0, so that a function of s alone has a gradient where singular values are equal or zero. */
static Node *emit_quotient(Graph *graph, Node *a, Node *b) {
    Node *zero = graph_scalar(graph, 0, FLOAT64);
    Node *is_undefined = emit_mul(graph, APPLY(graph, POINTWISE_OP(equal), NULL, a, zero),
                                  APPLY(graph, POINTWISE_OP(equal), NULL, b, zero));
    return emit_div(graph, a, emit_add(graph, b, is_undefined));
}

static Node *emit_skew_part(Graph *graph, Node *a, int64_t size) {
    return emit_sub(graph, a, emit_view(graph, a, &(View){2, .dim = {size, size}, .stride = {1, size}}));
}

/* With J = U' gU - gU' U and K = V' gV - gV' V, the gradient is (U (M + diag(gs)) + (gU - U U' gU) / s) V', where
 * M[i][j] = (J[i][j] s[j] + s[i] K[i][j]) / (s[j]^2 - s[i]^2). */
static Node *svd_derive(Graph *graph, Node *node, Node *g, int input) {
    int64_t rows = node->in[input]->shape.dim[0], size = node->shape.dim[1];
    Node *u = emit_rows(graph, node, 0, rows, size), *u_gradient = emit_rows(graph, g, 0, rows, size);
    Node *s = emit_rows(graph, node, rows, 1, size), *s_gradient = emit_rows(graph, g, rows, 1, size);
    Node *v = emit_rows(graph, node, rows + 1, size, size), *v_gradient = emit_rows(graph, g, rows + 1, size, size);
    Node *s_column = emit_reshape(graph, s, &SHAPE(size, 1));
    Node *projection = emit_product(graph, u, true, u_gradient, false);
    Node *u_term = emit_mul(graph, emit_skew_part(graph, projection, size), s);
    Node *v_term =
        emit_mul(graph, emit_skew_part(graph, emit_product(graph, v, true, v_gradient, false), size), s_column);
    Node *gaps = emit_mul(graph, emit_sub(graph, s, s_column), emit_add(graph, s, s_column));
    Node *rotation = emit_quotient(graph, emit_add(graph, u_term, v_term), gaps);
    Node *left = emit_add(graph, emit_product(graph, u, false, rotation, false), emit_mul(graph, u, s_gradient));
    if (rows > size) {
        Node *complement = emit_sub(graph, u_gradient, emit_product(graph, u, false, projection, false));
        left = emit_add(graph, left, emit_quotient(graph, complement, s));
    }
    return emit_product(graph, left, false, v, true);
}

const Op op_svd = {
    .name = "svd",
    .inputs = 1,
    .shape = svd_shape,
    .kernel = svd_kernel,
    .derive = svd_derive,
    .example = "{ 5, 3 }",
    .float64 = true,
};
