/* Supernodal Cholesky and LU factorizations of a sparse matrix, in METIS's nested dissection order of A + A'.
 *
 * The analysis depends only on the sparsity pattern, and fixes the size of the factor. A supernode is a range of
 * columns that have the same rows below their diagonal block. It is stored as one column-major panel. */
#pragma once

#include "linalg/band.h"

/* 1 GiB of doubles. A sampler holds one factor per thread. */
enum { MAX_FACTOR_ELEMENTS = 1 << 27 };

/* Vector loops may read this far past the last panel, and write this far past a column in scratch memory. */
enum { PANEL_PADDING = 16 };

/* An entry's target is TARGET_STRIDE times its offset in the factor, plus its kind. An entry of the upper triangle has
 * the offset of its transpose. */
enum { LOWER_ENTRY, UPPER_ENTRY, DIAGONAL_ENTRY, TARGET_STRIDE = 4 };

/* Scripts hold an analysis as a tensor, so it is one array of int32: this header, then the arrays of Analysis. */
typedef struct {
    int32_t size, supernode_count, row_count, entry_count;
} AnalysisHeader;

typedef struct {
    AnalysisHeader header;
    int32_t *permutation, *supernode;           /* each unknown's column, and each column's supernode */
    int32_t *first_column, *first_row, *offset; /* by supernode, with the total last */
    int32_t *rows;                              /* below each diagonal block, ascending */
    int32_t *parent_indices; /* each of those rows' index in the panel of the first one's supernode */
    int32_t *targets;        /* by entry */
} Analysis;

typedef struct {
    int32_t first, width, row_count, height, offset; /* the height is width + row_count */
    const int32_t *rows, *parent_indices;
} Supernode;

static inline Supernode supernodal_get_supernode(const Analysis *analysis, int s) {
    int32_t first = analysis->first_column[s], width = analysis->first_column[s + 1] - first;
    int32_t row_count = analysis->first_row[s + 1] - analysis->first_row[s];
    return (Supernode){first,
                       width,
                       row_count,
                       width + row_count,
                       analysis->offset[s],
                       analysis->rows + analysis->first_row[s],
                       analysis->parent_indices + analysis->first_row[s]};
}

/* Returns the matrix's row at an index of a panel. */
static inline int32_t supernodal_get_row(const Supernode *panel, int64_t index) {
    return index < panel->width ? panel->first + (int32_t)index : panel->rows[index - panel->width];
}

/* Returns the size of an analysis, in doubles. */
int64_t supernodal_analysis_size(const AnalysisHeader *header);

/* Returns the arrays within an analysis, without validation. */
Analysis supernodal_get_layout(const void *buffer);

/* Returns an analysis that the caller frees, or NULL. `is_too_large` distinguishes a factor above MAX_FACTOR_ELEMENTS
 * from an allocation failure. The indices must lie in [1, size]. Only the main thread may call it. */
AnalysisHeader *supernodal_analyze(const Entries *entries, int size, bool *is_too_large);

/* These return the sizes of the two factors, in doubles. */
static inline int64_t supernodal_factor_size(const Analysis *analysis) {
    return analysis->offset[analysis->header.supernode_count] + (int64_t)PANEL_PADDING;
}

static inline int64_t supernodal_lu_size(const Analysis *analysis) {
    return 2 * (supernodal_factor_size(analysis) + analysis->header.size);
}

/* Returns whether `buffer`, of `length` doubles, is an analysis whose indices are all within bounds. */
bool supernodal_parse(const void *buffer, int64_t length, Analysis *analysis);

/* Returns whether the parent indices are valid too. Only a factorization reads them. */
bool supernodal_check_tree(const Analysis *analysis);

/* Returns the doubles of scratch memory for a solve, or for a factorization if rhs_count is 0. */
int64_t supernodal_scratch_size(const Analysis *analysis, int64_t rhs_count);

/* Factors sign A by Cholesky, and returns the sign, or 0 unless A is symmetric and definite. */
int supernodal_factor(const Analysis *analysis, const double *values, double *factor, double *scratch);

/* The right-hand side and the solution are size x rhs_count. */
void supernodal_solve(const Analysis *analysis, const double *factor, double sign, int64_t rhs_count, const double *rhs,
                      double *solution, double *scratch);

/* Returns false if A is singular, or needs row interchanges between supernodes. The indices must lie in [1, size]. */
bool supernodal_factor_lu(const Analysis *analysis, const Entries *entries, double *factor, double *scratch);

/* Returns false unless the backward error is at the level of rounding. */
bool supernodal_solve_lu(const Analysis *analysis, const Entries *entries, const double *factor, bool transposed,
                         int64_t rhs_count, const double *rhs, double *solution, double *scratch);
