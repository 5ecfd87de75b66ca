/* Convolution, channels last. Three products share one trilinear form over an image x[height][width][channels],
 * weights w[kernel_height][kernel_width][channels][filters] and a response y[out_height][out_width][filters]:
 *
 *     sum of  x[r stride + i - pad_top][c stride + j - pad_left][k]  w[i][j][k][f]  y[r][c][f]
 *
 * with x zero outside the image. CONV_FORWARD gives y from x and w, CONV_TRANSPOSED gives x from y and w, and
 * conv_weights gives w from x and y. A matrix product is the 1x1 case, whose examples and pixels all count as rows.
 *
 * Arrays are dense, hold `count` examples one after another, and need no alignment. They are double under
 * PRECISION_FLOAT64 and float otherwise. A result may overwrite its gate but not a factor.
 * Functions use both of the thread's scratch slots, and return false only when memory runs out. */
#pragma once

#include "core/base.h"

typedef struct {
    int height, width, channels;
    int out_height, out_width, filters;
    int kernel_height, kernel_width, stride, pad_top, pad_left;
} Conv;

/* The number of multiplications per example, which is the same for all three products. */
static inline double conv_count_multiplications(const Conv *c) {
    return (double)c->out_height * c->out_width * c->filters * c->kernel_height * c->kernel_width * c->channels;
}

typedef enum { CONV_FORWARD, CONV_TRANSPOSED } ConvRole;

/* PRECISION_BFLOAT16 allows rounding the factors to bfloat16 if the CPU supports it. Accumulation is in float32. */
typedef enum { PRECISION_FLOAT64, PRECISION_FLOAT32, PRECISION_BFLOAT16 } Precision;

/* Applied to each result v before it is stored, in this order. Zero or NULL fields are skipped. Float64 has no
 * epilogue. */
typedef struct {
    const float *bias; /* v += bias[the result's channel] */
    bool leaky;        /* v *= slope where v is not positive or, given a gate, where the gate is not positive */
    float slope;
    const float *gate; /* same layout as the result */
} Epilogue;

/* Weights in the layout that conv_apply reads, in aligned memory. Float64 weights are read as they are. */
size_t conv_packed_bytes(const Conv *conv, ConvRole role, Precision precision);
bool conv_pack(const Conv *conv, ConvRole role, Precision precision, const float *weights, void *packed);

bool conv_apply(const Conv *conv, ConvRole role, Precision precision, int64_t count, const void *in, const void *packed,
                const Epilogue *epilogue, void *out);

/* Stores the weight gradient, summed over the examples, in `weights`, or adds it if `accumulate` is set. */
bool conv_weights(const Conv *conv, Precision precision, int64_t count, const void *x, const void *y, bool accumulate,
                  void *weights);
