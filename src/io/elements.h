/* Decoding of stored element types. Single and half precision become float32, and everything else float64, which holds
 * integers exactly up to 2^53. */
#pragma once

#include "core/tensor.h"
#include "io/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are written to files as they lie in memory");

/* The letters are NumPy's, with one more for bfloat16. */
typedef enum {
    NUMBER_BOOLEAN = 'b',
    NUMBER_SIGNED = 'i',
    NUMBER_UNSIGNED = 'u',
    NUMBER_FLOAT = 'f',
    NUMBER_BRAIN_FLOAT = 'h',
} NumberKind;

typedef struct {
    NumberKind kind;
    int size; /* in bytes */
    bool big_endian;
} NumberType;

bool number_type_is_supported(NumberType type);
DType number_dtype(NumberType type);

/* Converts `count` values of a known type into the elements first, first + stride, ... of a tensor. */
void elements_decode(const void *from, NumberType type, int64_t count, Tensor *to, int64_t first, int64_t stride);

/* Decodes the array at the start of `bytes`. If they are too few, it fails before any allocation.
 * In column-major order (Fortran, MATLAB) the first axis varies fastest. */
Tensor *elements_read(Bytes bytes, NumberType type, const Shape *shape, bool column_major, Error *error);

/* Like elements_read, from an offset of an open file. */
Tensor *elements_read_file(int file, int64_t offset, NumberType type, const Shape *shape, bool column_major,
                           Error *error);

enum { DEFLATE_RATIO = 1032 }; /* the maximum compression ratio of DEFLATE */

/* Fails if a file of `size` bytes, compressed by at most `ratio`, cannot hold an array with `bits` per element. */
bool check_compressed_size(const Shape *shape, double bits, size_t size, double ratio, Error *error);
