/* Sparse matrices in coordinate format. Products, solves and the gradient with respect to the values all derive from
 * the form v' A u, so the set is closed under differentiation. Row and column indices are 1-based and have no
 * derivative. A dense operand is n x k, with one vector per column. */
#include "core/threads.h"
#include "linalg/panels.h"
#include "ops/solver.h"

#include <math.h>
#include <string.h>

enum { OPERAND = VALUES + 1, PERMUTATION = OPERAND, ANALYSIS, RHS, FACTOR };
enum { LEFT = VALUES };

bool sparse_check_entries(const Node *node, int last, Error *error) {
    for (int i = 0; i <= last; i++)
        if (node->in[i]->shape.rank != 1 || node_count(node->in[i]) != node_count(node->in[ROWS]))
            return fail(error, "the rows, columns and values must be vectors of one length");
    return true;
}

static bool check_dense(const Node *operand, Error *error) {
    return operand->shape.rank == 2 || fail(error, "expected n x k but got %s", shape_text(&operand->shape).text);
}

bool fail_example(const Call *call, const char *reason) {
    for (int64_t i = 0, count = node_count(call->node); i < count; i++)
        ((double *)call->out)[i] = NAN;
    *call->failure = *call->failure ? *call->failure : reason;
    return true;
}

static const char OUT_OF_RANGE_MESSAGE[] = "sparse: a row or a column lies outside the matrix";

MULTIVERSIONED static bool are_in_range(int64_t count, const double *indices, int64_t limit) {
    int64_t inside = 0;
    for (int64_t i = 0; i < count; i++)
        inside += (indices[i] >= 1) & (indices[i] <= (double)limit);
    return inside == count;
}

bool sparse_check_indices(const Call *call, int input, int64_t limit) {
    return are_in_range(node_count(call->node->in[input]), call->in[input], limit) ||
           !fail_example(call, OUT_OF_RANGE_MESSAGE);
}

/* sparse_apply(rows, columns, values, u, height): A u. */

static bool apply_shape(Node *node, Error *error) {
    node->shape = SHAPE(node->attributes.at[0], node->in[OPERAND]->shape.dim[1]);
    return sparse_check_entries(node, VALUES, error) && check_dense(node->in[OPERAND], error);
}

/* Converts a 1-based index to 0-based. Zero, negative values and NaN fail the bounds check. From 2^52 on, consecutive
 * integers have consecutive bit patterns. */
static uint64_t to_zero_based(double index) {
    uint64_t bits;
    memcpy(&bits, &(double){index + (0x1p52 - 1)}, sizeof bits);
    return bits - (UINT64_C(0x433) << 52);
}

static inline bool apply_entries(const Call *call, int64_t width) {
    const Node *node = call->node;
    Entries a = sparse_get_entries(call);
    const double *u = call->in[OPERAND];
    double *restrict out = memset(call->out, 0, node_bytes(node));
    uint64_t height = (uint64_t)node->shape.dim[0], length = (uint64_t)node->in[OPERAND]->shape.dim[0];
    for (int64_t i = 0; i < a.count; i++) {
        /* Checked inline, since the separate passes of sparse_check_indices would cost as much as the product. */
        uint64_t row = to_zero_based(a.rows[i]), column = to_zero_based(a.columns[i]);
        if (row >= height || column >= length)
            return fail_example(call, OUT_OF_RANGE_MESSAGE);
        for (int64_t j = 0; j < width; j++)
            out[(int64_t)row * width + j] += a.values[i] * u[(int64_t)column * width + j];
    }
    return true;
}

static bool apply_kernel(const Call *call) {
    int64_t width = call->node->shape.dim[1];
    return width == 1 ? apply_entries(call, 1) : apply_entries(call, width);
}

static Node *emit_apply(Graph *graph, Node *rows, Node *columns, Node *values, Node *u, const Node *like) {
    return APPLY(graph, &op_sparse_apply, ATTRIBUTES(like->shape.dim[0]), rows, columns, values, u);
}

static Node *apply_derive(Graph *graph, Node *node, Node *g, int input) {
    Node *const *in = node->in;
    if (input == OPERAND)
        return emit_apply(graph, in[COLUMNS], in[ROWS], in[VALUES], g, in[OPERAND]);
    return input == VALUES ? APPLY(graph, &op_sparse_values_gradient, NULL, in[ROWS], in[COLUMNS], g, in[OPERAND])
                           : NULL;
}

