/* Square sparse systems, reordered to a narrow band and solved by LAPACK. The size of a factor depends only on the
 * sparsity pattern, not on the values or the pivots, so a program can plan its memory.
 *
 * A symmetric positive definite matrix is factored by Cholesky, and any other by LU with row equilibration and partial
 * pivoting. Row, column and permutation indices are tensor elements: 1-based, and stored as doubles. */
#pragma once

#include "core/base.h"

#include <float.h>
#include <math.h>

/* Coordinate (COO) format, in any order. Duplicate entries are summed. */
typedef struct {
    int64_t count;
    const double *rows, *columns, *values;
} Entries;

typedef struct {
    int size, lower_bandwidth, upper_bandwidth; /* unknowns, subdiagonals and superdiagonals */
    const double *permutation;                  /* each unknown's index in the band */
    bool dense;                                 /* no permutation; Entries has only values, in row-major order */
} Band;

/* A pivot below this threshold, relative to the original entries, is rounding error. */
static inline bool is_valid_pivot(int size, double pivot, double original) {
    return fabs(pivot) > 2 * DBL_EPSILON * size * original;
}

/* Returns an element of a fixed pseudo-random vector, from -1 to 1. */
static inline double make_trial_value(int64_t index) {
    uint64_t bits = (uint64_t)(index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return (double)((bits ^ bits >> 29) * UINT64_C(0xBF58476D1CE4E5B9) >> 11) * 0x1p-52 - 1;
}

/* Writes the adjacency lists of A + A', with duplicates: v has the neighbors from index start[v] to start[v + 1] - 1.
 * `start` holds size + 1 zeros, and `neighbor` two elements per entry, of which there are at most INT32_MAX / 2. */
void entries_build_adjacency(const Entries *entries, int size, int32_t *start, int32_t *neighbor);

/* Computes the Cuthill-McKee permutation, which reduces the bandwidth. Returns false if allocation fails. */
bool band_order(const Entries *entries, int size, double *permutation);

/* Returns the size of a factor, in doubles. */
int64_t band_factor_size(const Band *band);

/* Returns false if the matrix is numerically singular or has an entry outside the band. `scratch` holds `size`
 * doubles. */
bool band_factor(const Band *band, const Entries *entries, double *factor, double *scratch);

/* The right-hand side, the solution and `scratch` are size x rhs_count. Returns false if `factor` is not valid. */
bool band_solve(const Band *band, const double *factor, bool transposed, int rhs_count, const double *rhs,
                double *solution, double *scratch);
