/* The three products of kernels/conv.h as operations. Their attributes are the fields of a Conv, and optionally a
 * slice count: the image and the response then have a first axis of that many slices, which share the weights. */
#pragma once

#include "kernels/conv.h"
#include "ops/registry.h"

enum { SLICES_ATTRIBUTE = 11, CONV_ATTRIBUTES };

bool op_is_product(const Op *op);
Conv node_conv(const Node *node);
int64_t node_slice_count(const Node *node);

/* Float32 products run in bfloat16 when the compiler has set one more attribute. */
Precision node_precision(const Node *node);

/* Multiplies each example of in[0] by shared, packed weights. */
bool product_run(const Call *call, ConvRole role, const void *packed, const Epilogue *epilogue);