const Op op_sparse_apply = {
    .name = "sparse_apply",
    .inputs = 4,
    .shape = apply_shape,
    .kernel = apply_kernel,
    .derive = apply_derive,
    .example = "{ values = { 1, 3, 3, 1 } }, { values = { 2, 4, 1, 2 } }, { 4 }, { 4, 2 }, 3",
    .linear = 1U << VALUES | 1U << OPERAND,
    .float64 = true,
};

/* sparse_values_gradient(rows, columns, v, u): the gradient of v' A u for the values, summed over the k vectors. */

static bool pairs_shape(Node *node, Error *error) {
    node->shape = node->in[ROWS]->shape;
    return sparse_check_entries(node, COLUMNS, error) && check_dense(node->in[LEFT], error) &&
           check_dense(node->in[OPERAND], error) &&
           (node->in[LEFT]->shape.dim[1] == node->in[OPERAND]->shape.dim[1] ||
            fail(error, "v and u must have the same column count, but are %s and %s",
                 shape_text(&node->in[LEFT]->shape).text, shape_text(&node->in[OPERAND]->shape).text));
}

static bool pairs_kernel(const Call *call) {
    const Shape *left = &call->node->in[LEFT]->shape;
    if (!sparse_check_indices(call, ROWS, left->dim[0]) ||
        !sparse_check_indices(call, COLUMNS, call->node->in[OPERAND]->shape.dim[0]))
        return true;
    Entries a = sparse_get_entries(call);
    ISA_DISPATCH(panel_loops)->multiply_rows(&a, left->dim[1], call->in[LEFT], call->in[OPERAND], call->out);
    return true;
}

static Node *pairs_derive(Graph *graph, Node *node, Node *g, int input) {
    Node *const *in = node->in;
    if (input == OPERAND)
        return emit_apply(graph, in[COLUMNS], in[ROWS], g, in[LEFT], in[OPERAND]);
    return input == LEFT ? emit_apply(graph, in[ROWS], in[COLUMNS], g, in[OPERAND], in[LEFT]) : NULL;
}

const Op op_sparse_values_gradient = {
    .name = "sparse_values_gradient",
    .inputs = 4,
    .shape = pairs_shape,
    .kernel = pairs_kernel,
    .derive = pairs_derive,
    .example = "{ values = { 1, 3, 3, 1 } }, { values = { 2, 4, 1, 2 } }, { 3, 2 }, { 4, 2 }",
    .linear = 1U << LEFT | 1U << OPERAND,
    .float64 = true,
};

/* sparse_permutation(rows, columns, size): a permutation of the unknowns that reduces the bandwidth. */

static bool order_shape(Node *node, Error *error) {
    node->shape = SHAPE(node->attributes.at[0]);
    return sparse_check_entries(node, COLUMNS, error) &&
           (node->shape.dim[0] <= MAX_FACTOR_ELEMENTS || fail(error, "the limit is %d unknowns", MAX_FACTOR_ELEMENTS));
}

static bool order_kernel(const Call *call) {
    int64_t size = node_count(call->node);
    Entries entries = {node_count(call->node->in[ROWS]), call->in[ROWS], call->in[COLUMNS], NULL};
    return !sparse_check_indices(call, ROWS, size) || !sparse_check_indices(call, COLUMNS, size) ||
           band_order(&entries, (int)size, call->out);
}

const Op op_sparse_permutation = {
    .name = "sparse_permutation", .inputs = 2, .shape = order_shape, .kernel = order_kernel, .float64 = true};

/* sparse_factor(rows, columns, values, permutation, analysis, lower_bandwidth, upper_bandwidth, supernodal_size): the
 * factorization of A by the first method that succeeds: supernodal Cholesky and supernodal LU, each if it fits in
 * supernodal_size, and then the band, unless that is only a diagonal. Its last element is the method. The result is
 * opaque and has no derivative: the rule of sparse_solve covers the dependence on the values. */

enum { SUPERNODAL_SIZE = 2, TRANSPOSED };
enum { METHOD_NEGATIVE_CHOLESKY = -1, METHOD_BAND, METHOD_CHOLESKY, METHOD_LU };

