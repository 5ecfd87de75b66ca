/* Conjugate gradients for a symmetric definite matrix, preconditioned by smoothed-aggregation multigrid (Vanek, Mandel
 * and Brezina, 1996) with symmetric block Gauss-Seidel smoothing.
 *
 * The aggregates follow the matrix's strong connections, so they respect jumps of the coefficients and anisotropy. Each
 * is a node of the next level, with one unknown for each mode: a vector of low energy, such as a rigid-body motion.
 * Every level is scaled to S A S', whose diagonal blocks are the identity, and stores only the blocks below them. An
 * unknown with a zero row is inactive: its row of S is zero, and so is its solution. */
#pragma once

#include "linalg/block_matrix.h"

enum { MAX_LEVELS = 24, MAX_CG_ITERATIONS = 3000 };

typedef enum {
    MULTIGRID_OK,
    MULTIGRID_OUT_OF_MEMORY,
    MULTIGRID_NOT_DEFINITE,
    MULTIGRID_NOT_CONVERGED,
} MultigridStatus;

/* The values are mode_count x component_count x node_count. The first modes are a constant in each component. */
typedef struct {
    int mode_count, component_count;
    int32_t node_count;
    const double *values;
} Modes;

/* Scripts hold a hierarchy as a tensor, so it is one array: this header, then each level's arrays. */
typedef struct {
    int32_t level_count, sign, component_count, mode_count;
    struct {
        int32_t node_count, lower_count, prolongator_count; /* the last two in blocks */
    } level[MAX_LEVELS];
} HierarchyHeader;

typedef struct {
    double *scale;                  /* the blocks of S, which are lower triangular */
    BlockMatrix lower, prolongator; /* the prolongator maps this level to the previous one */
} Level;

/* Returns the size of a hierarchy for a matrix of `entry_count` entries, in doubles. Coarsening stops if it is full. */
int64_t multigrid_get_capacity(const Modes *modes, int64_t entry_count);

/* Finds the arrays of the levels. Returns false if they exceed `capacity` doubles. */
bool multigrid_get_levels(const HierarchyHeader *header, int64_t capacity, Level levels[MAX_LEVELS]);

/* Groups the nodes of a scaled matrix, and returns the number of aggregates, or -1 if allocation fails. `weights` holds
 * each node's unscaled size, the square root of its diagonal. Stores each node's aggregate, or -1, and for each block
 * the aggregate that the prolongator's smoothing adds it to, or -1. */
int32_t multigrid_aggregate(const BlockMatrix *matrix, int component_count, const double *weights, int32_t *aggregates,
                            int32_t *targets);

/* Solves for each of `count` right-hand sides, which are numbered by component and then by node. The elements of one
 * are `stride` apart, and the first elements of two `offset` apart. The hierarchy is validated. */
MultigridStatus multigrid_solve(const double *hierarchy, int64_t capacity, int64_t size, int64_t count, int64_t offset,
                                int64_t stride, const double *rhs, double *solution);

typedef struct {
    /* Builds the hierarchy, and frees the matrix, which must have `inactive_count` zero rows. */
    MultigridStatus (*build)(BlockMatrix *matrix, const Modes *modes, int64_t inactive_count, double *hierarchy,
                             int64_t capacity);
} SetupLoops;

ISA_DECLARE(const SetupLoops, setup_loops);

/* The kernels of a solve, on vectors that are numbered by node and then by component. */
typedef struct {
    /* out = (I + L + L') x, for the blocks L below the diagonal. */
    void (*multiply)(const BlockMatrix *lower, const double *x, double *out);

    /* Replaces x by S x, or by S' x. */
    void (*scale)(const Level *level, bool transposed, double *x);

    /* Approximates the solution of a level's scaled system. `scratch` holds four vectors of each level from it on. */
    void (*run_cycle)(const Level *level, int coarser_count, const double *rhs, double *x, double *scratch);
} CycleLoops;

ISA_DECLARE(const CycleLoops, cycle_loops);
