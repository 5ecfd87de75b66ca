/* Finite elements on a regular grid of four-node cells, with the matrix
 *
 *     A(k) = sum over cells c and terms t of k[t, c] K_t.
 *
 * Each K_t is a symmetric element matrix that all cells have in common. Its unknowns are numbered 4 component + corner,
 * with the corners top left, top right, bottom left, bottom right. A field is components x rows x columns of nodes, row
 * 0 at the top, and k is terms x (rows - 1) x (columns - 1).
 *
 * A 3-D grid is a stack of such layers of nodes, and its fields have an axis of layers before the rows. A cell has four
 * corners in each of two layers, and its unknowns are numbered 8 component + 4 layer + corner. */
#pragma once

#include "core/base.h"
#include "kernels/isa.h"

enum { CORNERS = 4, MAX_COMPONENTS = 4, MAX_UNKNOWNS = 1 << 22 };
enum { SOLID_CORNERS = 8, NEIGHBORS = 27 }; /* of a cell and of a node, itself included, in 3-D */
enum { EDGE_TOP = 1, EDGE_BOTTOM = 2, EDGE_LEFT = 4, EDGE_RIGHT = 8, EDGE_ALL = 15 };

typedef struct {
    int rows, columns, component_count;
    int fixed_edges; /* bit mask of the edges on which all components are zero; the solver omits them */
} Grid;

typedef struct {
    Grid grid;
    int term_count;
    const double *matrices; /* terms x unknowns of a cell x unknowns of a cell */
    int layers;             /* 1 in 2-D */
} BilinearForm;

static inline int grid_nodes(const Grid *grid) {
    return grid->rows * grid->columns;
}

static inline int grid_cells(const Grid *grid) {
    return (grid->rows - 1) * (grid->columns - 1);
}

static inline int grid_unknowns(const Grid *grid) {
    return grid->component_count * grid_nodes(grid);
}

/* The layers of nodes that a cell has. */
static inline int form_cell_layers(const BilinearForm *form) {
    return form->layers > 1 ? 2 : 1;
}

static inline int64_t form_unknowns(const BilinearForm *form) {
    return (int64_t)form->layers * grid_unknowns(&form->grid);
}
