/* The implementations that conv.c dispatches to. `bfloat16` is set if the caller allows it and the CPU supports it. */
#pragma once

#include "kernels/conv.h"
#include "kernels/isa.h"

bool conv_apply_float64(const Conv *conv, ConvRole role, int64_t count, const double *in, const double *weights,
                        double *out);
bool conv_weights_float64(const Conv *conv, int64_t count, const double *x, const double *y, bool accumulate,
                          double *weights);

typedef size_t ConvPackedBytes(const Conv *conv, ConvRole role, bool bfloat16);
typedef bool ConvPack(const Conv *conv, ConvRole role, bool bfloat16, const float *weights, float *packed);
typedef bool ConvApply(const Conv *conv, ConvRole role, bool bfloat16, int64_t count, const float *in,
                       const float *packed, const Epilogue *epilogue, float *out);
typedef bool ConvWeights(const Conv *conv, bool bfloat16, int64_t count, const float *x, const float *y,
                         bool accumulate, float *weights);

ISA_DECLARE(ConvPackedBytes, conv_packed_bytes);
ISA_DECLARE(ConvPack, conv_pack);
ISA_DECLARE(ConvApply, conv_apply);
ISA_DECLARE(ConvWeights, conv_weights);
