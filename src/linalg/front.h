/* The dense algebra of one front, for frontal.isa.c. Each function is specialized twice: if `tiled` is true, an entry
 * is a vector with one lane per tile of a group; otherwise it is a scalar, and vectors run down the columns.
 *
 * With the pivot block A11 = L D L', the factor stores 1/D, W = A21 L'^-1 and L'^-1. The last results from eliminating
 * an identity block below the panel, and replaces the sequential triangular solves by products. A fixed unknown has 1/D
 * = 0, the limit of an infinite penalty, which removes it from the other equations exactly. */
#pragma once

#include "linalg/dissection.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = VECTOR_BYTES / sizeof(double), ROW_BLOCK = VECTOR_BYTES == 64 ? 4 : 2 };

typedef double Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(double))));
typedef int64_t Mask __attribute__((vector_size(VECTOR_BYTES)));

/* The running sum and minimum of the pivots. */
typedef struct {
    Vector total, minimum;
} PivotStats;

INLINE Vector *as_vector(const double *address) {
    return (Vector *)address;
}

INLINE Vector splat(double value) {
    return value - (Vector){0};
}

INLINE Vector select_lanes(Mask mask, Vector if_true, Vector if_false) {
    return (Vector)((mask & (Mask)if_true) | (~mask & (Mask)if_false));
}

INLINE double sum_lanes(Vector vector) {
    double half[LANES];
    memcpy(half, &vector, sizeof vector);
    for (int count = LANES / 2; count > 0; count /= 2)
        for (int i = 0; i < count; i++)
            half[i] += half[i + count];
    return half[0];
}

/* The number of doubles, and of vectors, that hold `entries` entries. */
INLINE int64_t count_doubles(bool tiled, int64_t entries) {
    return tiled ? entries * LANES : entries;
}

INLINE int64_t count_vectors(bool tiled, int64_t entries) {
    return tiled ? entries : (entries + LANES - 1) / LANES;
}

/* The offset of the vector that contains `entry`. */
INLINE int64_t vector_start(bool tiled, int64_t entry) {
    return tiled ? entry * LANES : entry & -(int64_t)LANES;
}

INLINE Vector load_entry(bool tiled, const double *array, int64_t entry) {
    return tiled ? *as_vector(array + entry * LANES) : splat(array[entry]);
}

INLINE void store_entry(bool tiled, double *array, int64_t entry, Vector value) {
    if (tiled)
        *as_vector(array + entry * LANES) = value;
    else
        array[entry] = value[0];
}

/* out = (accumulate ? out : 0) - matrix weights, where `matrix` has `depth` columns and `weights` is row-major. */
typedef struct {
    double *out;
    const double *matrix, *weights;
    int64_t out_stride, stride, depth;
    bool accumulate;
} Product;

INLINE void subtract_block(bool tiled, Product product, int columns, int64_t start, int height) {
    Vector sum[COLUMN_BLOCK][ROW_BLOCK];
    double *out = product.out + start;
    for (int c = 0; c < columns; c++)
        for (int v = 0; v < height; v++)
            sum[c][v] = product.accumulate ? as_vector(out + c * product.out_stride)[v] : splat(0);
    for (int64_t k = 0; k < product.depth; k++) {
        const Vector *column = as_vector(product.matrix + k * product.stride + start);
        for (int c = 0; c < columns; c++) {
            Vector weight = load_entry(tiled, product.weights, k * columns + c);
            for (int v = 0; v < height; v++)
                sum[c][v] -= column[v] * weight;
        }
    }
    for (int c = 0; c < columns; c++)
        for (int v = 0; v < height; v++)
            as_vector(out + c * product.out_stride)[v] = sum[c][v];
}

