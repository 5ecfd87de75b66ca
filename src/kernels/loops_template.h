/* The loops of loops.h. The including file defines the type `real`, the name LOOPS and the mathematical functions.
 *
 * Rows are often as short as a layer's channels, where loop overhead dominates. The common widths are therefore
 * specialized, with the width as a compile-time constant. */
#pragma once

#include "kernels/loops.h"

enum { STRIP = 64 / sizeof(real), ACCUMULATORS = 4 * STRIP };

/* lgamma writes the global signgam, which would be a data race. */
INLINE real log_gamma(real x) {
    int sign;
    return (real)lgamma_r(x, &sign);
}

/* The C library's vector and scalar functions differ in the last bits. A result must not depend on the element's index,
 * so these operations always process whole strips. USES_LIBM adds the operations that are specific to `real`. */
INLINE bool uses_libm(Pointwise op) {
#define IS(name) (op == POINTWISE_##name)
    return IS(pow) || IS(sin) || IS(cos) || IS(atan2) || IS(erf) || USES_LIBM;
#undef IS
}

/* The including file may run a unary operation itself, and then returns true. */
#ifndef APPLY_SPECIALIZED
#define APPLY_SPECIALIZED(op, count, in, out) false
#endif

typedef void Strip(const real *a, const real *b, const real *c, real *out);

INLINE void apply_by_strips(Strip *strip, int inputs, int64_t count, const real *a, const real *b, real *out) {
    int64_t done = 0;
    for (b = inputs > 1 ? b : a; done + STRIP <= count; done += STRIP)
        strip(a + done, b + done, NULL, out + done);
    if (done == count)
        return;
    real last[2][STRIP];
    for (int64_t i = 0; i < STRIP; i++) {
        last[0][i] = a[min64(done + i, count - 1)];
        last[1][i] = b[min64(done + i, count - 1)];
    }
    strip(last[0], last[1], NULL, last[0]);
    for (int64_t i = done; i < count; i++)
        out[i] = last[0][i - done];
}

/* Declares that a loop has no loop-carried dependence, which holds even if `out` equals an operand. */
#ifdef __clang__
#define INDEPENDENT_ITERATIONS _Pragma("omp simd")
#else
#define INDEPENDENT_ITERATIONS _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

#define EACH_ELEMENT(count, inputs, value)                                                                             \
    for (int64_t i = 0; i < (count); i++) {                                                                            \
        real a = ((const real *)first)[i];                                                                             \
        __attribute__((unused)) real b = (inputs) > 1 ? ((const real *)second)[i] : 0;                                 \
        __attribute__((unused)) real c = (inputs) > 2 ? ((const real *)third)[i] : 0;                                  \
        ((real *)out)[i] = (real)(value);                                                                              \
    }

#define POINTWISE(name, inputs, value, ...)                                                                            \
    static inline void strip_##name(const real *first, const real *second, const real *third, real *out) {             \
        _Pragma("omp simd") EACH_ELEMENT(STRIP, inputs, value)                                                         \
    }                                                                                                                  \
    static void loop_##name(int64_t count, const void *first, const void *second, const void *third, void *out) {      \
        if (APPLY_SPECIALIZED(POINTWISE_##name, count, first, out))                                                    \
            return;                                                                                                    \
        if (uses_libm(POINTWISE_##name)) {                                                                             \
            apply_by_strips(strip_##name, inputs, count, first, second, out);                                          \
            return;                                                                                                    \
        }                                                                                                              \
        INDEPENDENT_ITERATIONS EACH_ELEMENT(count, inputs, value)                                                      \
    }
#include "kernels/pointwise.def"
#undef POINTWISE

/* Rows of half a strip are processed in pairs. */
#define BY_ROWS(name, sign)                                                                                            \
    static void rows_##name(int64_t rows, int64_t width, const void *first, const void *second, void *result) {        \
        const real *a = first, *b = second, *end = b + rows;                                                           \
        real *out = result;                                                                                            \
        for (; width == STRIP / 2 && b + 1 < end; a += STRIP, b += 2, out += STRIP) {                                  \
            real low = b[0], high = b[1];                                                                              \
            _Pragma("omp simd") for (int i = 0; i < STRIP; i++) out[i] = a[i] sign(i < STRIP / 2 ? low : high);        \
        }                                                                                                              \
        for (int i = 0; width == STRIP / 2 && b < end && i < STRIP / 2; i++)                                           \
            out[i] = a[i] sign b[0];                                                                                   \
        for (; width == STRIP && b < end; a += STRIP, b++, out += STRIP) {                                             \
            real scalar = *b;                                                                                          \
            _Pragma("omp simd") for (int i = 0; i < STRIP; i++) out[i] = a[i] sign scalar;                             \
        }                                                                                                              \
        for (; width > STRIP && b < end; b++) {                                                                        \
            real scalar = *b;                                                                                          \
            for (int64_t done = 0; done < width; done += STRIP, a += STRIP, out += STRIP)                              \
                _Pragma("omp simd") for (int i = 0; i < STRIP; i++) out[i] = a[i] sign scalar;                         \
        }                                                                                                              \
    }
BY_ROWS(add, +)
BY_ROWS(sub, -)
BY_ROWS(mul, *)

#define WIDTH_CASE(width, function, box, from, to)                                                                     \
    case width:                                                                                                        \
        function(box, width, from, to);                                                                                \
        break;

#define WITH_CONSTANT_WIDTH(function, other, box, from, to)                                                            \
    switch ((box).dim[2]) {                                                                                            \
        WIDTH_CASE(1, function, box, from, to)                                                                         \
        WIDTH_CASE(2, function, box, from, to)                                                                         \
        WIDTH_CASE(4, function, box, from, to)                                                                         \
        WIDTH_CASE(8, function, box, from, to)                                                                         \
        WIDTH_CASE(16, function, box, from, to)                                                                        \
        WIDTH_CASE(32, function, box, from, to)                                                                        \
        WIDTH_CASE(64, function, box, from, to)                                                                        \
    default:                                                                                                           \
        other(box, (box).dim[2], from, to);                                                                            \
    }

/* Upsampling and pooling have two rows per plane. Specializing that count unrolls the row loop. */
#define WITH_CONSTANT_SIZES(function, other, box, from, to)                                                            \
    if ((box).dim[1] == 2 && (box).stride[1] == 0) {                                                                   \
        Box doubled = {{(box).dim[0], 2, (box).dim[2]}, {(box).stride[0], 0, (box).stride[2]}};                        \
        WITH_CONSTANT_WIDTH(function, other, doubled, from, to)                                                        \
    } else {                                                                                                           \
        WITH_CONSTANT_WIDTH(function, other, box, from, to)                                                            \
    }

typedef real Lanes __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));