static Band get_band(const Node *node, const void *permutation) {
    return (Band){(int)node_count(node->in[PERMUTATION]), (int)node->attributes.at[0], (int)node->attributes.at[1],
                  .permutation = permutation};
}

static bool factor_shape(Node *node, Error *error) {
    const int64_t *at = node->attributes.at;
    int64_t size = node_count(node->in[PERMUTATION]);
    if (min64(at[0], at[1]) < 0 || max64(at[0], at[1]) >= size)
        return fail(error, "the bandwidths are %lld and %lld, expected 0 to %lld", (long long)at[0], (long long)at[1],
                    (long long)size - 1);
    double element_count = (double)(2 * at[0] + at[1] + 3) * (double)size;
    if (element_count > MAX_FACTOR_ELEMENTS)
        return fail(error, "the factor would take %.1f GiB, and the limit is 1: use a coarser grid, or fewer unknowns",
                    element_count / MAX_FACTOR_ELEMENTS);
    if (at[SUPERNODAL_SIZE] < 0 || at[SUPERNODAL_SIZE] > MAX_FACTOR_ELEMENTS)
        return fail(error, "supernodal_size is %lld, expected 0 to %d", (long long)at[SUPERNODAL_SIZE],
                    MAX_FACTOR_ELEMENTS);
    Band band = get_band(node, NULL);
    node->shape = SHAPE(round_up(max64(band_factor_size(&band), at[SUPERNODAL_SIZE]) + 1, ALIGNMENT / sizeof(double)));
    return sparse_check_entries(node, VALUES, error);
}

static const char SINGULAR_MESSAGE[] =
    "solve: the matrix is singular, or not finite: check that a boundary condition or "
    "another term constrains every part of the solution";

static bool factor_band(const Call *call, const Band *band, const Entries *entries) {
    double *scratch = thread_scratch(SCRATCH_TASK, (size_t)band->size * sizeof(double));
    return scratch && (band_factor(band, entries, call->out, scratch) || fail_example(call, SINGULAR_MESSAGE));
}

static const char INDEFINITE_MESSAGE[] =
    "solve: the matrix is singular, not finite, or not symmetric and definite, as it must be with definite = true or "
    "above 1 GiB for an LU factor: check that a boundary condition or another term constrains every part of the "
    "solution";
static const char PIVOTING_MESSAGE[] =
    "solve: the matrix is singular, not finite, or unstable under static pivoting: check that a boundary condition or "
    "another term constrains every part of the solution, and order the equations so that large entries are on the "
    "diagonal";
static const char ANALYSIS_MESSAGE[] = "solve: the analysis does not match the matrix";

static bool parse_analysis(const Call *call, Analysis *analysis) {
    const Node *node = call->node;
    return supernodal_parse(call->in[ANALYSIS], node_count(node->in[ANALYSIS]), analysis) &&
           analysis->header.size == node_count(node->in[PERMUTATION]) &&
           analysis->header.entry_count == node_count(node->in[VALUES]) &&
           supernodal_factor_size(analysis) <= node->attributes.at[SUPERNODAL_SIZE];
}

static bool check_pattern(const Call *call) {
    int64_t size = node_count(call->node->in[PERMUTATION]);
    return sparse_check_indices(call, ROWS, size) && sparse_check_indices(call, COLUMNS, size);
}

static bool has_lu_capacity(const Node *node, const Analysis *analysis) {
    return supernodal_lu_size(analysis) <= node->attributes.at[SUPERNODAL_SIZE];
}

static double *get_supernodal_scratch(const Analysis *analysis, int64_t rhs_count) {
    return thread_scratch(SCRATCH_TASK, (size_t)supernodal_scratch_size(analysis, rhs_count) * sizeof(double));
}

