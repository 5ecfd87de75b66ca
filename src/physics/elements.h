/* Products with, and the assembly of, the finite-element matrix A(k) of linalg/grid.h. */
#pragma once

#include "linalg/block_matrix.h"
#include "linalg/grid.h"

typedef struct {
    /* Adds A(k) u to the field `out`. */
    void (*apply)(const BilinearForm *form, const double *k, const double *u, double *out);

    /* Adds the gradient of v' A(k) u with respect to k. */
    void (*sensitivity)(const BilinearForm *form, const double *u, const double *v, double *out);

    /* Assembles A(k) of a 3-D grid, with zero rows and columns where the mask is zero. */
    bool (*assemble)(const BilinearForm *form, const double *k, const double *free_dof_mask, BlockMatrix *matrix);

    /* Each cell's mean of its corners, for one component; and the transpose of that map. */
    void (*average)(const Grid *grid, const double *nodes, double *cells);
    void (*average_adjoint)(const Grid *grid, const double *cells, double *nodes);

    /* Returns whether low <= value <= high for all values. */
    bool (*all_in_range)(int64_t count, const double *values, double low, double high);
} ElementLoops;

ISA_DECLARE(const ElementLoops, element_loops);
