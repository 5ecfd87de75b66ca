/* Sparse matrices of small dense blocks, in compressed rows. Blocks are row-major, and a row's are in any order. */
#pragma once

#include "kernels/isa.h"
#include "linalg/band.h"

#include <string.h>

enum { MAX_BLOCK_SIDE = 6 };

typedef struct {
    int32_t row_count, column_count; /* in blocks */
    int height, width;               /* of a block */
    int32_t *start, *column;         /* row i has the blocks from start[i] to start[i + 1] - 1 */
    double *values;

    /* For assembly, which proceeds row by row. `position` is the index of each column's last block. */
    int32_t block_count, capacity, *position;
} BlockMatrix;

/* A function that allocates returns false on failure, and its result must be freed in either case. */
bool block_matrix_create(BlockMatrix *matrix, int32_t row_count, int32_t column_count, int height, int width);
void block_matrix_free(BlockMatrix *matrix);

/* Makes room for `block_count` more blocks. */
bool block_matrix_reserve(BlockMatrix *matrix, int64_t block_count);

/* Returns a block of the row under assembly, which starts as zero. `area` is height x width, as a constant. */
INLINE double *block_matrix_insert(BlockMatrix *matrix, int32_t row, int32_t column, int64_t area) {
    if (matrix->position[column] < matrix->start[row]) {
        matrix->column[matrix->position[column] = matrix->block_count++] = column;
        memset(matrix->values + matrix->position[column] * area, 0, (size_t)area * sizeof(double));
    }
    return matrix->values + matrix->position[column] * area;
}

/* Assembles a square matrix whose unknowns are numbered by component, then by node. A block is one pair of nodes. The
 * indices must be in range. */
bool block_matrix_assemble(BlockMatrix *matrix, const Entries *entries, int32_t node_count, int component_count);

bool block_matrix_transpose(BlockMatrix *result, const BlockMatrix *matrix);

/* out += scale a b, for a of height x depth and b of depth x width. */
INLINE void add_block_product(int height, int depth, int width, double scale, const double *restrict a,
                              const double *restrict b, double *restrict out) {
    for (int i = 0; i < height; i++)
        for (int k = 0; k < depth; k++)
            for (int j = 0; j < width; j++)
                out[i * width + j] += scale * a[i * depth + k] * b[k * width + j];
}

/* Calls an inline function with the sides of a fine and a coarse block, as constants for conduction and elasticity. */
#define WITH_BLOCK_SIDES(fine, coarse, function, ...)                                                                  \
    ((fine) == 1 && (coarse) == 1   ? function(1, 1, __VA_ARGS__)                                                      \
     : (fine) == 3 && (coarse) == 6 ? function(3, 6, __VA_ARGS__)                                                      \
     : (fine) == 6 && (coarse) == 6 ? function(6, 6, __VA_ARGS__)                                                      \
                                    : function(fine, coarse, __VA_ARGS__))
