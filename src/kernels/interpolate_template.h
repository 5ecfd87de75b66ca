/* The loops of interpolate.h. The including file defines the type `real` and the name LOOPS.
 *
 * Weights are computed for a block of points at once. A point's taps along a row form one short vector, so no gather
 * instructions are needed. Multiple planes are interleaved in groups of four, so that each tap is a vector and the
 * planes share the weights. */
#pragma once

#include "kernels/interpolate.h"

#include <string.h>

enum { TAPS = 4, BLOCK = 256, SCATTER_STRIDE = 16, HALO = INTERPOLATION_HALO, GROUP = INTERPOLATION_GROUP };
_Static_assert(GROUP == TAPS, "one type of vector serves both");

typedef real Taps __attribute__((vector_size(TAPS * sizeof(real)), aligned(sizeof(real)), may_alias));

/* Each tap's weight as a polynomial in the fractional part of the coordinate, lowest power first. */
static const real WEIGHTS[2][TAPS][TAPS] = {
    {{1, -1}, {0, 1}},
    {{0, -0.5F, 1, -0.5F}, {1, 0, -2.5F, 1.5F}, {0, 0.5F, 2, -1.5F}, {0, 0, -0.5F, 0.5F}},
};

typedef struct {
    real weight[TAPS][BLOCK];
    int first[BLOCK]; /* index of the first tap, from the start of the halo */
} Axis;

typedef struct {
    int count;
    int64_t pitch;
    Axis vertical, horizontal;
} Block;

INLINE void compute_axis_weights(Axis *restrict axis, const real *restrict coordinates, int count, int64_t size,
                                 int taps, int order) {
    real powers[TAPS][TAPS], last = (real)(size + 2);
    memcpy(powers, WEIGHTS[taps == TAPS], sizeof powers);
    for (int tap = 0; tap < taps; tap++)
        for (int done = 0; done < order; done++)
            for (int power = 0; power < TAPS; power++)
                powers[tap][power] = power + 1 < TAPS ? (real)(power + 1) * powers[tap][power + 1] : 0;
    /* Distant points are clamped into the zero halo. So is NaN, whose weights are NaN. GCC vectorizes the clamp only in
     * a loop of its own. */
    real clamped_coordinates[BLOCK];
#pragma omp simd
    for (int i = 0; i < count; i++) {
        real low = coordinates[i] > -2 ? coordinates[i] : -2;
        clamped_coordinates[i] = low < last ? low : last;
    }
#pragma omp simd
    for (int i = 0; i < count; i++) {
        real clamped = clamped_coordinates[i], truncated = (real)(int)clamped;
        real before = truncated - (clamped < truncated ? 1 : 0),
             t = (coordinates[i] == coordinates[i] ? clamped : coordinates[i]) - before;
        axis->first[i] = (int)before + HALO - taps / 2;
        for (int tap = 0; tap < taps; tap++)
            axis->weight[tap][i] = powers[tap][0] + t * (powers[tap][1] + t * (powers[tap][2] + t * powers[tap][3]));
    }
}

INLINE void compute_block_weights(Block *block, const Interpolation *task, int64_t start, int taps) {
    block->count = (int)min64(BLOCK, task->point_count - start);
    block->pitch = task->width + HALO + HALO;
    compute_axis_weights(&block->vertical, (const real *)task->rows + start, block->count, task->height, taps,
                         task->order[0]);
    compute_axis_weights(&block->horizontal, (const real *)task->columns + start, block->count, task->width, taps,
                         task->order[1]);
}

INLINE int64_t get_first_tap_offset(const Block *block, int i) {
    return block->vertical.first[i] * block->pitch + block->horizontal.first[i];
}

/* Scalar code: two taps would fill half a vector, whose loads would still straddle cache lines. */
INLINE void interpolate_linear(const Block *block, const real *plane, real *restrict values) {
    const real(*row_weights)[BLOCK] = block->vertical.weight, (*column_weights)[BLOCK] = block->horizontal.weight;
    for (int i = 0; i < block->count; i++) {
        const real *above = plane + get_first_tap_offset(block, i), *below = above + block->pitch;
        values[i] = column_weights[0][i] * (row_weights[0][i] * above[0] + row_weights[1][i] * below[0]) +
                    column_weights[1][i] * (row_weights[0][i] * above[1] + row_weights[1][i] * below[1]);
    }
}

INLINE void interpolate_plane(const Interpolation *task, const real *plane, real *restrict values, int taps) {
    Block block;
    real columns[BLOCK][TAPS];
    for (int64_t start = 0; start < task->point_count; start += BLOCK) {
        compute_block_weights(&block, task, start, taps);
        if (taps == 2) {
            interpolate_linear(&block, plane, values + start);
            continue;
        }
        for (int i = 0; i < block.count; i++) {
            const real *row = plane + get_first_tap_offset(&block, i);
            Taps sum = block.vertical.weight[0][i] * *(const Taps *)row;
            for (int tap = 1; tap < taps; tap++)
                sum += block.vertical.weight[tap][i] * *(const Taps *)(row + tap * block.pitch);
            *(Taps *)columns[i] = sum;
        }
        for (int i = 0; i < block.count; i++) {
            real sum = 0;
            for (int tap = 0; tap < taps; tap++)
                sum += block.horizontal.weight[tap][i] * columns[i][tap];
            values[start + i] = sum;
        }
    }
}