static bool factor_kernel(const Call *call) {
    Band band = get_band(call->node, call->in[PERMUTATION]);
    Entries entries = sparse_get_entries(call);
    double *method = (double *)call->out + node_count(call->node) - 1;
    if (call->node->attributes.at[SUPERNODAL_SIZE] > 0) {
        Analysis analysis;
        if (!parse_analysis(call, &analysis))
            return fail_example(call, ANALYSIS_MESSAGE);
        double *scratch = get_supernodal_scratch(&analysis, 0);
        if (!scratch)
            return false;
        *method = supernodal_factor(&analysis, entries.values, call->out, scratch);
        if (*method != METHOD_BAND || !check_pattern(call))
            return true;
        bool has_lu = has_lu_capacity(call->node, &analysis);
        *method = METHOD_LU;
        if (has_lu && supernodal_factor_lu(&analysis, &entries, call->out, scratch))
            return true;
        if (band.lower_bandwidth + band.upper_bandwidth == 0)
            return fail_example(call, has_lu ? PIVOTING_MESSAGE : INDEFINITE_MESSAGE);
    }
    *method = METHOD_BAND;
    return !check_pattern(call) || !sparse_check_indices(call, PERMUTATION, band.size) ||
           factor_band(call, &band, &entries);
}

const Op op_sparse_factor = {
    .name = "sparse_factor", .inputs = 5, .shape = factor_shape, .kernel = factor_kernel, .float64 = true};

/* sparse_solve(rows, columns, values, permutation, analysis, rhs, factor, lower_bandwidth, upper_bandwidth,
 * supernodal_size, transposed): solves A u = rhs or A' u = rhs. */

/* On entry node->shape is the expected shape of the factor. On return it is the shape of the right-hand side. */
static bool check_rhs(Node *node, const Node *rhs, const Node *factor, int64_t size, Error *error) {
    if (!shape_equal(&node->shape, &factor->shape))
        return fail(error, "the factor has shape %s, expected %s for this matrix", shape_text(&factor->shape).text,
                    shape_text(&node->shape).text);
    node->shape = rhs->shape;
    if (!check_dense(rhs, error))
        return false;
    if (rhs->shape.dim[0] != size)
        return fail(error, "the right-hand side has %lld rows, expected %lld", (long long)rhs->shape.dim[0],
                    (long long)size);
    return rhs->shape.dim[1] < INT32_MAX ||
           fail(error, "the right-hand side has %lld columns, expected fewer than 2^31 - 1",
                (long long)rhs->shape.dim[1]);
}

static bool solve_shape(Node *node, Error *error) {
    return factor_shape(node, error) &&
           check_rhs(node, node->in[RHS], node->in[FACTOR], node_count(node->in[PERMUTATION]), error);
}

static bool solve_band(const Call *call, const Band *band, const double *factor, bool transposed, const double *rhs) {
    double *scratch = thread_scratch(SCRATCH_TASK, node_bytes(call->node));
    return scratch && (band_solve(band, factor, transposed, (int)call->node->shape.dim[1], rhs, call->out, scratch) ||
                       fail_example(call, SINGULAR_MESSAGE));
}

static bool solve_supernodal(const Call *call, double method) {
    Analysis analysis;
    if (!parse_analysis(call, &analysis) || (method == METHOD_LU && !has_lu_capacity(call->node, &analysis)))
        return fail_example(call, ANALYSIS_MESSAGE);
    int64_t rhs_count = call->node->shape.dim[1];
    double *scratch = get_supernodal_scratch(&analysis, rhs_count);
    if (!scratch)
        return false;
    if (method != METHOD_LU) {
        supernodal_solve(&analysis, call->in[FACTOR], method, rhs_count, call->in[RHS], call->out, scratch);
        return true;
    }
    Entries entries = sparse_get_entries(call);
    return !check_pattern(call) ||
           supernodal_solve_lu(&analysis, &entries, call->in[FACTOR], call->node->attributes.at[TRANSPOSED], rhs_count,
                               call->in[RHS], call->out, scratch) ||
           fail_example(call, PIVOTING_MESSAGE);
}

static bool solve_kernel(const Call *call) {
    double method = ((const double *)call->in[FACTOR])[node_count(call->node->in[FACTOR]) - 1];
    if (isnan(method))
        return fail_example(call, SINGULAR_MESSAGE);
    if (method != METHOD_BAND)
        return solve_supernodal(call, method);
    Band band = get_band(call->node, call->in[PERMUTATION]);
    return !sparse_check_indices(call, PERMUTATION, band.size) ||
           solve_band(call, &band, call->in[FACTOR], call->node->attributes.at[TRANSPOSED], call->in[RHS]);
}

