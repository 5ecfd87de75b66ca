/* A view reads a flat array as a row-major one: element (i, j, ...) lies at offset + i stride[0] + j stride[1] + ...
 * Slices, transposes, flips, broadcasts and nearest upsampling are all views, and sums and padding are their adjoints.
 */
#pragma once

#include "kernels/loops.h"

enum { VIEW_RANK = MAX_RANK + 1 }; /* includes the batch axis */

typedef struct {
    int rank;
    int64_t offset, dim[VIEW_RANK], stride[VIEW_RANK];
} View;

View view_contiguous(const Shape *shape);

/* An array of shape `from`, read as the shape `to` that it broadcasts to. */
View view_broadcast(const Shape *from, const Shape *to);

Shape view_shape(const View *view);
int64_t view_count(const View *view);
bool view_equal(const View *a, const View *b);

/* Prepends an axis of `count` examples, `stride` elements apart, and merges all axes that can be merged. */
View view_batched(const View *view, int64_t count, int64_t stride);

/* Returns an equivalent merged view whose first axis partitions an array of `length` elements into equal blocks, with
 * each index accessing only its own block. The first axis may have size 1. */
View view_tiled(const View *view, int64_t length);

/* Whether the elements are contiguous from the offset, and whether all indices lie in [0, length). */
bool view_is_dense(const View *view);
bool view_fits(const View *view, int64_t length);

/* dense[i - begin] = strided[view(i)] for begin <= i < end, on elements of `size` bytes. */
void view_gather(const View *view, const Loops *loops, size_t size, int64_t begin, int64_t end, const void *strided,
                 void *dense);

/* strided[view(i)] += dense[i - begin] for the same range, and for every i. */
void view_add(const View *view, const Loops *loops, size_t size, int64_t begin, int64_t end, const void *dense,
              void *strided);
void view_accumulate(const View *view, DType dtype, const void *dense, void *strided);

int64_t view_index(const View *view, int64_t element);
