/* A uniform stencil on a volume with channels last, which is zero beyond its faces:
 *
 *     out[z][y][x][c] = the sum of weight[i][j][k] in[z + i - radius[0]][y + j - radius[1]][x + k - radius[2]][c]
 *
 * Zero weights are omitted. Each element is summed in tap order, so it does not depend on the division into tasks. */
#pragma once

#include "core/base.h"
#include "kernels/isa.h"

typedef struct {
    int64_t count, size[3], channels, radius[3];
    const void *in, *weights;
    bool flipped; /* reads the weights from last to first, which gives the adjoint */
    void *out;
} Stencil;

/* Each applies the stencil to `count` volumes, and returns false if allocation fails. */
typedef bool StencilKernel(const Stencil *stencil);

ISA_DECLARE(StencilKernel, stencil_float32);
ISA_DECLARE(StencilKernel, stencil_float64);
