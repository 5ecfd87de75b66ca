/* Substitution for a block of loads at once, for frontal.isa.c. The vector lanes run across the loads, and each entry
 * of the factor is read once for the block. An unknown's values are `width` adjacent vectors. */
#pragma once

#include "linalg/front.h"

enum { MAX_BLOCK_WIDTH = 3 };

/* A front of the separator tree, or of one tile. Tiles are interleaved, so their entries are LANES apart. */
typedef struct {
    const Front *front;
    const double *inverse;
    const int32_t *grid_unknown; /* by the index in the tile; NULL in the separator tree */
} FrontView;

typedef struct {
    Vector part[MAX_BLOCK_WIDTH];
} Block;

INLINE Vector *get_block(bool tiled, int width, FrontView view, Vector *field, int row) {
    int64_t unknown = view.front->unknown[row];
    return field + width * (tiled ? view.grid_unknown[unknown * LANES] : unknown);
}

INLINE Block combine_blocks(int width, const double *weights, int64_t step, const Vector *blocks, int64_t count) {
    Block sum = {{{0}}};
    for (int64_t k = 0; k < count; k++)
        for (int v = 0; v < width; v++)
            sum.part[v] += weights[k * step] * blocks[k * width + v];
    return sum;
}

INLINE void gather_blocks(bool tiled, int width, FrontView view, Vector *field, int first, int count, Vector *out) {
    for (int i = 0; i < count; i++)
        for (int v = 0; v < width; v++)
            out[i * width + v] = get_block(tiled, width, view, field, first + i)[v];
}

/* As substitute_forward. `scratch` holds a block for each pivot. */
INLINE void substitute_block_forward(bool tiled, int width, FrontView view, Vector *field, Vector *scratch) {
    const Front *front = view.front;
    int64_t step = count_doubles(tiled, 1), stride = step * (front->boundary_rows + front->pivot_rows);
    const double *matrix = view.inverse + step * front->pivot_rows;
    gather_blocks(tiled, width, view, field, 0, front->pivot_count, scratch);
    for (int j = front->pivot_count - 1; j >= 0; j--) {
        Block sum = combine_blocks(width, matrix + j * stride + step * front->boundary_rows, step, scratch, j + 1);
        Vector *out = get_block(tiled, width, view, field, j);
        for (int v = 0; v < width; v++)
            out[v] = scratch[j * width + v] = sum.part[v] * view.inverse[j * step];
    }
    for (int i = 0; i < front->boundary_count; i++) {
        Block sum = combine_blocks(width, matrix + i * step, stride, scratch, front->pivot_count);
        Vector *out = get_block(tiled, width, view, field, front->pivot_count + i);
        for (int v = 0; v < width; v++)
            out[v] -= sum.part[v];
    }
}

/* As substitute_backward. `scratch` holds a block for each row of the front. */
INLINE void substitute_block_backward(bool tiled, int width, FrontView view, Vector *field, Vector *scratch) {
    const Front *front = view.front;
    int64_t step = count_doubles(tiled, 1), stride = step * (front->boundary_rows + front->pivot_rows);
    const double *matrix = view.inverse + step * front->pivot_rows;
    Vector *boundary = scratch + (int64_t)front->pivot_count * width;
    gather_blocks(tiled, width, view, field, front->pivot_count, front->boundary_count, boundary);
    for (int j = 0; j < front->pivot_count; j++) {
        Block sum = combine_blocks(width, matrix + j * stride, step, boundary, front->boundary_count);
        const Vector *value = get_block(tiled, width, view, field, j);
        for (int v = 0; v < width; v++)
            scratch[j * width + v] = value[v] - sum.part[v] * view.inverse[j * step];
    }
    for (int64_t j = 0; j < front->pivot_count; j++) {
        const double *row = matrix + j * stride + step * (front->boundary_rows + j);
        Block sum = combine_blocks(width, row, stride, scratch + j * width, front->pivot_count - j);
        Vector *out = get_block(tiled, width, view, field, (int)j);
        for (int v = 0; v < width; v++)
            out[v] = sum.part[v];
    }
}
