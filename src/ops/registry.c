#include "ops/registry.h"

static const Op *const operations[] = {
#define OP(name) &op_##name,
#include "ops.def"
#undef OP
};

const Op *op_registry_get(int index) {
    if (index < POINTWISE_COUNT)
        return &pointwise_ops[index];
    return index - POINTWISE_COUNT < LENGTH(operations) ? operations[index - POINTWISE_COUNT] : NULL;
}

Pointwise op_pointwise_index(const Op *op) {
    uintptr_t offset = (uintptr_t)op - (uintptr_t)pointwise_ops;
    return offset < sizeof pointwise_ops ? (Pointwise)(offset / sizeof *op) : POINTWISE_COUNT;
}
