/* Matrix-free products with a grid's matrix, cell by cell, and the assembly of a 3-D one. The products' inner loops run
 * along a row of cells. */
#include "physics/elements.h"

#include <string.h>

/* The block of one term's element matrix that couples two planes of corners. Each is one component in one layer. */
typedef struct {
    double at[CORNERS][CORNERS];
} Block;

static Block get_block(const BilinearForm *form, int term, int to, int from) {
    int64_t size = (int64_t)CORNERS * form_cell_layers(form) * form->grid.component_count;
    const double *first = form->matrices + (term * size + (int64_t)CORNERS * to) * size + (int64_t)CORNERS * from;
    Block block;
    for (int corner = 0; corner < CORNERS; corner++)
        memcpy(block.at[corner], first + corner * size, sizeof block.at[corner]);
    return block;
}

/* A weighted sum over the corners of the cell whose top left node is u[0]. */
static inline double sum_corners(const double weight[CORNERS], const double *u, int64_t columns) {
    return weight[0] * u[0] + weight[1] * u[1] + weight[2] * u[columns] + weight[3] * u[columns + 1];
}

static void apply_block(const Grid *grid, Block block, const double *k, const double *u, double *restrict out) {
    int64_t columns = grid->columns;
    for (int row = 1; row < grid->rows; row++, k += columns - 1, u += columns, out += columns)
        for (int corner = 0; corner < CORNERS; corner++) {
            double *target = out + corner / 2 * columns + corner % 2;
            for (int64_t c = 0; c < columns - 1; c++)
                target[c] += k[c] * sum_corners(block.at[corner], u + c, columns);
        }
}

static void add_block_sensitivity(const Grid *grid, Block block, const double *u, const double *v,
                                  double *restrict out) {
    int64_t columns = grid->columns;
    for (int row = 1; row < grid->rows; row++, out += columns - 1, u += columns, v += columns)
        for (int64_t c = 0; c < columns - 1; c++) {
            double product[CORNERS];
            for (int corner = 0; corner < CORNERS; corner++)
                product[corner] = sum_corners(block.at[corner], u + c, columns);
            out[c] += sum_corners(product, v + c, columns);
        }
}

/* The offset in a field of a plane of corners, for the cells that start at `layer`. */
static int64_t locate_plane(const BilinearForm *form, int layer, int plane) {
    int cell_layers = form_cell_layers(form);
    return ((int64_t)(plane / cell_layers) * form->layers + layer + plane % cell_layers) * grid_nodes(&form->grid);
}

static void apply_matrix(const BilinearForm *form, const double *k, const double *u, double *out) {
    const Grid *grid = &form->grid;
    int plane_count = form_cell_layers(form) * grid->component_count;
    for (int term = 0; term < form->term_count; term++)
        for (int layer = 0; layer < max64(form->layers - 1, 1); layer++, k += grid_cells(grid))
            for (int to = 0; to < plane_count; to++)
                for (int from = 0; from < plane_count; from++)
                    apply_block(grid, get_block(form, term, to, from), k, u + locate_plane(form, layer, from),
                                out + locate_plane(form, layer, to));
}

static void add_sensitivity(const BilinearForm *form, const double *u, const double *v, double *out) {
    const Grid *grid = &form->grid;
    int plane_count = form_cell_layers(form) * grid->component_count;
    for (int term = 0; term < form->term_count; term++)
        for (int layer = 0; layer < max64(form->layers - 1, 1); layer++, out += grid_cells(grid))
            for (int to = 0; to < plane_count; to++)
                for (int from = 0; from < plane_count; from++)
                    add_block_sensitivity(grid, get_block(form, term, to, from), u + locate_plane(form, layer, from),
                                          v + locate_plane(form, layer, to), out);
}

/* The index of a cell's corner in a 3x3x3 neighborhood that starts at the cell. */
INLINE int locate_corner(int corner) {
    return corner / 4 * 9 + corner / 2 % 2 * 3 + corner % 2;
}

