/* Float32 loops, using the vectorizable functions of float_math.h. */
#include "kernels/vector_math.h"

#include "kernels/conv_vector.h"
#include "kernels/float_math.h"
#include "kernels/loops.h"
#include "kernels/special.h"

typedef float real;
#define LOOPS loops_float32
#define USES_LIBM false

#define exp(x) float_exp(x)
#define expm1(x) float_expm1(x)
#define log(x) float_log(x)
#define log1p(x) float_log1p(x)
#define tanh(x) float_tanh(x)
#define sqrt(x) sqrtf(x)
#define fabs(x) fabsf(x)
#define floor(x) floorf(x)
#define pow(x, y) powf(x, y)
#define sin(x) sinf(x)
#define cos(x) cosf(x)
#define atan2(y, x) atan2f(y, x)
#define erf(x) erff(x)

/* Sums of short rows, such as a layer's channels. A horizontal sum of one vector costs as much as a tree reduction of
 * many, so LANES rows are reduced at once. The summation order is the same for every row. */
enum { MAX_SHORT_ROW = 128 };

INLINE Vector sum_row_vectors(const float *row, int64_t width) {
    Vector sum = load_partial(row, width);
    for (int64_t i = LANES; i < width; i += LANES)
        sum += load_partial(row + i, width - i);
    return sum;
}

#if VECTOR_BYTES == 32
/* Adds adjacent lanes within each half of the vectors. */
INLINE Vector add_adjacent_in_halves(Vector a, Vector b) {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xDD);
}

/* The same sums as the general tree. Shuffles across the halves are slow in AVX2, so only the last level has any. */
INLINE Vector reduce_leaves(Vector *tree, int leaves) {
    Vector sums[2];
    UNROLL for (int i = 0; i < leaves / 4; i++, tree += 4) {
        sums[i] =
            add_adjacent_in_halves(add_adjacent_in_halves(tree[0], tree[1]), add_adjacent_in_halves(tree[2], tree[3]));
    }
    if (leaves < LANES)
        return __builtin_shufflevector(sums[0], sums[0], 0, 4, 1, 5, 2, 6, 3, 7);
    return _mm256_blend_ps(sums[0], sums[1], 0xF0) + _mm256_permute2f128_ps(sums[0], sums[1], 0x21);
}
#else
INLINE Vector reduce_leaves(Vector *tree, int leaves) {
    UNROLL for (int64_t i = 0; i < leaves - 1; i++) {
        tree[leaves + i] = add_adjacent_lanes(tree[2 * i], tree[2 * i + 1]);
    }
    return tree[2 * leaves - 2];
}
#endif

/* With `half_width`, each leaf holds two rows. */
INLINE Vector compute_row_sums(const float *dense, int64_t rows, int64_t width, bool half_width) {
    int leaves = LANES >> half_width;
    Vector tree[2 * LANES - 1];
    UNROLL for (int i = 0; i < leaves; i++) {
        tree[i] = half_width ? load_partial(dense + i * LANES, (rows - 2 * i) * width)
                             : sum_row_vectors(dense + min64(i, rows - 1) * width, width);
    }
    return reduce_leaves(tree, leaves);
}

INLINE void add_row_sums(Box box, int64_t width, bool half_width, const float *dense, float *strided) {
    for (int64_t plane = 0; plane < box.dim[0]; plane++, dense += box.dim[1] * width, strided += box.stride[0]) {
        int64_t row = 0;
        for (; box.stride[1] == 1 && row + LANES <= box.dim[1]; row += LANES)
            store(strided + row, load(strided + row) + compute_row_sums(dense + row * width, LANES, width, half_width));
        for (; row < box.dim[1]; row += LANES) {
            int64_t rows = min64(LANES, box.dim[1] - row);
            Vector sums = compute_row_sums(dense + row * width, rows, width, half_width);
            for (int64_t i = 0; i < rows; i++)
                strided[(row + i) * box.stride[1]] += sums[i];
        }
    }
}

static bool add_short_rows(const Box *box, const float *dense, float *strided) {
    int64_t width = box->dim[2];
    if (width <= 2 || width > MAX_SHORT_ROW)
        return false;
    if (width == LANES / 2)
        add_row_sums(*box, LANES / 2, true, dense, strided);
    else if (width == LANES)
        add_row_sums(*box, LANES, false, dense, strided);
    else if (width == 2 * LANES)
        add_row_sums(*box, (int64_t)2 * LANES, false, dense, strided);
    else
        add_row_sums(*box, width, false, dense, strided);
    return true;
}
#define ADD_SHORT_ROWS add_short_rows

#if VECTOR_BYTES == 32
enum { INTERLEAVED_VECTORS = 4 };

#define EACH_VECTOR UNROLL for (int i = 0; i < INTERLEAVED_VECTORS; i++)

/* The ELU with the polynomial of float_expm1. Its dependency chain is longer than the CPU can overlap, so the chains of
 * several vectors are interleaved. */
INLINE void apply_elu_to_vectors(const float *in, float *out) {
    static const float COEFFICIENTS[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1};
    const float rounder = 0x1.8p23F + 127; /* leaves the biased exponent in the low bits */
    Vector shifted[INTERLEAVED_VECTORS], rest[INTERLEAVED_VECTORS], series[INTERLEAVED_VECTORS];
    EACH_VECTOR rest[i] = _mm256_max_ps(broadcast(-87), load(in + i * LANES)); /* keeps a NaN */
    EACH_VECTOR shifted[i] = rest[i] * 1.44269504F + rounder;
    EACH_VECTOR rest[i] = rest[i] - (shifted[i] - rounder) * 0.693359375F + (shifted[i] - rounder) * 2.12194440e-4F;
    EACH_VECTOR series[i] = broadcast(1.0F / 5040);
    UNROLL for (int power = 0; power < LENGTH(COEFFICIENTS); power++) {
        EACH_VECTOR series[i] = _mm256_fmadd_ps(series[i], rest[i], broadcast(COEFFICIENTS[power]));
    }
    EACH_VECTOR {
        Vector scale = (Vector)_mm256_slli_epi32((__m256i)shifted[i], 23), x = load(in + i * LANES);
        Vector negative = _mm256_fmadd_ps(scale * rest[i], series[i], scale - 1);
        store(out + i * LANES, _mm256_blendv_ps(negative, x, (Vector)(x > 0)));
    }
}

static bool apply_elu(int64_t count, const float *in, float *out) {
    enum { BLOCK = INTERLEAVED_VECTORS * LANES };
    for (; count >= BLOCK; count -= BLOCK, in += BLOCK, out += BLOCK)
        apply_elu_to_vectors(in, out);
    if (count > 0) {
        float last[BLOCK] = {0};
        apply_elu_to_vectors(memcpy(last, in, (size_t)count * sizeof *in), last);
        memcpy(out, last, (size_t)count * sizeof *out);
    }
    return true;
}
#define APPLY_SPECIALIZED(op, count, in, out) ((op) == POINTWISE_elu && apply_elu(count, in, out))
#endif

#include "kernels/loops_template.h"
