/* Vectors for the convolution kernels. A lane is a 32-bit word: one float, or two bfloat16 with the first in its low
 * half. Words of either kind are stored as float. The two bfloat16 instructions are inline assembly so that one
 * function body serves both kinds; they run only where isa_has_bfloat16(). */
#pragma once

#include "core/base.h"
#include "kernels/isa.h"

#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define UNROLL _Pragma("GCC unroll 24")

enum { LANES = VECTOR_BYTES / 4, HAS_BFLOAT16_WORDS = VECTOR_BYTES == 64 };

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef float Unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(2)));
typedef int64_t Int64Vector __attribute__((vector_size(VECTOR_BYTES), aligned(8)));
typedef int32_t Mask __attribute__((vector_size(VECTOR_BYTES)));

#if VECTOR_BYTES == 64
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define SWAPPED_LANES 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14
#define ALTERNATE_LANES 0, 17, 2, 19, 4, 21, 6, 23, 8, 25, 10, 27, 12, 29, 14, 31
#elif VECTOR_BYTES == 32
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15
#define SWAPPED_LANES 1, 0, 3, 2, 5, 4, 7, 6
#define ALTERNATE_LANES 0, 9, 2, 11, 4, 13, 6, 15
#else
#define EVEN_LANES 0, 2, 4, 6
#define ODD_LANES 1, 3, 5, 7
#define SWAPPED_LANES 1, 0, 3, 2
#define ALTERNATE_LANES 0, 5, 2, 7
#endif

INLINE Vector even_lanes(Vector a, Vector b) {
    return __builtin_shufflevector(a, b, EVEN_LANES);
}

INLINE Vector odd_lanes(Vector a, Vector b) {
    return __builtin_shufflevector(a, b, ODD_LANES);
}

INLINE Vector add_adjacent_lanes(Vector a, Vector b) {
    return even_lanes(a, b) + odd_lanes(a, b);
}

INLINE Vector swap_adjacent_lanes(Vector a) {
    return __builtin_shufflevector(a, a, SWAPPED_LANES);
}

/* Selects the even lanes of a and the odd lanes of b. */
INLINE Vector blend_alternate_lanes(Vector a, Vector b) {
    return __builtin_shufflevector(a, b, ALTERNATE_LANES);
}

/* from[0] in the even lanes and from[1] in the odd. */
INLINE Vector broadcast_pair(const float *from) {
    int64_t pair;
    memcpy(&pair, from, sizeof pair);
    return (Vector)(pair + (Int64Vector){0});
}

INLINE Vector broadcast(float value) {
    return value - (Vector){0};
}

INLINE Vector load(const float *from) {
    return *(const Unaligned *)from;
}

INLINE void store(void *to, Vector value) {
    *(Unaligned *)to = value;
}

/* Loads the first `count` lanes, for any count, and zeroes the rest. No memory beyond them is read. */
INLINE Vector load_partial(const float *from, int64_t count) {
    if (count >= LANES)
        return load(from);
    if (count <= 0)
        return (Vector){0};
#if VECTOR_BYTES == 64
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif VECTOR_BYTES == 32
    return _mm256_maskload_ps(from, (__m256i)((Mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
#else
    return (Vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

/* Requires 1 <= count <= LANES. */
INLINE void store_partial(float *to, Vector value, int64_t count) {
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#else
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        if (lane < count)
            to[lane] = value[lane];
    }
#endif
}

/* value where the gate is positive, and slope times value elsewhere. */
INLINE Vector apply_leaky_relu(Vector value, Vector gate, Vector slope) {
#if VECTOR_BYTES == 64
    return _mm512_mask_mul_ps(value, _mm512_cmp_ps_mask(gate, (Vector){0}, _CMP_NGT_UQ), value, slope);
#else
    Mask positive = gate > 0;
    return (Vector)((positive & (Mask)value) | (~positive & (Mask)(value * slope)));
#endif
}

INLINE Vector multiply_add(Vector sum, Vector a, Vector b, bool bfloat16_words) {
    if (!HAS_BFLOAT16_WORDS || !bfloat16_words)
        return sum + a * b;
#if VECTOR_BYTES == 64
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
    return sum;
}

/* The lanes of a and then those of b, rounded to bfloat16. */
INLINE Vector pack_bfloat16(Vector a, Vector b) {
#if VECTOR_BYTES == 64
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(a) : "v"(a), "v"(b));
#endif
    (void)b;
    return a;
}

/* Each lane of a with the same lane of b, rounded to bfloat16. */
INLINE Vector pack_bfloat16_interleaved(Vector a, Vector b) {
    Vector halves = pack_bfloat16(a, b);
#if VECTOR_BYTES == 64
    Mask order = (Mask){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (LANES << 16);
    halves = (Vector)_mm512_permutexvar_epi16((__m512i)order, (__m512i)halves);
#endif
    return halves;
}

/* Loads one vector of words from an array with `count` remaining elements. */
INLINE Vector load_words(const float *from, int64_t count, bool bfloat16_words) {
    Vector first = load_partial(from, count);
    return HAS_BFLOAT16_WORDS && bfloat16_words ? pack_bfloat16(first, load_partial(from + LANES, count - LANES))
                                                : first;
}

/* Loads one vector of words from the same indices of two arrays, or in float32 from `first` alone. A NULL array reads
 * as zeros. */
INLINE Vector load_word_pairs(const float *first, const float *second, int64_t at, int64_t count, bool bfloat16_words) {
    Vector words = first ? load_partial(first + at, count - at) : (Vector){0};
    return HAS_BFLOAT16_WORDS && bfloat16_words
               ? pack_bfloat16_interleaved(words, second ? load_partial(second + at, count - at) : (Vector){0})
               : words;
}
