/* Supernodal LU on the pattern of A + A', with static pivoting (Li and Demmel, 1998; Schenk and Gaertner, 2004).
 *
 * Rows are equilibrated, and interchanged only within a supernode, so the analysis fixes the factor's size. A zero
 * pivot is replaced by a small one. Iterative refinement removes the errors of both, and measures the backward error.
 * L and U' each have the layout of a Cholesky factor. */
#include "linalg/dense.h"
#include "linalg/panels.h"

#include <cblas.h>
#include <lapack.h>

/* Relative to the column's largest entry: a pivot that counts as zero, and its replacement. */
#define MAX_ZERO_PIVOT 1e-12
#define REPLACEMENT_PIVOT 1e-8

/* Refinement stops at the first backward error, or when it stagnates. Above the second, the solve has failed. */
#define TARGET_BACKWARD_ERROR (8 * DBL_EPSILON)
#define MAX_BACKWARD_ERROR 1e-13
enum { MAX_REFINEMENT_COUNT = 50 };

typedef struct {
    double *lower, *upper;
    double *row_scale; /* by unknown */
    int32_t *pivots;   /* by column */
} LuLayout;

static LuLayout get_lu_layout(const Analysis *analysis, const double *factor) {
    double *upper = (double *)factor + supernodal_factor_size(analysis);
    double *row_scale = upper + supernodal_factor_size(analysis);
    return (LuLayout){(double *)factor, upper, row_scale, (int32_t *)(row_scale + analysis->header.size)};
}

/* Stores the largest magnitude in each column of the scaled matrix. Scaling by powers of two is exact. */
static bool assemble_scaled(const Analysis *analysis, const Entries *entries, const LuLayout *lu, double *maxima) {
    int64_t size = analysis->header.size, element_count = supernodal_factor_size(analysis) - PANEL_PADDING;
    memset(lu->lower, 0, (size_t)supernodal_lu_size(analysis) * sizeof(double));
    memset(maxima, 0, (size_t)size * sizeof *maxima);
    for (int64_t i = 0; i < entries->count; i++) {
        double *scale = &lu->row_scale[(int64_t)entries->rows[i] - 1], magnitude = fabs(entries->values[i]);
        *scale = magnitude > *scale ? magnitude : *scale;
    }
    for (int64_t row = 0; row < size; row++)
        lu->row_scale[row] = lu->row_scale[row] >= DBL_MIN ? ldexp(1, -ilogb(lu->row_scale[row])) : 1;
    for (int64_t i = 0; i < entries->count; i++) {
        uint32_t target = (uint32_t)analysis->targets[i];
        double value = entries->values[i] * lu->row_scale[(int64_t)entries->rows[i] - 1];
        if (target / TARGET_STRIDE >= element_count || !isfinite(entries->values[i]))
            return false;
        (target % TARGET_STRIDE == UPPER_ENTRY ? lu->upper : lu->lower)[target / TARGET_STRIDE] += value;
        double *maximum = &maxima[analysis->permutation[(int64_t)entries->columns[i] - 1]];
        *maximum = fabs(value) > *maximum ? fabs(value) : *maximum;
    }
    return true;
}

/* Factors the diagonal block. In a root of the elimination tree, a zero pivot shows that the matrix is singular. */
static bool factor_block(const Analysis *analysis, const Supernode *panel, const LuLayout *lu, const double *maxima) {
    double *lower = lu->lower + panel->offset, *upper = lu->upper + panel->offset;
    int64_t height = panel->height;
    for (int64_t j = 0; j < panel->width; j++)
        for (int64_t i = j + 1; i < panel->width; i++)
            lower[i * height + j] = upper[j * height + i];
    int info;
    LAPACK_dgetrf(&panel->width, &panel->width, lower, &panel->height, lu->pivots + panel->first, &info);
    for (int64_t j = 0; j < panel->width; j++) {
        double *pivot = &lower[j * height + j], maximum = maxima[panel->first + j];
        if (panel->row_count > 0 && fabs(*pivot) < MAX_ZERO_PIVOT * maximum)
            *pivot = REPLACEMENT_PIVOT * maximum;
        if (!is_valid_pivot(panel->row_count > 0 ? 1 : analysis->header.size, *pivot, maximum))
            return false;
        for (int64_t i = j; i < panel->width; i++)
            upper[j * height + i] = lower[i * height + j];
        *pivot = 1;
    }
    return true;
}

static void update_later_panels(const Analysis *analysis, const Supernode *panel, const LuLayout *lu, double *scratch) {
    double *lower = lu->lower + panel->offset, *upper = lu->upper + panel->offset, *update = scratch + panel->row_count;
    int count = panel->row_count, width = panel->width, height = panel->height;
    for (int64_t j = 0; j < width; j++)
        if (lu->pivots[panel->first + j] - 1 != j)
            cblas_dswap(count, upper + j * height + width, 1,
                        upper + (lu->pivots[panel->first + j] - INT64_C(1)) * height + width, 1);
    cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, count, width, 1, upper, height,
                lower + width, height);
    cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasUnit, count, width, 1, lower, height,
                upper + width, height);
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, count, count, width, 1, lower + width, height, upper + width,
                height, 0, update, count);
    ISA_DISPATCH(panel_loops)->subtract_update(analysis, panel, update, lu->lower, (int32_t *)scratch);
    for (int64_t j = 0; j < count; j++)
        for (int64_t i = j + 1; i < count; i++)
            update[j * count + i] = update[i * count + j];
    ISA_DISPATCH(panel_loops)->subtract_update(analysis, panel, update, lu->upper, (int32_t *)scratch);
}

