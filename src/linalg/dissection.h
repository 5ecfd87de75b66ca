/* The elimination order of a grid's unknowns: nested dissection (George, 1973), for the multifrontal method.
 *
 * Recursive bisection of the grid gives a tree of rectangles. A rectangle's front assembles the update matrices of its
 * halves, eliminates the unknowns on the separator between them (its pivots), and produces an update matrix on its
 * boundary.
 *
 * The fronts near the leaves are too small to vectorize. The grid is therefore divided into equal tiles, which share
 * one tree, and a group of tiles is eliminated at once, one per vector lane, so that each entry of a tile's front is a
 * vector. The separators between the tiles have a second tree, whose entries are scalars. */
#pragma once

#include "linalg/grid.h"

/* The columns of the separator tree and the tile count are padded to MAX_LANES, so a factor has the same size on every
 * instruction set. Update matrices are written COLUMN_BLOCK columns at a time. */
enum { MAX_LANES = 8, COLUMN_BLOCK = 4 };

typedef struct {
    int32_t from, to;
} IndexMap;

/* A matrix that a front assembles: that of a cell or a tile, or the update matrix of an earlier front. */
typedef struct {
    int element;    /* the index of the cell or tile, or -1 for a front */
    int64_t source; /* its offset on the stack */
    int stride;
    int link_count, pivot_link_count; /* its row count, and how many of those rows are pivots of the front */
    IndexMap *link;                   /* from its rows to the front's, in the front's order */
} Child;

/* Matrices are column-major, and offsets count entries. A front is eliminated in a panel with one column per pivot and
 * three blocks of rows: the pivots, the boundary, and an identity block for the pivots. */
typedef struct {
    int pivot_count, boundary_count;
    int pivot_rows, boundary_rows; /* the same, padded */
    int32_t *unknown;              /* the pivots, then the boundary */
    int64_t factor, update;        /* its offsets in the factor and on the stack */
    int child_count;
    Child *child;
    int index_map_count, panel_index_map_count; /* tiles only: one per child entry, those of the panel first */
    IndexMap *index_map;
} Front;

typedef struct {
    int front_count;
    Front *front;                 /* in postorder */
    int64_t factor, stack, panel; /* sizes, in entries */
    int rows;                     /* the maximum over the fronts */
} Tree;

typedef struct {
    Grid grid, tile;
    int lane_count, group_count;
    Tree tile_tree, separator_tree;
    int64_t factor_size; /* doubles: the separator tree's part, then each group's */

    /* The grid index of each unknown or cell, by group, index in the tile, and lane. An unknown outside the grid or on
     * a fixed edge has the index grid_unknowns(), and a cell outside the grid has -1. */
    int32_t *tile_unknown, *tile_cell;
    int fixed_count;
    int32_t *fixed_unknown; /* the unknowns on fixed edges */

    struct Allocation *allocations;
} Dissection;

static inline int64_t panel_rows(const Front *front) {
    return 2 * (int64_t)front->pivot_rows + front->boundary_rows;
}

static inline int count_triangle_entries(int side) {
    return side * (side + 1) / 2;
}

typedef struct {
    int lane_count;

    /* Factors A(k) restricted to the unknowns where `free_dof_mask` is nonzero. Returns false unless it is positive
     * definite to working precision. */
    bool (*factor)(const Dissection *plan, const BilinearForm *form, const double *k, const double *free_dof_mask,
                   double *factor, double *scratch);

    /* Solves A u = load for each load on the free unknowns, with u = 0 on the fixed ones. */
    void (*solve)(const Dissection *plan, const double *factor, const double *loads, int64_t load_count, double *u,
                  double *scratch);

    /* The number of doubles of scratch memory that `factor` or `solve` needs. */
    int64_t (*scratch_size)(const Dissection *plan, int terms, int64_t load_count);
} FrontalLoops;

ISA_DECLARE(const FrontalLoops, frontal_loops);

/* Returns a plan from a per-thread cache, valid until the thread's next call, or NULL if allocation fails. */
const Dissection *dissection_get_plan(const Grid *grid, int lanes);