/* Sums one node's blocks over its cells. */
INLINE void sum_stencil(int side, const BilinearForm *form, const double *k, int layer, int row, int column,
                        double *restrict stencil) {
    int64_t size = SOLID_CORNERS * side, cell_count = (int64_t)(form->layers - 1) * grid_cells(&form->grid);
    memset(stencil, 0, (size_t)(NEIGHBORS * side * side) * sizeof *stencil);
#pragma GCC unroll 8
    for (int corner = 0; corner < SOLID_CORNERS; corner++) {
        unsigned i = layer - corner / 4, j = row - corner / 2 % 2, l = column - corner % 2;
        if (i >= form->layers - 1U || j >= form->grid.rows - 1U || l >= form->grid.columns - 1U)
            continue;
        double *blocks = stencil + locate_corner(SOLID_CORNERS - 1 - corner) * side * side;
        for (int term = 0; term < form->term_count; term++) {
            double weight = k[term * cell_count + (i * (form->grid.rows - 1) + j) * (form->grid.columns - 1) + l];
            const double *matrix = form->matrices + (term * size + corner) * size;
            for (int entry = 0; weight != 0 && entry < side * side; entry++)
                for (int other = 0; other < SOLID_CORNERS; other++)
                    blocks[locate_corner(other) * side * side + entry] +=
                        weight * matrix[(entry / side * size + entry % side) * SOLID_CORNERS + other];
        }
    }
}

INLINE void assemble_rows(int side, const BilinearForm *form, const double *k, const double *mask,
                          BlockMatrix *matrix) {
    int rows = form->grid.rows, columns = form->grid.columns;
    int64_t node_count = matrix->row_count, count = 0;
    for (int32_t node = 0; node < node_count; matrix->start[++node] = (int32_t)count) {
        int layer = node / columns / rows, row = node / columns % rows, column = node % columns;
        double stencil[NEIGHBORS * MAX_COMPONENTS * MAX_COMPONENTS];
        sum_stencil(side, form, k, layer, row, column, stencil);
        for (int i = -(layer > 0); i <= (layer < form->layers - 1); i++)
            for (int j = -(row > 0); j <= (row < rows - 1); j++)
                for (int l = -(column > 0); l <= (column < columns - 1); l++, count++) {
                    int32_t other = matrix->column[count] = node + (i * rows + j) * columns + l;
                    const double *block = stencil + (9 * i + 3 * j + l + NEIGHBORS / 2) * side * side;
                    for (int entry = 0; entry < side * side; entry++)
                        matrix->values[count * side * side + entry] = block[entry] *
                                                                      mask[entry / side * node_count + node] *
                                                                      mask[entry % side * node_count + other];
                }
    }
    matrix->block_count = (int32_t)count;
}

static bool assemble_matrix(const BilinearForm *form, const double *k, const double *mask, BlockMatrix *matrix) {
    int32_t node_count = form->layers * grid_nodes(&form->grid), side = form->grid.component_count;
    if (!block_matrix_create(matrix, node_count, node_count, side, side) ||
        !block_matrix_reserve(matrix, (int64_t)NEIGHBORS * node_count))
        return false;
    if (side == 1)
        assemble_rows(1, form, k, mask, matrix);
    else if (side == 3)
        assemble_rows(3, form, k, mask, matrix);
    else
        assemble_rows(side, form, k, mask, matrix);
    return true;
}

static void average_corners(const Grid *grid, const double *nodes, double *restrict cells) {
    static const double quarters[CORNERS] = {0.25, 0.25, 0.25, 0.25};
    int64_t columns = grid->columns;
    for (int row = 1; row < grid->rows; row++, nodes += columns, cells += columns - 1)
        for (int64_t c = 0; c < columns - 1; c++)
            cells[c] = sum_corners(quarters, nodes + c, columns);
}

static void average_corners_adjoint(const Grid *grid, const double *cells, double *restrict nodes) {
    int64_t last = grid->columns - 1;
    for (int64_t row = 0; row < grid->rows; row++, nodes += grid->columns) {
        /* A boundary row has cells on one side only, which are counted twice at half the weight. */
        const double *above = cells + max64(row - 1, 0) * last, *below = cells + min64(row, grid->rows - 2) * last;
        double weight = above == below ? 0.125 : 0.25;
        nodes[0] = weight * (above[0] + below[0]);
        for (int64_t c = 1; c < last; c++)
            nodes[c] = weight * (above[c - 1] + below[c - 1] + above[c] + below[c]);
        nodes[last] = weight * (above[last - 1] + below[last - 1]);
    }
}

static bool all_in_range(int64_t count, const double *values, double low, double high) {
    int64_t inside = 0;
    for (int64_t i = 0; i < count; i++)
        inside += (values[i] >= low) & (values[i] <= high);
    return inside == count;
}

const ElementLoops ISA_NAME(element_loops) = {apply_matrix,    add_sensitivity,         assemble_matrix,
                                              average_corners, average_corners_adjoint, all_in_range};
