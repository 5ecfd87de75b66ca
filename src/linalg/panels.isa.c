/* Most panels of a mesh are too small to repay a BLAS call, so these loops factor the narrow ones and do all solves.
 * They read up to PANEL_PADDING elements past the end of a column, and discard the results of those lanes. */
#include "linalg/panels.h"

#include <cblas.h>
#include <lapack.h>
#include <string.h>

typedef double Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(double)), may_alias));

enum { LANES = VECTOR_BYTES / sizeof(double), CHUNK_VECTORS = PANEL_PADDING / LANES };
enum { MIN_BLAS_WIDTH = 32, STRIP_WIDTH = 32 };

/* Relative to the diagonal. It allows for duplicate entries that were summed in a different order. */
#define MAX_ASYMMETRY (64 * DBL_EPSILON)

static bool is_symmetric(const Analysis *analysis, const double *difference, double *diagonal_roots, double *roots) {
    int64_t violation_count = 0;
    for (int s = analysis->header.supernode_count - 1; !violation_count && s >= 0; s--) {
        Supernode panel = supernodal_get_supernode(analysis, s);
        const double *column = difference + panel.offset;
        for (int64_t j = 0; j < panel.width; j++)
            roots[j] = diagonal_roots[panel.first + j] = sqrt(fabs(column[j * panel.height + j]));
        for (int64_t i = 0; i < panel.row_count; i++)
            roots[panel.width + i] = diagonal_roots[panel.rows[i]];
        /* Whole columns make loops of one length. Only the diagonal element may exceed the tolerance. */
        for (int64_t j = 0; j < panel.width; j++, column += panel.height, violation_count--)
            for (int64_t i = 0; i < panel.height; i++)
                violation_count += !(fabs(column[i]) < MAX_ASYMMETRY * roots[j] * roots[i]);
    }
    return !violation_count;
}

/* out = a b, for a column-major matrix of count x depth. `out` is padded. */
INLINE void multiply_columns(int64_t count, int64_t depth, const double *a, int64_t a_stride, const double *b,
                             int64_t b_stride, double *restrict out) {
    for (int64_t i = 0; i < count; i += PANEL_PADDING) {
        Vector sums[CHUNK_VECTORS] = {0};
        for (int64_t k = 0; k < depth; k++)
            for (int v = 0; v < CHUNK_VECTORS; v++)
                sums[v] += ((const Vector *)(a + k * a_stride + i))[v] * b[k * b_stride];
        for (int v = 0; v < CHUNK_VECTORS; v++)
            ((Vector *)(out + i))[v] = sums[v];
    }
}

/* Subtracts the update from the panels of the ancestors. Unless it is given, it is computed here, a column at a time.
 * `indices` holds the rows' indices in the current ancestor. */
INLINE void update_ancestors(const Analysis *analysis, const Supernode *panel, bool is_given, double *update,
                             double *factor, int32_t *restrict indices) {
    const double *below = factor + panel->offset + panel->width;
    int64_t count = panel->row_count;
    for (int64_t i = 0; i < count; i++)
        indices[i] = panel->parent_indices[i];
    for (int64_t j = 0, column = count ? panel->rows[0] : 0; j < count;) {
        Supernode target = supernodal_get_supernode(analysis, analysis->supernode[column]);
        for (; j < count && indices[j] < target.width; j++) {
            double *restrict to = factor + target.offset + (int64_t)indices[j] * target.height;
            const double *from = is_given ? update + j * count + j : update;
            if (!is_given)
                multiply_columns(count - j, panel->width, below + j, panel->height, below + j, panel->height, update);
            for (int64_t i = j; i < count; i++)
                to[indices[i]] -= from[i - j];
        }
        for (int64_t i = j; i < count; i++)
            indices[i] = target.parent_indices[indices[i] - target.width];
        column = j < count ? target.rows[0] : 0;
    }
}

static void subtract_update(const Analysis *analysis, const Supernode *panel, const double *update, double *factor,
                            int32_t *indices) {
    update_ancestors(analysis, panel, true, (double *)update, factor, indices);
}

static void factor_narrow_panel(const Supernode *panel, double *block, double *restrict products) {
    for (int64_t j = 0; j < panel->width; j++) {
        double *column = block + j * panel->height + j;
        multiply_columns(panel->height - j, j, block + j, panel->height, block + j, panel->height, products);
        double scale = 1 / sqrt(column[0] - products[0]);
        for (int64_t i = 0; i < panel->height - j; i++)
            column[i] = (column[i] - products[i]) * scale;
    }
}

