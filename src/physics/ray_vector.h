/* Vectors for the ray loops, with REAL_BITS per lane.
 *
 * Adjacent rays read adjacent pixels, and vice versa. A vector's indexed reads therefore usually lie in a window of two
 * vectors, where one permutation replaces a gather. AVX2 permutes only one vector at a time, so there a window of one
 * vector is faster. */
#pragma once

#include "physics/ray.h"

#include <math.h>
#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

/* Adding ROUNDER leaves the nearest integer in the low mantissa bits. */
#if REAL_BITS == 32
typedef float Real;
typedef uint32_t Word;
#define ROUNDER 0x1.8p23F
#define SIGNED(word) ((int32_t)(word))
#define INTRINSIC(name) name##_ps
#else
typedef double Real;
typedef uint64_t Word;
#define ROUNDER 0x1.8p52
#define SIGNED(word) ((int64_t)(word))
#define INTRINSIC(name) name##_pd
#endif

typedef Real Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Real))));
typedef Word Words __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / sizeof(Real), MIDDLE = LANES / 2, WINDOW = 2 * LANES, HAS_PERMUTE = LANES >= 8 };
enum { PREFERS_SINGLE = HAS_PERMUTE && VECTOR_BYTES == 32 };

INLINE Vector splat(double value) {
    return (Real)value - (Vector){0};
}

INLINE Vector get_lane_indices(void) {
    Vector indices;
    for (int lane = 0; lane < LANES; lane++)
        indices[lane] = (Real)lane;
    return indices;
}

INLINE Vector magnitude(Vector x) {
    return (Vector)((Words)x & ~(Words)splat(-0.0));
}

INLINE Vector positive_part(Vector x) {
#if VECTOR_BYTES == 64
    return INTRINSIC(_mm512_max)(x, (Vector){0});
#elif VECTOR_BYTES == 32
    return INTRINSIC(_mm256_max)(x, (Vector){0});
#else
    return (Vector)((Words)x & (Words)(x > 0));
#endif
}

/* Unlike fmin and fmax, these compile to one instruction. */
INLINE double min_double(double a, double b) {
    return a < b ? a : b;
}

INLINE double max_double(double a, double b) {
    return a > b ? a : b;
}

/* The nearest integers, as reals and as integers. */
typedef struct {
    Vector value;
    Words index;
} Rounded;

INLINE Rounded round_to_nearest(Vector x) {
    Vector sum = x + ROUNDER;
    return (Rounded){sum - ROUNDER, (Words)sum - (Words)splat(ROUNDER)};
}

/* A table padded with WINDOW zeros on each side. Out-of-range indices read as zero. */
typedef struct {
    const Real *values;
    int64_t size;
} Table;

/* The window that contains the indices of all lanes: none (SCATTERED), one vector that starts `lead` before the first
 * lane's index (SINGLE), or two vectors that start `lead` before the middle lane's index (DOUBLE). */
typedef enum { SCATTERED, SINGLE, DOUBLE } Span;

typedef struct {
    Span span;
    int lead;
} Window;

/* The index of each lane in a table. */
typedef struct {
    Table table;
    Span span;
    Words index;
    const Real *start;
    Vector low, high;
} Cursor;

/* For lanes within `spread` of the middle one that each read `taps` values. */
INLINE Window choose_centered_window(double spread, int taps) {
    int lead = spread < WINDOW ? (int)(spread + 1.02) : WINDOW;
    return (Window){HAS_PERMUTE && 2 * lead + taps <= WINDOW ? DOUBLE : SCATTERED, lead};
}

/* The window for two taps and monotone lanes. The last lane's offset from the first lies between first_offset and
 * last_offset, and its magnitude is at most max_distance. Nearly equal lanes could be rounded out of order. */
INLINE Window choose_monotone_window(double first_offset, double last_offset, double max_distance) {
    bool ordered = min_double(first_offset, last_offset) > 0.5 || max_double(first_offset, last_offset) < -0.5;
    bool fits = ordered && max_distance < LANES - 1.02;
    return (Window){fits ? SINGLE : SCATTERED, first_offset > 0 ? 0 : LANES - 1};
}

INLINE Cursor cursor_new(Table table, Words index, Span span, int lead) {
    if (span == SCATTERED)
        return (Cursor){.table = table, .index = index};
    Word first = index[span == SINGLE ? 0 : MIDDLE] - (Word)lead;
    const Real *start = table.values + min64(max64(SIGNED(first), -WINDOW), table.size);
    return (Cursor){table, span, index - first, start, ((const Vector *)start)[0], ((const Vector *)start)[1]};
}

/* Returns the values at the cursor, and advances it by one. */
INLINE Vector cursor_next(Cursor *cursor) {
    Words index = cursor->index;
#if VECTOR_BYTES == 32 && REAL_BITS == 32
    if (cursor->span == SINGLE)
        return _mm256_permutevar8x32_ps(*(const Vector *)cursor->start++, (__m256i)index);
#endif
    cursor->index += 1;
#if VECTOR_BYTES == 64
    if (cursor->span == DOUBLE)
        return INTRINSIC(_mm512_permutex2var)(cursor->low, (__m512i)index, cursor->high);
#elif VECTOR_BYTES == 32 && REAL_BITS == 32
    if (cursor->span == DOUBLE)
        return _mm256_blendv_ps(_mm256_permutevar8x32_ps(cursor->low, (__m256i)index),
                                _mm256_permutevar8x32_ps(cursor->high, (__m256i)index), (__m256)(index << 28));
#endif
    Vector values;
    Word size = (Word)cursor->table.size;
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = cursor->table.values[index[lane] < size ? index[lane] : size];
    return values;
}
