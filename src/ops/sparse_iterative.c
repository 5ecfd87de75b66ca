/* The iterative solver of linalg/multigrid.h, for the matrices of sparse.c. */
#include "ops/solver.h"

enum { MODES = VALUES + 1, RHS = MODES, HIERARCHY };

/* Relative to the sum of a row's terms. It allows for duplicate entries that were summed in a different order. */
#define MAX_ASYMMETRY 1e-13

bool report_multigrid_status(const Call *call, MultigridStatus status) {
    _Static_assert(MAX_CG_ITERATIONS == 3000, "the message states the limit");
    if (status == MULTIGRID_NOT_DEFINITE)
        return fail_example(call, "solve: the matrix is singular, not finite, or not symmetric and definite, as the "
                                  "iterative solver requires, which is the default where a factor exceeds 1 GiB: "
                                  "check that a boundary condition or another term "
                                  "constrains every part of the solution");
    if (status == MULTIGRID_NOT_CONVERGED)
        return fail_example(call, "solve: the iterative solver did not converge in 3000 iterations: the matrix is "
                                  "singular or ill-conditioned; solver = 'direct' factors it instead");
    return status == MULTIGRID_OK;
}

bool check_modes(const Node *node, Error *error) {
    const Shape *shape = &node->shape;
    if (shape->rank != 3 || shape->dim[1] > shape->dim[0] || shape->dim[0] > MAX_BLOCK_SIDE ||
        shape->dim[1] * shape->dim[2] > INT32_MAX / 2)
        return fail(error, "modes is %s, expected modes x components x nodes, with components <= modes <= %d",
                    shape_text(shape).text, MAX_BLOCK_SIDE);
    return true;
}

/* sparse_multigrid(rows, columns, values, modes): the multigrid hierarchy of A. The result is opaque and has no
 * derivative: the rule of sparse_iterative_solve covers the dependence on the values. */

static bool multigrid_shape(Node *node, Error *error) {
    if (!sparse_check_entries(node, VALUES, error) || !check_modes(node->in[MODES], error))
        return false;
    Modes modes = get_modes(node->in[MODES], NULL);
    node->shape = SHAPE(multigrid_get_capacity(&modes, node_count(node->in[VALUES])));
    return true;
}

/* Compares A x with A' x for a pseudo-random x. It fails for values that are not finite too. `scratch` is 3 x size. */
static bool is_symmetric(const Entries *entries, int64_t size, double *scratch) {
    double *x = scratch, *difference = memset(x + size, 0, 2 * (size_t)size * sizeof *x), *bound = difference + size;
    for (int64_t i = 0; i < size; i++)
        x[i] = 2 + make_trial_value(i);
    for (int64_t i = 0; i < entries->count; i++) {
        int64_t row = (int64_t)entries->rows[i] - 1, column = (int64_t)entries->columns[i] - 1;
        difference[row] += entries->values[i] * x[column];
        difference[column] -= entries->values[i] * x[row];
        bound[row] += fabs(entries->values[i]);
    }
    bool symmetric = true;
    for (int64_t i = 0; i < size; i++)
        symmetric &= fabs(difference[i]) <= MAX_ASYMMETRY * bound[i];
    return symmetric;
}

static bool multigrid_kernel(const Call *call) {
    Modes modes = get_modes(call->node->in[MODES], call->in[MODES]);
    int64_t size = (int64_t)modes.component_count * modes.node_count;
    if (!sparse_check_indices(call, ROWS, size) || !sparse_check_indices(call, COLUMNS, size))
        return true;
    Entries entries = sparse_get_entries(call);
    if (!is_symmetric(&entries, size, call->out))
        return report_multigrid_status(call, MULTIGRID_NOT_DEFINITE);
    BlockMatrix matrix;
    MultigridStatus status = MULTIGRID_OUT_OF_MEMORY;
    if (block_matrix_assemble(&matrix, &entries, modes.node_count, modes.component_count))
        status = ISA_DISPATCH(setup_loops)->build(&matrix, &modes, 0, call->out, node_count(call->node));
    block_matrix_free(&matrix);
    return report_multigrid_status(call, status);
}

const Op op_sparse_multigrid = {
    .name = "sparse_multigrid", .inputs = 4, .shape = multigrid_shape, .kernel = multigrid_kernel, .float64 = true};

/* sparse_iterative_solve(rows, columns, values, rhs, hierarchy): solves A u = rhs. */

static bool solve_shape(Node *node, Error *error) {
    node->shape = node->in[RHS]->shape;
    return sparse_check_entries(node, VALUES, error) &&
           (node->shape.rank == 2 || fail(error, "expected n x k but got %s", shape_text(&node->shape).text));
}

static bool solve_kernel(const Call *call) {
    const int64_t *dim = call->node->shape.dim;
    return report_multigrid_status(call, multigrid_solve(call->in[HIERARCHY], node_count(call->node->in[HIERARCHY]),
                                                         dim[0], dim[1], 1, dim[1], call->in[RHS], call->out));
}

static Node *solve_derive(Graph *graph, Node *node, Node *g, int input) {
    if (input != VALUES && input != RHS)
        return NULL;
    Node *const *in = node->in;
    Node *adjoint = APPLY(graph, &op_sparse_iterative_solve, NULL, in[ROWS], in[COLUMNS], in[VALUES], g, in[HIERARCHY]);
    return input == RHS
               ? adjoint
               : APPLY(graph, &op_sparse_values_gradient, NULL, in[ROWS], in[COLUMNS], emit_neg(graph, adjoint), node);
}

const Op op_sparse_iterative_solve = {
    .name = "sparse_iterative_solve",
    .inputs = 5,
    .shape = solve_shape,
    .kernel = solve_kernel,
    .derive = solve_derive,
    .linear = 1U << RHS,
    .float64 = true,
};