/* Applies the product to entries first..end of each column, rounded outward to whole vectors. */
INLINE void subtract_product(bool tiled, Product product, int columns, int64_t first, int64_t end) {
    int64_t start = vector_start(tiled, first), stop = count_vectors(tiled, end) * LANES;
    for (; start + (int64_t)ROW_BLOCK * LANES <= stop; start += (int64_t)ROW_BLOCK * LANES)
        subtract_block(tiled, product, columns, start, ROW_BLOCK);
    int64_t remaining = (stop - start) / LANES;
    if (ROW_BLOCK > 3 && remaining == 3)
        subtract_block(tiled, product, columns, start, ROW_BLOCK - 1);
    else if (ROW_BLOCK > 2 && remaining == 2)
        subtract_block(tiled, product, columns, start, 2);
    else if (remaining == 1)
        subtract_block(tiled, product, columns, start, 1);
}

/* The state of one front's elimination. `inverse` is the front's part of the factor, which starts with 1/D. */
typedef struct {
    const Front *front;
    double *panel, *weights, *inverse;
} Elimination;

/* Returns the product that eliminates pivots first..end from `columns` columns, starting at column `row`. */
INLINE Product prepare_elimination_product(bool tiled, Elimination work, int64_t first, int64_t end, int64_t row,
                                           int columns) {
    int64_t stride = count_doubles(tiled, panel_rows(work.front));
    for (int64_t k = first; k < end; k++) {
        Vector inverse = load_entry(tiled, work.inverse, k);
        for (int c = 0; c < columns; c++)
            store_entry(tiled, work.weights, (k - first) * columns + c,
                        load_entry(tiled, work.panel + k * stride, row + c) * inverse);
    }
    return (Product){
        work.panel + row * stride, work.panel + first * stride, work.weights, stride, stride, end - first, true};
}

INLINE void clear_panel(bool tiled, Elimination work) {
    const Front *front = work.front;
    int64_t rows = panel_rows(front);
    memset(work.panel, 0, (size_t)count_doubles(tiled, front->pivot_count * rows + COLUMN_BLOCK) * sizeof(double));
    for (int64_t j = 0; j < front->pivot_count; j++)
        store_entry(tiled, work.panel, j * rows + front->pivot_rows + front->boundary_rows + j, splat(1));
}

INLINE Vector invert_pivot(Vector pivot, Vector free_dof_mask, PivotStats *pivots) {
    Mask is_free = free_dof_mask != 0;
    pivots->total += select_lanes(is_free, pivot, splat(0));
    pivots->minimum = select_lanes(is_free & (pivot < pivots->minimum), pivot, pivots->minimum);
    return select_lanes(is_free, 1 / pivot, splat(0));
}

/* Left-looking elimination of the assembled panel, which is then copied to the factor. */
INLINE void eliminate_panel(bool tiled, Elimination work, const double *free_dof_mask, PivotStats *pivots) {
    const Front *front = work.front;
    int64_t rows = panel_rows(front), stored_rows = front->boundary_rows + front->pivot_rows;
    double *stored = work.inverse + count_doubles(tiled, front->pivot_rows);
    for (int64_t j = front->pivot_count; j < front->pivot_rows; j++)
        store_entry(tiled, work.inverse, j, splat(0));
    for (int64_t j = 0, done = 0; j < front->pivot_count; j++) {
        if (j > 0 && j % COLUMN_BLOCK == 0 && j + COLUMN_BLOCK <= front->pivot_count) {
            subtract_product(tiled, prepare_elimination_product(tiled, work, 0, j, j, COLUMN_BLOCK), COLUMN_BLOCK, j,
                             stored_rows + j);
            done = j;
        } else if (j % COLUMN_BLOCK == 0) {
            done = 0;
        }
        if (j > done)
            subtract_product(tiled, prepare_elimination_product(tiled, work, done, j, j, 1), 1, j, stored_rows + j);
        Vector pivot = load_entry(tiled, work.panel, j * rows + j);
        store_entry(tiled, work.inverse, j,
                    invert_pivot(pivot, load_entry(tiled, free_dof_mask, front->unknown[j]), pivots));
        memcpy(stored + count_doubles(tiled, j * stored_rows),
               work.panel + count_doubles(tiled, j * rows + front->pivot_rows),
               (size_t)count_doubles(tiled, stored_rows) * sizeof(double));
    }
}