static bool eliminate_panel(const Analysis *analysis, const Supernode *panel, const double *diagonal_roots,
                            double *factor, double *scratch) {
    double *block = factor + panel->offset, *below = block + panel->width, *update = scratch + panel->row_count;
    int info = 0;
    if (panel->width < MIN_BLAS_WIDTH)
        factor_narrow_panel(panel, block, update);
    else
        LAPACK_dpotrf("L", &panel->width, block, &panel->height, &info);
    for (int64_t j = 0; !info && j < panel->width; j++) {
        double ratio = block[j * panel->height + j] / diagonal_roots[panel->first + j];
        info = !is_valid_pivot(analysis->header.size, ratio * ratio, 1);
    }
    if (info || panel->row_count == 0)
        return !info;
    if (panel->width < MIN_BLAS_WIDTH) {
        update_ancestors(analysis, panel, false, update, factor, (int32_t *)scratch);
        return true;
    }
    cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, panel->row_count, panel->width, 1,
                block, panel->height, below, panel->height);
    cblas_dsyrk(CblasColMajor, CblasLower, CblasNoTrans, panel->row_count, panel->width, 1, below, panel->height, 0,
                update, panel->row_count);
    subtract_update(analysis, panel, update, factor, (int32_t *)scratch);
    return true;
}

/* For one right-hand side, the vectors run down the panel's columns. */

static void substitute_vector_forward(const Supernode *panel, const double *block, double *x, double *products) {
    double *own = x + panel->first;
    for (int64_t j = 0; j < panel->width; j++) {
        const double *column = block + j * panel->height;
        double value = own[j] *= 1 / column[j];
        for (int64_t i = j + 1; i < panel->width; i++)
            own[i] -= value * column[i];
    }
    for (int64_t j = 0; j < panel->width; j += STRIP_WIDTH) {
        multiply_columns(panel->row_count, min64(STRIP_WIDTH, panel->width - j),
                         block + j * panel->height + panel->width, panel->height, own + j, 1, products);
        for (int64_t i = 0; i < panel->row_count; i++)
            x[panel->rows[i]] -= products[i];
    }
}

INLINE double compute_dot(int64_t count, const double *a, const double *b) {
    Vector sums = {0};
    double sum = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        sums += *(const Vector *)(a + i) * *(const Vector *)(b + i);
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane += 2)
        sum += sums[lane] + sums[lane + 1];
    return sum;
}

static void substitute_vector_backward(const Supernode *panel, const double *block, double *x, double *gathered) {
    double *own = x + panel->first;
    for (int64_t i = 0; i < panel->row_count; i++)
        gathered[i] = x[panel->rows[i]];
    for (int64_t j = 0; j < panel->width; j++)
        own[j] -= compute_dot(panel->row_count, block + j * panel->height + panel->width, gathered);
    for (int64_t j = panel->width - 1; j >= 0; j--) {
        const double *diagonal = block + j * panel->height + j;
        own[j] = (own[j] - compute_dot(panel->width - j - 1, diagonal + 1, own + j + 1)) * (1 / *diagonal);
    }
}

/* For several, a row of x is `count` vectors, which stay in registers while it is updated. */

INLINE void substitute_block_forward(const Supernode *panel, const double *block, int count, Vector *x) {
    const Vector *own = x + (int64_t)panel->first * count;
    for (int64_t start = 0; start < panel->width; start += STRIP_WIDTH)
        for (int64_t i = start, end = min64(start + STRIP_WIDTH, panel->width); i < panel->height; i++) {
            Vector *row = x + (int64_t)supernodal_get_row(panel, i) * count, sums[MAX_RHS_BLOCK / LANES];
            double scale = i < end ? 1 / block[i * panel->height + i] : 1;
            for (int v = 0; v < count; v++)
                sums[v] = row[v];
            for (int64_t j = start; j < min64(i, end); j++)
                for (int v = 0; v < count; v++)
                    sums[v] -= block[j * panel->height + i] * own[j * count + v];
            for (int v = 0; v < count; v++)
                row[v] = sums[v] * scale;
        }
}

