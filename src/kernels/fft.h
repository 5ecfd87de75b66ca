/* The discrete Fourier transform along one axis of an array of interleaved complex numbers:
 *
 *     out[k] = scale sum_j in[j] exp(sign 2 pi i (j - origin) (k - origin) / length). */
#pragma once

#include "core/tensor.h"
#include "kernels/isa.h"

/* The array is outer_count x length x inner_count x 2. `in` may equal `out`. */
typedef struct {
    int64_t outer_count, length, inner_count, origin;
    int sign;
    double scale;
    const void *in;
    void *out;
    int64_t padding; /* complex numbers to skip after each of the outer_count blocks */
} FftAxis;

/* out = a b, out = a conj(b), or out += a conj(b) */
typedef enum { PRODUCT_PLAIN, PRODUCT_CONJUGATE, PRODUCT_ADD_CONJUGATE } ComplexProduct;

/* `transform` returns false if allocation fails. `multiply` takes a count of complex numbers. */
typedef struct {
    bool (*transform)(const FftAxis *axis);
    void (*multiply)(int64_t count, const void *a, const void *b, ComplexProduct kind, void *out);
} FftLoops;

ISA_DECLARE(const FftLoops, fft_float64);
ISA_DECLARE(const FftLoops, fft_float32);

static inline const FftLoops *get_fft_loops(DType dtype) {
    return dtype == FLOAT64 ? ISA_DISPATCH(fft_float64) : ISA_DISPATCH(fft_float32);
}
