/* Dispatches to the float64 loops, or to the direct or Winograd kernels of the current instruction set. */
#include "kernels/conv.h"

#include "kernels/conv_kernels.h"
#include "kernels/winograd.h"

static bool uses_bfloat16(Precision precision) {
    return precision == PRECISION_BFLOAT16 && isa_has_bfloat16();
}

/* The float32 kernel `name` for the variables `conv` and `precision` in scope. */
#define SELECT_KERNEL(name)                                                                                            \
    (ISA_DISPATCH(winograd_is_faster)(conv, uses_bfloat16(precision)) ? ISA_DISPATCH(winograd_##name)                  \
                                                                      : ISA_DISPATCH(conv_##name))

size_t conv_packed_bytes(const Conv *conv, ConvRole role, Precision precision) {
    return precision == PRECISION_FLOAT64 ? 0 : SELECT_KERNEL(packed_bytes)(conv, role, uses_bfloat16(precision));
}

bool conv_pack(const Conv *conv, ConvRole role, Precision precision, const float *weights, void *packed) {
    return precision == PRECISION_FLOAT64 || SELECT_KERNEL(pack)(conv, role, uses_bfloat16(precision), weights, packed);
}

bool conv_apply(const Conv *conv, ConvRole role, Precision precision, int64_t count, const void *in, const void *packed,
                const Epilogue *epilogue, void *out) {
    if (precision == PRECISION_FLOAT64)
        return conv_apply_float64(conv, role, count, in, packed, out);
    Epilogue resolved_epilogue = epilogue ? *epilogue : (Epilogue){0};
    return SELECT_KERNEL(apply)(conv, role, uses_bfloat16(precision), count, in, packed, &resolved_epilogue, out);
}

bool conv_weights(const Conv *conv, Precision precision, int64_t count, const void *x, const void *y, bool accumulate,
                  void *weights) {
    if (precision == PRECISION_FLOAT64)
        return conv_weights_float64(conv, count, x, y, accumulate, weights);
    return SELECT_KERNEL(weights)(conv, uses_bfloat16(precision), count, x, y, accumulate, weights);
}