INLINE void scatter_plane(const Interpolation *task, const real *values, real *plane, int taps) {
    Block block;
    real columns[BLOCK][TAPS];
    for (int64_t start = 0; start < task->point_count; start += BLOCK) {
        compute_block_weights(&block, task, start, taps);
        for (int i = 0; i < block.count; i++)
            for (int tap = 0; tap < TAPS; tap++)
                columns[i][tap] = tap < taps ? block.horizontal.weight[tap][i] * values[start + i] : 0;
        /* Consecutive points overlap, which would stall store forwarding, so they are visited with a stride. */
        for (int first = 0; first < SCATTER_STRIDE; first++)
            for (int i = first; i < block.count; i += SCATTER_STRIDE) {
                real *row = plane + get_first_tap_offset(&block, i);
                Taps contributions = *(Taps *)columns[i];
                for (int tap = 0; tap < taps; tap++)
                    *(Taps *)(row + tap * block.pitch) += block.vertical.weight[tap][i] * contributions;
            }
    }
}

INLINE void interpolate_group(const Interpolation *task, const Taps *cells, real *restrict values, int planes,
                              int taps) {
    Block block;
    Taps results[BLOCK];
    for (int64_t start = 0; start < task->point_count; start += BLOCK) {
        compute_block_weights(&block, task, start, taps);
        for (int i = 0; i < block.count; i++) {
            const Taps *cell = cells + get_first_tap_offset(&block, i);
            Taps sum = {0};
#pragma GCC unroll 4
            for (int column_tap = 0; column_tap < taps; column_tap++) {
                Taps column = {0};
#pragma GCC unroll 4
                for (int row_tap = 0; row_tap < taps; row_tap++)
                    column += block.vertical.weight[row_tap][i] * cell[row_tap * block.pitch + column_tap];
                sum += block.horizontal.weight[column_tap][i] * column;
            }
            results[i] = sum;
        }
        for (int plane = 0; plane < planes; plane++)
            for (int i = 0; i < block.count; i++)
                values[plane * task->point_count + start + i] = ((const real *)results)[i * GROUP + plane];
    }
}

INLINE void scatter_group(const Interpolation *task, const real *values, Taps *cells, int planes, int taps) {
    Block block;
    Taps inputs[BLOCK] = {0};
    for (int64_t start = 0; start < task->point_count; start += BLOCK) {
        compute_block_weights(&block, task, start, taps);
        for (int plane = 0; plane < planes; plane++)
            for (int i = 0; i < block.count; i++)
                ((real *)inputs)[i * GROUP + plane] = values[plane * task->point_count + start + i];
        for (int first = 0; first < SCATTER_STRIDE; first++)
            for (int i = first; i < block.count; i += SCATTER_STRIDE) {
                Taps *cell = cells + get_first_tap_offset(&block, i);
#pragma GCC unroll 4
                for (int row_tap = 0; row_tap < taps; row_tap++) {
                    Taps row = block.vertical.weight[row_tap][i] * inputs[i];
#pragma GCC unroll 4
                    for (int column_tap = 0; column_tap < taps; column_tap++)
                        cell[row_tap * block.pitch + column_tap] += block.horizontal.weight[column_tap][i] * row;
                }
            }
    }
}

/* Copies between planes and the interior of the padded scratch image, which has `width` elements per pixel. */
INLINE void copy_planes(const Interpolation *task, real *planes, real *scratch, int count, int width, bool to_scratch) {
    for (int plane = 0; plane < count; plane++)
        for (int64_t row = 0; row < task->height; row++, planes += task->width) {
            real *inside = scratch + ((row + HALO) * (task->width + HALO + HALO) + HALO) * width + plane;
            for (int64_t column = 0; column < task->width; column++)
                if (to_scratch)
                    inside[column * width] = planes[column];
                else
                    planes[column] = inside[column * width];
        }
}

INLINE void interpolate_planes(const Interpolation *task, const real *image, real *values, real *scratch, int taps) {
    memset(scratch, 0, (size_t)interpolation_scratch_size(task) * sizeof(real));
    if (task->plane_count == 1) {
        copy_planes(task, (real *)image, scratch, 1, 1, true);
        interpolate_plane(task, scratch, values, taps);
        return;
    }
    for (int64_t first = 0; first < task->plane_count; first += GROUP) {
        int count = (int)min64(GROUP, task->plane_count - first);
        copy_planes(task, (real *)image + first * task->height * task->width, scratch, count, GROUP, true);
        interpolate_group(task, (const Taps *)scratch, values + first * task->point_count, count, taps);
    }
}

INLINE void scatter_planes(const Interpolation *task, const real *values, real *image, real *scratch, int taps) {
    for (int64_t first = 0; first < task->plane_count; first += GROUP) {
        int count = (int)min64(GROUP, task->plane_count - first);
        memset(scratch, 0, (size_t)interpolation_scratch_size(task) * sizeof(real));
        if (task->plane_count == 1) {
            scatter_plane(task, values, scratch, taps);
            copy_planes(task, image, scratch, 1, 1, false);
        } else {
            scatter_group(task, values + first * task->point_count, (Taps *)scratch, count, taps);
            copy_planes(task, image + first * task->height * task->width, scratch, count, GROUP, false);
        }
    }
}

static void interpolate_image(const Interpolation *task, const void *image, void *values, void *scratch) {
    if (task->cubic)
        interpolate_planes(task, image, values, scratch, TAPS);
    else
        interpolate_planes(task, image, values, scratch, 2);
}

static void scatter_image(const Interpolation *task, const void *values, void *image, void *scratch) {
    if (task->cubic)
        scatter_planes(task, values, image, scratch, TAPS);
    else
        scatter_planes(task, values, image, scratch, 2);
}

const InterpolationLoops ISA_NAME(LOOPS) = {interpolate_image, scatter_image};
