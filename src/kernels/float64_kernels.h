/* The vector kernels in float64: matrix products, and correlations of images with one channel. */
#pragma once

#include "core/base.h"
#include "kernels/isa.h"

/* c[rows][columns] = a b (or += a b), with inner dimension `depth`. Either factor may be stored transposed. Each
 * element is summed in index order, so it does not depend on the other rows and columns. */
typedef struct {
    int64_t rows, columns, depth;
    const double *a, *b;
    bool a_transposed, b_transposed;
    bool accumulate;
    double *c;
} Matmul;

/* out[r][c] = the sum of weight[i][j] in[r + i - top][c + j - left], with zeros beyond the image, for `count` images.
 * A weight of zero is left out. `flipped` reads the weights from last to first. */
typedef struct {
    int64_t count, height, width, out_height, out_width, kernel_height, kernel_width, top, left;
    const double *in, *weights;
    bool flipped;
    double *out;
} Correlation;

/* Both return false if allocation fails. */
typedef struct {
    bool (*multiply)(const Matmul *matrices);
    bool (*correlate)(const Correlation *correlation);
} Float64Kernels;

ISA_DECLARE(const Float64Kernels, float64_kernels);