INLINE void substitute_block_backward(const Supernode *panel, const double *block, int count, Vector *x) {
    Vector *own = x + (int64_t)panel->first * count;
    for (int64_t j = panel->width - 1; j >= 0; j--) {
        const double *column = block + j * panel->height;
        Vector sums[MAX_RHS_BLOCK / LANES];
        for (int v = 0; v < count; v++)
            sums[v] = own[j * count + v];
        for (int64_t i = 0; i < panel->row_count; i++)
            for (int v = 0; v < count; v++)
                sums[v] -= column[panel->width + i] * x[(int64_t)panel->rows[i] * count + v];
        for (int64_t i = panel->width - 1; i > j; i--)
            for (int v = 0; v < count; v++)
                sums[v] -= column[i] * own[i * count + v];
        for (int v = 0; v < count; v++)
            own[j * count + v] = sums[v] * (1 / column[j]);
    }
}

static void interchange_rows(const Supernode *panel, const Triangles *triangles, int64_t width, double *x) {
    for (int64_t step = 0; triangles->pivots && step < panel->width; step++) {
        int64_t row = panel->first + (triangles->transposed ? panel->width - 1 - step : step);
        double *a = x + row * width, *b = x + (panel->first + triangles->pivots[row] - 1) * width;
        for (int64_t i = 0; i < width; i++) {
            double value = a[i];
            a[i] = b[i];
            b[i] = value;
        }
    }
}

/* x is size x width, where width is 1 or a multiple of LANES, and scratch memory follows it. */
INLINE void substitute_all(const Analysis *analysis, const Triangles *triangles, int width, double *x) {
    double *scratch = x + (int64_t)analysis->header.size * width;
    for (int s = 0; s < analysis->header.supernode_count; s++) {
        Supernode panel = supernodal_get_supernode(analysis, s);
        if (!triangles->transposed)
            interchange_rows(&panel, triangles, width, x);
        if (width == 1)
            substitute_vector_forward(&panel, triangles->forward + panel.offset, x, scratch);
        else
            substitute_block_forward(&panel, triangles->forward + panel.offset, width / LANES, (Vector *)x);
    }
    for (int s = analysis->header.supernode_count - 1; s >= 0; s--) {
        Supernode panel = supernodal_get_supernode(analysis, s);
        if (width == 1)
            substitute_vector_backward(&panel, triangles->backward + panel.offset, x, scratch);
        else
            substitute_block_backward(&panel, triangles->backward + panel.offset, width / LANES, (Vector *)x);
        if (triangles->transposed)
            interchange_rows(&panel, triangles, width, x);
    }
}

INLINE void solve_columns(const Analysis *analysis, const Triangles *triangles, int width, int64_t count,
                          int64_t stride, const double *rhs, double *solution, double *restrict x) {
    for (int64_t i = 0; i < analysis->header.size; i++)
        for (int64_t j = 0; j < width; j++)
            x[(int64_t)analysis->permutation[i] * width + j] = j < count ? triangles->sign * rhs[i * stride + j] : 0;
    substitute_all(analysis, triangles, width, x);
    for (int64_t i = 0; i < analysis->header.size; i++)
        for (int64_t j = 0; j < count; j++)
            solution[i * stride + j] = x[(int64_t)analysis->permutation[i] * width + j];
}

static void solve_all(const Analysis *analysis, const Triangles *triangles, int64_t rhs_count, const double *rhs,
                      double *solution, double *scratch) {
    for (int64_t first = 0; first < rhs_count; first += MAX_RHS_BLOCK) {
        int64_t count = min64(rhs_count - first, MAX_RHS_BLOCK);
        if (count == 1)
            solve_columns(analysis, triangles, 1, 1, rhs_count, rhs + first, solution + first, scratch);
        else if (count <= MAX_RHS_BLOCK / 2)
            solve_columns(analysis, triangles, MAX_RHS_BLOCK / 2, count, rhs_count, rhs + first, solution + first,
                          scratch);
        else
            solve_columns(analysis, triangles, MAX_RHS_BLOCK, count, rhs_count, rhs + first, solution + first, scratch);
    }
}

static void multiply_rows(const Entries *entries, int64_t width, const double *left, const double *right,
                          double *restrict out) {
    for (int64_t i = 0; i < entries->count; i++) {
        const double *a = left + ((int64_t)entries->rows[i] - 1) * width;
        const double *b = right + ((int64_t)entries->columns[i] - 1) * width;
        out[i] = width == 1 ? *a * *b : compute_dot(width, a, b);
    }
}

const PanelLoops ISA_NAME(panel_loops) = {is_symmetric, eliminate_panel, subtract_update, solve_all, multiply_rows};
