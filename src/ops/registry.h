/* The registry of operations. The build lists every `const Op op_NAME` of this directory in ops.def. */
#pragma once

#include "graph/graph.h"
#include "kernels/loops.h"

#define OP(name) extern const Op op_##name;
#include "ops.def"
#undef OP

extern const Op pointwise_ops[POINTWISE_COUNT];
#define POINTWISE_OP(name) (&pointwise_ops[POINTWISE_##name])

/* Returns the operation at `index`, or NULL past the end. */
const Op *op_registry_get(int index);

/* Returns the elementwise index of an operation, or POINTWISE_COUNT if it is not elementwise. */
Pointwise op_pointwise_index(const Op *op);
