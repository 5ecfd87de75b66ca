/* The vector loops of the supernodal factorizations, which supernodal.h describes. */
#pragma once

#include "kernels/isa.h"
#include "linalg/supernodal.h"

/* A solve takes up to this many right-hand sides at once. */
enum { MAX_RHS_BLOCK = 16 };

/* The factors of a solve: sign A = P' forward backward', where P interchanges rows within each supernode. For a
 * transposed solve, sign A' = forward backward' P. */
typedef struct {
    const double *forward, *backward;
    const int32_t *pivots; /* LAPACK's, by column and relative to its supernode; NULL if P is the identity */
    bool transposed;
    double sign;
} Triangles;

typedef struct {
    /* `difference` holds the diagonal of A, and A - A' below it. Stores the square roots of the diagonal's magnitudes.
     * `scratch` holds a panel's height. */
    bool (*is_symmetric)(const Analysis *analysis, const double *difference, double *diagonal_roots, double *scratch);

    /* Factors one panel by Cholesky and updates the later ones. Returns false if a pivot is not valid. */
    bool (*eliminate)(const Analysis *analysis, const Supernode *panel, const double *diagonal_roots, double *factor,
                      double *scratch);

    /* Subtracts the lower triangle of a column-major matrix on a panel's rows from the later panels. */
    void (*subtract_update)(const Analysis *analysis, const Supernode *panel, const double *update, double *factor,
                            int32_t *indices);

    /* The right-hand side and the solution are size x rhs_count, and may be the same array. */
    void (*solve)(const Analysis *analysis, const Triangles *triangles, int64_t rhs_count, const double *rhs,
                  double *solution, double *scratch);

    /* For each entry, the dot product of its row of `left` and its column's row of `right`. */
    void (*multiply_rows)(const Entries *entries, int64_t width, const double *left, const double *right, double *out);
} PanelLoops;

ISA_DECLARE(const PanelLoops, panel_loops);