static Node *solve_derive(Graph *graph, Node *node, Node *g, int input) {
    if (input != VALUES && input != RHS)
        return NULL;
    Node *const *in = node->in;
    const int64_t *at = node->attributes.at;
    Node *adjoint = APPLY(graph, &op_sparse_solve, ATTRIBUTES(at[0], at[1], at[SUPERNODAL_SIZE], !at[TRANSPOSED]),
                          in[ROWS], in[COLUMNS], in[VALUES], in[PERMUTATION], in[ANALYSIS], g, in[FACTOR]);
    if (input == RHS)
        return adjoint;
    Node *left = at[TRANSPOSED] ? node : adjoint, *right = at[TRANSPOSED] ? adjoint : node;
    return APPLY(graph, &op_sparse_values_gradient, NULL, in[ROWS], in[COLUMNS], emit_neg(graph, left), right);
}

const Op op_sparse_solve = {
    .name = "sparse_solve",
    .inputs = 7,
    .shape = solve_shape,
    .kernel = solve_kernel,
    .derive = solve_derive,
    .linear = 1U << RHS,
    .float64 = true,
};

/* dense_factor(matrix) and dense_solve(matrix, rhs, factor, transposed): the same for a dense matrix. */

enum { DENSE_MATRIX, DENSE_RHS, DENSE_FACTOR };

static Band get_dense_band(const Node *node) {
    int size = (int)node->in[DENSE_MATRIX]->shape.dim[0];
    return (Band){size, size - 1, size - 1, .dense = true};
}

static bool dense_factor_shape(Node *node, Error *error) {
    const Shape *matrix = &node->in[DENSE_MATRIX]->shape;
    if (matrix->rank != 2 || matrix->dim[0] != matrix->dim[1] || shape_count(matrix) > MAX_FACTOR_ELEMENTS)
        return fail(error, "expected a square matrix of up to 1 GiB, but got %s", shape_text(matrix).text);
    Band band = get_dense_band(node);
    node->shape = SHAPE(band_factor_size(&band));
    return true;
}

static bool dense_factor_kernel(const Call *call) {
    Band band = get_dense_band(call->node);
    return factor_band(call, &band, &(Entries){.values = call->in[DENSE_MATRIX]});
}

const Op op_dense_factor = {
    .name = "dense_factor", .inputs = 1, .shape = dense_factor_shape, .kernel = dense_factor_kernel, .float64 = true};

static bool dense_solve_shape(Node *node, Error *error) {
    return dense_factor_shape(node, error) &&
           check_rhs(node, node->in[DENSE_RHS], node->in[DENSE_FACTOR], get_dense_band(node).size, error);
}

static bool dense_solve_kernel(const Call *call) {
    Band band = get_dense_band(call->node);
    return solve_band(call, &band, call->in[DENSE_FACTOR], call->node->attributes.at[0], call->in[DENSE_RHS]);
}

static Node *dense_solve_derive(Graph *graph, Node *node, Node *g, int input) {
    if (input == DENSE_FACTOR)
        return NULL;
    bool transposed = node->attributes.at[0];
    Node *adjoint =
        APPLY(graph, &op_dense_solve, ATTRIBUTES(!transposed), node->in[DENSE_MATRIX], g, node->in[DENSE_FACTOR]);
    if (input == DENSE_RHS)
        return adjoint;
    int64_t size = node->shape.dim[0], rhs_count = node->shape.dim[1];
    Node *left = emit_reshape(graph, emit_neg(graph, transposed ? node : adjoint), &SHAPE(1, size, rhs_count));
    Node *right = emit_reshape(graph, transposed ? adjoint : node, &SHAPE(1, 1, size, rhs_count));
    Node *outer =
        APPLY(graph, &op_conv_transposed, ATTRIBUTES(1, size, size, 1, size, rhs_count, 1, 1, 1, 0, 0), left, right);
    return emit_reshape(graph, outer, &SHAPE(size, size));
}

const Op op_dense_solve = {
    .name = "dense_solve",
    .inputs = 3,
    .shape = dense_solve_shape,
    .kernel = dense_solve_kernel,
    .derive = dense_solve_derive,
    .linear = 1U << DENSE_RHS,
    .float64 = true,
};