/* Writes the lower triangle of -W D^-1 W'. */
INLINE void write_update(bool tiled, Elimination work, double *update) {
    const Front *front = work.front;
    int64_t stride = count_doubles(tiled, front->boundary_rows);
    for (int64_t j = 0; j < front->boundary_count; j += COLUMN_BLOCK) {
        Product product =
            prepare_elimination_product(tiled, work, 0, front->pivot_count, front->pivot_rows + j, COLUMN_BLOCK);
        product.matrix += count_doubles(tiled, front->pivot_rows);
        product.out = update + j * stride;
        product.out_stride = stride;
        product.accumulate = false;
        subtract_product(tiled, product, COLUMN_BLOCK, j, front->boundary_count);
    }
}

INLINE Vector compute_dot(bool tiled, const double *a, const double *b, int64_t entries) {
    Vector sum = splat(0);
    for (int64_t v = 0; v < count_vectors(tiled, entries); v++)
        sum += as_vector(a)[v] * as_vector(b)[v];
    return tiled ? sum : splat(sum_lanes(sum));
}

INLINE void gather_unknowns(bool tiled, const double *x, const int32_t *unknown, int count, double *out) {
    if (!tiled && count > 0)
        *as_vector(out + vector_start(tiled, count - 1)) = splat(0);
    for (int i = 0; i < count; i++)
        store_entry(tiled, out, i, load_entry(tiled, x, unknown[i]));
}

/* x1 = D^-1 L^-1 x1, then x2 -= W x1. `scratch` holds two entries per row of the front. */
INLINE void substitute_forward(bool tiled, const Front *front, const double *factor, double *x, double *scratch) {
    const double *inverse = factor + count_doubles(tiled, front->factor),
                 *matrix = inverse + count_doubles(tiled, front->pivot_rows);
    int64_t stride = count_doubles(tiled, front->boundary_rows + front->pivot_rows);
    double *values = scratch, *weights = scratch + stride;
    gather_unknowns(tiled, x, front->unknown, front->pivot_count, values);
    for (int64_t j = 0; j < front->pivot_count; j++) {
        const double *column = matrix + j * stride + count_doubles(tiled, front->boundary_rows);
        Vector value = compute_dot(tiled, column, values, j + 1) * load_entry(tiled, inverse, j);
        store_entry(tiled, weights, j, value);
        store_entry(tiled, x, front->unknown[j], value);
    }
    subtract_product(tiled, (Product){values, matrix, weights, 0, stride, front->pivot_count, false}, 1, 0,
                     front->boundary_count);
    const int32_t *boundary = front->unknown + front->pivot_count;
    for (int i = 0; i < front->boundary_count; i++)
        store_entry(tiled, x, boundary[i], load_entry(tiled, x, boundary[i]) + load_entry(tiled, values, i));
}

/* x1 = L'^-1 (x1 - D^-1 W' x2) */
INLINE void substitute_backward(bool tiled, const Front *front, const double *factor, double *x, double *scratch) {
    const double *inverse = factor + count_doubles(tiled, front->factor),
                 *matrix = inverse + count_doubles(tiled, front->pivot_rows);
    int64_t stride = count_doubles(tiled, front->boundary_rows + front->pivot_rows);
    double *values = scratch, *weights = scratch + stride;
    gather_unknowns(tiled, x, front->unknown + front->pivot_count, front->boundary_count, values);
    for (int64_t j = 0; j < front->pivot_count; j++) {
        Vector correction =
            compute_dot(tiled, matrix + j * stride, values, front->boundary_count) * load_entry(tiled, inverse, j);
        store_entry(tiled, weights, j, correction - load_entry(tiled, x, front->unknown[j]));
    }
    matrix += count_doubles(tiled, front->boundary_rows);
    subtract_product(tiled, (Product){values, matrix, weights, 0, stride, front->pivot_count, false}, 1, 0,
                     front->pivot_count);
    for (int j = 0; j < front->pivot_count; j++)
        store_entry(tiled, x, front->unknown[j], load_entry(tiled, values, j));
}
