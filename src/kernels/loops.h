/* Vector loops for elementwise operations and for strided copies and sums, for each dtype and instruction set. */
#pragma once

#include "core/tensor.h"
#include "kernels/isa.h"

typedef enum {
#define POINTWISE(name, ...) POINTWISE_##name,
#include "kernels/pointwise.def"
#undef POINTWISE
    POINTWISE_COUNT
} Pointwise;

enum { MAX_OPERANDS = 3, BOX_RANK = 3 };

/* Three axes of a strided array. The other array of a copy or a sum is dense. */
typedef struct {
    int64_t dim[BOX_RANK], stride[BOX_RANK];
} Box;

typedef struct {
    /* `out` may equal an operand, but must not partially overlap one. */
    void (*pointwise[POINTWISE_COUNT])(int64_t count, const void *a, const void *b, const void *c, void *out);
    /* The same with one element of b per row. Only add, sub and mul have it, for rows of half a cache line or of a
     * multiple of one. */
    void (*by_rows[POINTWISE_COUNT])(int64_t rows, int64_t width, const void *a, const void *b, void *out);
    void (*gather)(const Box *box, const void *strided, void *dense);
    void (*accumulate)(const Box *box, const void *dense, void *strided);
} Loops;

ISA_DECLARE(const Loops, loops_float64);
ISA_DECLARE(const Loops, loops_float32);

static inline const Loops *get_loops(DType dtype) {
    return dtype == FLOAT64 ? ISA_DISPATCH(loops_float64) : ISA_DISPATCH(loops_float32);
}