enum { LANE_COUNT = VECTOR_BYTES / sizeof(real) };

/* GCC turns a plain copy loop into a call of memmove, even for a short row of constant width. */
INLINE void copy_row(int64_t width, int64_t step, const real *restrict from, real *restrict to) {
    if (__builtin_constant_p(width) && step == 1 && width % LANE_COUNT == 0) {
        _Pragma("GCC unroll 32") for (int64_t i = 0; i < width; i += LANE_COUNT) {
            *(Lanes *)(to + i) = *(const Lanes *)(from + i);
        }
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        to[i] = from[i * step];
}

INLINE void gather_rows(Box box, int64_t width, int64_t step, const real *restrict strided, real *restrict dense) {
    for (int64_t plane = 0; plane < box.dim[0]; plane++)
        _Pragma("GCC unroll 4") for (int64_t row = 0; row < box.dim[1]; row++, dense += width)
            copy_row(width, step, strided + plane * box.stride[0] + row * box.stride[1], dense);
}

/* Other widths are copied in whole strips while those are in bounds. The next row overwrites the overrun. */
INLINE void gather_strips(Box box, int64_t width, int64_t step, const real *strided, real *dense) {
    int64_t padded = round_up(width, STRIP), remaining = box.dim[0] * box.dim[1] * width;
    int64_t last = max64((box.dim[0] - 1) * box.stride[0], 0) + max64((box.dim[1] - 1) * box.stride[1], 0);
    for (int64_t plane = 0; plane < box.dim[0]; plane++)
        for (int64_t row = 0; row < box.dim[1]; row++, dense += width, remaining -= width) {
            int64_t offset = plane * box.stride[0] + row * box.stride[1];
            if (padded > remaining || offset + step * (padded - width) > last)
                copy_row(width, step, strided + offset, dense);
            else
                for (int64_t i = 0; i < padded; i += STRIP)
                    copy_row(STRIP, step, strided + offset + i * step, dense + i);
        }
}

#define GATHER(name, function, step)                                                                                   \
    INLINE void name(Box box, int64_t width, const real *strided, real *dense) {                                       \
        function(box, width, step, strided, dense);                                                                    \
    }
GATHER(copy_width, gather_rows, 1)
GATHER(copy_any_width, gather_strips, 1)
GATHER(repeat_width, gather_rows, 0)
GATHER(repeat_any_width, gather_strips, 0)

static void gather_box(const Box *box, const void *strided, void *dense) {
    if (box->stride[2] == 1) {
        WITH_CONSTANT_SIZES(copy_width, copy_any_width, *box, strided, dense)
    } else if (box->stride[2] == 0) {
        WITH_CONSTANT_WIDTH(repeat_width, repeat_any_width, *box, strided, dense)
    } else {
        gather_rows(*box, box->dim[2], box->stride[2], strided, dense);
    }
}

INLINE void add_row(int64_t width, const real *restrict row, real *restrict sums) {
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        sums[i] += row[i];
}

INLINE real sum_elements(int64_t count, const real *values) {
    real sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

/* Multiple accumulators hide the latency of the addition. */
static real sum_long_row(int64_t count, const real *values) {
    real sums[ACCUMULATORS] = {0};
    for (; count >= ACCUMULATORS; count -= ACCUMULATORS, values += ACCUMULATORS)
        _Pragma("GCC unroll 4") for (int i = 0; i < ACCUMULATORS; i += STRIP) add_row(STRIP, values + i, sums + i);
    return sum_elements(ACCUMULATORS, sums) + sum_elements(count, values);
}

/* Reduces each row to one element. */
INLINE void reduce_rows(Box box, int64_t width, const real *restrict dense, real *restrict strided) {
    for (int64_t plane = 0; plane < box.dim[0]; plane++)
        for (int64_t row = 0; row < box.dim[1]; row++, dense += width)
            strided[plane * box.stride[0] + row * box.stride[1]] +=
                width > (int64_t)4 * ACCUMULATORS ? sum_long_row(width, dense) : sum_elements(width, dense);
}

/* Sums the rows of a plane over one strip of columns, so that the accumulators stay in registers. */
INLINE void add_strip(int64_t rows, int64_t width, int64_t strip, const real *restrict dense, real *restrict sums) {
    real sum[STRIP] = {0};
    for (int64_t row = 0; row < rows; row++)
        add_row(strip, dense + row * width, sum);
    add_row(strip, sum, sums);
}

/* Several strips at once hide the latency of the addition, and read longer contiguous ranges of each row. */
INLINE void add_strips(int64_t rows, int64_t width, const real *restrict dense, real *restrict sums) {
    enum { STRIPS = VECTOR_BYTES == 64 ? 8 : 2 };
    int64_t column = 0;
    for (; column + (int64_t)STRIPS * STRIP <= width; column += (int64_t)STRIPS * STRIP) {
        real sum[STRIPS][STRIP] = {0};
        for (int64_t row = 0; row < rows; row++)
            _Pragma("GCC unroll 8") for (int64_t i = 0; i < STRIPS; i++)
                add_row(STRIP, dense + row * width + column + i * STRIP, sum[i]);
        _Pragma("GCC unroll 8") for (int64_t i = 0; i < STRIPS; i++) add_row(STRIP, sum[i], sums + column + i * STRIP);
    }
    for (; column + STRIP <= width; column += STRIP)
        add_strip(rows, width, STRIP, dense + column, sums + column);
}

INLINE void reduce_columns(Box box, int64_t width, const real *dense, real *strided) {
    for (int64_t plane = 0; plane < box.dim[0]; plane++, dense += box.dim[1] * width, strided += box.stride[0]) {
        int64_t column = width - width % STRIP;
        add_strips(box.dim[1], width, dense, strided);
        add_strip(box.dim[1], width, width % STRIP, dense + column, strided + column);
    }
}

/* For other widths the last strip is loaded whole and its extra lanes are discarded, except in the last rows, where the
 * load would be out of bounds. */
INLINE void reduce_columns_any_width(Box box, int64_t width, const real *dense, real *strided) {
    int64_t column = width - width % STRIP, tail = width - column, remaining = box.dim[0] * box.dim[1] * width - column;
    for (int64_t plane = 0; plane < box.dim[0]; plane++, dense += box.dim[1] * width, strided += box.stride[0]) {
        add_strips(box.dim[1], width, dense, strided);
        real sum[STRIP] = {0};
        int64_t row = 0;
        for (; tail && row < box.dim[1] && remaining >= STRIP; row++, remaining -= width)
            add_row(STRIP, dense + row * width + column, sum);
        for (; row < box.dim[1]; row++)
            add_row(tail, dense + row * width + column, sum);
        add_row(tail, sum, strided + column);
    }
}

INLINE void add_rows(Box box, int64_t step, const real *restrict dense, real *restrict strided) {
    for (int64_t plane = 0; plane < box.dim[0]; plane++)
        for (int64_t row = 0; row < box.dim[1]; row++, dense += box.dim[2])
            for (int64_t i = 0; i < box.dim[2]; i++)
                strided[plane * box.stride[0] + row * box.stride[1] + i * step] += dense[i];
}

static void accumulate_box(const Box *box, const void *dense, void *strided) {
#ifdef ADD_SHORT_ROWS
    if (box->stride[2] == 0 && ADD_SHORT_ROWS(box, dense, strided))
        return;
#endif
    if (box->stride[2] == 0) {
        WITH_CONSTANT_WIDTH(reduce_rows, reduce_rows, *box, dense, strided)
    } else if (box->stride[2] == 1 && box->stride[1] == 0 && box->dim[1] > 1) {
        WITH_CONSTANT_SIZES(reduce_columns, reduce_columns_any_width, *box, dense, strided)
    } else if (box->stride[2] == 1) {
        add_rows(*box, 1, dense, strided);
    } else {
        add_rows(*box, box->stride[2], dense, strided);
    }
}

const Loops ISA_NAME(LOOPS) = {
    {
#define POINTWISE(name, ...) loop_##name,
#include "kernels/pointwise.def"
#undef POINTWISE
    },
    {[POINTWISE_add] = rows_add, [POINTWISE_sub] = rows_sub, [POINTWISE_mul] = rows_mul},
    gather_box,
    accumulate_box,
};
