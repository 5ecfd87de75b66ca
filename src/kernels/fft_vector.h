/* Vectors of complex numbers for fft_template.h, and the shuffles between them and interleaved arrays. */
#pragma once

#include "kernels/isa.h"

/* Shuffles are fastest within segments of 16 bytes. */
enum { LANES = VECTOR_BYTES / sizeof(real), HALF_LANES = LANES / 2, SEGMENT = 16 / sizeof(real) };

typedef real Vector __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef real UnalignedVector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef __typeof__(((Vector){0} < (Vector){0})[0]) Indices __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    real re, im;
} Complex;

typedef struct {
    Vector re, im;
} Point;

INLINE Point scale_lanes(Point value, real scale) {
    return (Point){value.re * scale, value.im * scale};
}

/* a + scale b */
INLINE Point add_scaled(Point a, Point b, real scale) {
    return (Point){a.re + b.re * scale, a.im + b.im * scale};
}

INLINE Point multiply_lanes(Point value, Complex factor) {
    return (Point){value.re * factor.re - value.im * factor.im, value.im * factor.re + value.re * factor.im};
}

/* Indices from LANES on select from `b`. */
INLINE Vector shuffle_lanes(Vector a, Vector b, Indices indices) {
#ifdef __clang__
    Vector result;
    for (int i = 0; i < LANES; i++)
        result[i] = indices[i] < LANES ? a[indices[i]] : b[indices[i] - LANES];
    return result;
#else
    return __builtin_shuffle(a, b, indices);
#endif
}

/* Separates the parts of LANES interleaved numbers. It permutes the lanes, and merge_parts restores their order. */
INLINE Point split_parts(const Vector interleaved[2]) {
    Indices indices = {0};
    for (int i = 0; i < LANES; i++)
        indices[i] = i / SEGMENT * SEGMENT + 2 * i % SEGMENT + (i % SEGMENT < SEGMENT / 2 ? 0 : LANES);
    return (Point){shuffle_lanes(interleaved[0], interleaved[1], indices),
                   shuffle_lanes(interleaved[0], interleaved[1], indices + 1)};
}

INLINE void merge_parts(Point value, Vector interleaved[2]) {
    Indices indices = {0};
    for (int i = 0; i < LANES; i++)
        indices[i] = i / SEGMENT * SEGMENT + i % SEGMENT / 2 + i % 2 * LANES;
    interleaved[0] = shuffle_lanes(value.re, value.im, indices);
    interleaved[1] = shuffle_lanes(value.re, value.im, indices + SEGMENT / 2);
}

INLINE Point load_point(const Complex *from) {
    const UnalignedVector *halves = (const UnalignedVector *)from;
    return split_parts((Vector[]){halves[0], halves[1]});
}

INLINE void store_point(Point value, Complex *to) {
    Vector interleaved[2];
    merge_parts(value, interleaved);
    ((UnalignedVector *)to)[0] = interleaved[0];
    ((UnalignedVector *)to)[1] = interleaved[1];
}

/* Transposes two square matrices of interleaved complex numbers, whose rows are tile[row][0] and tile[row][1], by
 * exchanging ever smaller blocks. */
INLINE void transpose_tile(Vector tile[HALF_LANES][2]) {
#pragma GCC unroll 4
    for (int width = HALF_LANES; width >= 2; width /= 2) {
        Indices indices = {0};
        for (int i = 0; i < LANES; i++)
            indices[i] = i & width ? i - width + LANES : i;
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            int row = i / 2;
            if (row & width / 2)
                continue;
            Vector upper = tile[row][i % 2], lower = tile[row + width / 2][i % 2];
            tile[row][i % 2] = shuffle_lanes(upper, lower, indices);
            tile[row + width / 2][i % 2] = shuffle_lanes(upper, lower, indices + width);
        }
    }
}