bool supernodal_factor_lu(const Analysis *analysis, const Entries *entries, double *factor, double *scratch) {
    LuLayout lu = get_lu_layout(analysis, factor);
    int64_t size = analysis->header.size;
    if (!supernodal_check_tree(analysis) || !assemble_scaled(analysis, entries, &lu, scratch))
        return false;
    for (int s = 0; s < analysis->header.supernode_count; s++) {
        Supernode panel = supernodal_get_supernode(analysis, s);
        if (!factor_block(analysis, &panel, &lu, scratch))
            return false;
        if (panel.row_count > 0)
            update_later_panels(analysis, &panel, &lu, scratch + size);
    }
    /* A trial solve shows whether the pivots were good enough. */
    for (int64_t row = 0; row < size; row++)
        scratch[row] = make_trial_value(row) / lu.row_scale[row];
    return supernodal_solve_lu(analysis, entries, factor, false, 1, scratch, scratch + size, scratch + 2 * size);
}

/* A script can pass any array as a factor. */
static bool are_valid_pivots(const Analysis *analysis, const int32_t *pivots) {
    bool valid = true;
    for (int column = 0; column < analysis->header.size; column++) {
        const int32_t *first = &analysis->first_column[analysis->supernode[column]];
        valid &= pivots[column] >= 1 && pivots[column] <= first[1] - first[0];
    }
    return valid;
}

/* Stores rhs - A x, and returns its norm relative to that of |rhs| + |A| |x|, both with the rows scaled. */
static double compute_residual(const Entries *entries, int64_t size, const double *row_scale, int64_t stride,
                               const double *rhs, const double *x, double *residual, double *bound) {
    for (int64_t row = 0; row < size; row++)
        bound[row] = fabs(residual[row] = rhs[row * stride]);
    for (int64_t i = 0; i < entries->count; i++) {
        double product = entries->values[i] * x[((int64_t)entries->columns[i] - 1) * stride];
        residual[(int64_t)entries->rows[i] - 1] -= product;
        bound[(int64_t)entries->rows[i] - 1] += fabs(product);
    }
    double residual_norm = 0, bound_norm = 0;
    for (int64_t row = 0; row < size; row++) {
        residual_norm += fabs(residual[row]) * (row_scale ? row_scale[row] : 1);
        bound_norm += bound[row] * (row_scale ? row_scale[row] : 1);
    }
    return bound_norm == 0 ? 0 : residual_norm / bound_norm;
}

static void solve_in_place(const Analysis *analysis, const LuLayout *lu, bool transposed, int64_t rhs_count, double *x,
                           double *scratch) {
    Triangles triangles = {transposed ? lu->upper : lu->lower, transposed ? lu->lower : lu->upper, lu->pivots,
                           transposed, 1};
    for (int64_t row = 0; !transposed && row < analysis->header.size; row++)
        vector_scale(rhs_count, x + row * rhs_count, lu->row_scale[row]);
    ISA_DISPATCH(panel_loops)->solve(analysis, &triangles, rhs_count, x, x, scratch);
    for (int64_t row = 0; transposed && row < analysis->header.size; row++)
        vector_scale(rhs_count, x + row * rhs_count, lu->row_scale[row]);
}

bool supernodal_solve_lu(const Analysis *analysis, const Entries *entries, const double *factor, bool transposed,
                         int64_t rhs_count, const double *rhs, double *solution, double *scratch) {
    LuLayout lu = get_lu_layout(analysis, factor);
    if (!are_valid_pivots(analysis, lu.pivots))
        return false;
    int64_t size = analysis->header.size;
    Entries matrix =
        transposed ? (Entries){entries->count, entries->columns, entries->rows, entries->values} : *entries;
    vector_copy(size * rhs_count, solution, rhs);
    solve_in_place(analysis, &lu, transposed, rhs_count, solution, scratch);
    for (int64_t j = 0; j < rhs_count; j++) {
        double error = INFINITY;
        for (int step = 0;; step++) {
            double previous_error = error;
            error = compute_residual(&matrix, size, transposed ? NULL : lu.row_scale, rhs_count, rhs + j, solution + j,
                                     scratch, scratch + size);
            if (!(error > TARGET_BACKWARD_ERROR && error < previous_error / 2) || step == MAX_REFINEMENT_COUNT)
                break;
            solve_in_place(analysis, &lu, transposed, 1, scratch, scratch + size);
            for (int64_t row = 0; row < size; row++)
                solution[row * rhs_count + j] += scratch[row];
        }
        if (!(error <= MAX_BACKWARD_ERROR) && isfinite(cblas_dasum((int)size, rhs + j, (int)rhs_count)))
            return false;
    }
    return true;
}
