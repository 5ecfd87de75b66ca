/* The AVX2 loops for lanes whose reads fit a window of one vector.
 *
 * The lowest lane moves linearly from row to row, so the windows of many rows are located first, with one row per lane.
 * The inner loops then work relative to the window, and need no clamp and no transfer to a scalar register. */
#pragma once

#include "physics/ray_vector.h"

#define HAS_WINDOW_LOOPS (VECTOR_BYTES == 32)

enum { WINDOW_ROWS = 64 };

#if HAS_WINDOW_LOOPS

typedef int32_t Indices __attribute__((vector_size(LANES * sizeof(int32_t)), may_alias));

/* By row: the window's index in its table, and the position of the lowest lane within the window. */
typedef struct {
    _Alignas(VECTOR_BYTES) int32_t start[WINDOW_ROWS];
    Real fraction[WINDOW_ROWS];
} Windows;

/* The lowest lane is at origin + row step in a table of `size` values. A NaN selects the padding. */
INLINE void locate_windows(double origin, double step, int rows, int64_t size, Windows *windows) {
    const Vector max_fraction = splat(1 - 12.0 / ROUNDER); /* adding LANES - 1 must not round up to LANES */
    Vector row = get_lane_indices();
    for (int first = 0; first < rows; first += LANES, row += (Real)LANES) {
        Vector position = (Real)origin + row * (Real)step, start = INTRINSIC(_mm256_floor)(position);
        *(Vector *)(windows->fraction + first) = INTRINSIC(_mm256_min)(position - start, max_fraction);
        start = INTRINSIC(_mm256_min)(INTRINSIC(_mm256_max)(start, splat(-WINDOW)), splat((double)size));
        *(Indices *)(windows->start + first) = __builtin_convertvector(start, Indices);
    }
}

/* The two values around each lane's position, and the position's distance from the left one. */
typedef struct {
    Vector left, right, fraction;
} Neighbors;

INLINE Neighbors read_neighbors(const Real *window, Vector position) {
#if REAL_BITS == 32
    __m256i index = _mm256_cvttps_epi32(position);
    Vector integer = _mm256_cvtepi32_ps(index);
#else
    /* Lane i of a window is its 32-bit words 2 i and 2 i + 1, which this leaves in the two halves of the mantissa. */
    Vector integer = _mm256_round_pd(position, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
    __m256i index = (__m256i)(integer * (0x1p33 + 2) + (0x1p52 + 0x1p32));
#endif
    __m256 left = (__m256)(*(const Vector *)window), right = (__m256)(*(const Vector *)(window + 1));
    __asm__("" : "+x"(left), "+x"(right)); /* on Zen, a permutation with a memory operand is slower */
    return (Neighbors){(Vector)_mm256_permutevar8x32_ps(left, index), (Vector)_mm256_permutevar8x32_ps(right, index),
                       position - integer};
}

/* Sums rows `first` to end - 1, `stride` apart from `table`, which is row 0. Rays cross row y at start + y slope. */
INLINE Vector integrate_in_windows(Table table, int64_t stride, Vector start, Vector slope, int lowest_lane,
                                   int64_t first, int64_t end) {
    const Real lowest_start = start[lowest_lane], lowest_slope = slope[lowest_lane];
    const Vector divergence = slope - lowest_slope;
    Vector sum = {0};
    Windows windows;
    for (; first < end; first += WINDOW_ROWS) {
        int rows = (int)min64(WINDOW_ROWS, end - first);
        locate_windows(lowest_start + (double)first * lowest_slope, lowest_slope, rows, table.size, &windows);
        Vector offset = start - lowest_start + (Real)first * divergence;
        const Real *values = table.values + first * stride;
        for (int row = 0; row < rows; row++, values += stride, offset += divergence) {
            Neighbors pixels = read_neighbors(values + windows.start[row], offset + windows.fraction[row]);
            sum += pixels.left + pixels.fraction * (pixels.right - pixels.left);
        }
    }
    return sum;
}

/* Adds a parallel bundle to a tile at the pencil's origin. Returns false, and adds nothing, if the rays are closer
 * together than the pixels, since a pixel then has more than two. */
INLINE bool accumulate_in_windows(const Pencil *pencil, Table table, Vector *tile, int rows) {
    double inverse_depth = -1 / pencil->dc, step = pencil->a * inverse_depth;
    if (!((Real)fabs(step) <= 1))
        return false;
    int lowest_lane = step > 0 ? 0 : LANES - 1;
    Windows windows;
    locate_windows(pencil->c * inverse_depth + lowest_lane * step, pencil->b * inverse_depth, rows, table.size,
                   &windows);
    const Vector offset = (get_lane_indices() - (Real)lowest_lane) * (Real)step, depth = splat(fabs(pencil->dc));
    const Vector left_peak = splat(fabs(pencil->a)), right_peak = left_peak - depth;
    for (int row = 0; row < rows; row++) {
        Neighbors rays = read_neighbors(table.values + windows.start[row], offset + windows.fraction[row]);
        tile[row] = tile[row] + rays.left * positive_part(left_peak - rays.fraction * depth) +
                    rays.right * positive_part(right_peak + rays.fraction * depth);
    }
    return true;
}

#endif
