/* Products of corresponding matrices in two stacks. Either factor may be transposed, which closes the operation under
 * differentiation. A product with one matrix is a convolution instead (product.c), whose weights are packed once. */
#include "core/threads.h"
#include "ops/registry.h"

#include <cblas.h>

enum { TASK_MULTIPLICATIONS = 1 << 18 };

static bool is_transposed(const Node *node, int input) {
    return node->attributes.at[input];
}

/* Returns the rows (axis 0) or the columns (axis 1) of an input's matrices, after any transposition. */
static int64_t get_side(const Node *node, int input, int axis) {
    const Shape *shape = &node->in[input]->shape;
    return shape->dim[shape->rank - 2 + (axis ^ is_transposed(node, input))];
}

static bool matmul_shape(Node *node, Error *error) {
    const Shape *a = &node->in[0]->shape, *b = &node->in[1]->shape;
    bool is_valid = a->rank >= 2 && a->rank == b->rank && get_side(node, 0, 1) == get_side(node, 1, 0);
    for (int axis = 0; is_valid && axis < a->rank; axis++)
        is_valid =
            max64(a->dim[axis], b->dim[axis]) <= INT32_MAX && (axis >= a->rank - 2 || a->dim[axis] == b->dim[axis]);
    if (!is_valid)
        return fail(error, "cannot multiply %s by %s", shape_text(a).text, shape_text(b).text);
    node->shape = *a;
    node->shape.dim[a->rank - 2] = get_side(node, 0, 0);
    node->shape.dim[a->rank - 1] = get_side(node, 1, 1);
    return true;
}

typedef struct {
    const Call *call;
    int64_t rows, inner, columns, matrix_count, matrices_per_task;
} Products;

static bool multiply_matrices(void *context, int64_t task) {
    const Products *products = context;
    const Call *call = products->call;
    int rows = (int)products->rows, inner = (int)products->inner, columns = (int)products->columns;
    CBLAS_TRANSPOSE a_form = is_transposed(call->node, 0) ? CblasTrans : CblasNoTrans;
    CBLAS_TRANSPOSE b_form = is_transposed(call->node, 1) ? CblasTrans : CblasNoTrans;
    int a_pitch = a_form == CblasTrans ? rows : inner, b_pitch = b_form == CblasTrans ? inner : columns;
    int64_t end = min64((task + 1) * products->matrices_per_task, products->matrix_count);
    for (int64_t i = task * products->matrices_per_task; i < end; i++) {
        int64_t a = i * rows * inner, b = i * inner * columns, out = i * rows * columns;
        if (call->node->dtype == FLOAT64)
            cblas_dgemm(CblasRowMajor, a_form, b_form, rows, columns, inner, 1, (const double *)call->in[0] + a,
                        a_pitch, (const double *)call->in[1] + b, b_pitch, 0, (double *)call->out + out, columns);
        else
            cblas_sgemm(CblasRowMajor, a_form, b_form, rows, columns, inner, 1, (const float *)call->in[0] + a, a_pitch,
                        (const float *)call->in[1] + b, b_pitch, 0, (float *)call->out + out, columns);
    }
    return true;
}

static bool matmul_kernel(const Call *call) {
    const Node *node = call->node;
    int64_t rows = get_side(node, 0, 0), inner = get_side(node, 0, 1), columns = get_side(node, 1, 1);
    int64_t matrix_count = node_count(node) / (rows * columns);
    int64_t matrices_per_task = divide_up(TASK_MULTIPLICATIONS, rows * inner * columns);
    return parallel_for(divide_up(matrix_count, matrices_per_task), multiply_matrices,
                        &(Products){call, rows, inner, columns, matrix_count, matrices_per_task});
}

static Node *matmul_derive(Graph *graph, Node *node, Node *g, int input) {
    Node *other = node->in[!input];
    bool transposes_g = is_transposed(node, input), transposes_other = is_transposed(node, !input) == transposes_g;
    if (input == transposes_g)
        return APPLY(graph, &op_stacked_matmul, ATTRIBUTES(transposes_g, transposes_other), g, other);
    return APPLY(graph, &op_stacked_matmul, ATTRIBUTES(transposes_other, transposes_g), other, g);
}

/* Attributes: whether each input's matrices are transposed. */
const Op op_stacked_matmul = {
    .name = "stacked_matmul",
    .inputs = 2,
    .shape = matmul_shape,
    .kernel = matmul_kernel,
    .derive = matmul_derive,
    .example = "{ 2, 3, 4 }, { 2, 5, 4 }, 0, 1",
    .linear = 3,
};
