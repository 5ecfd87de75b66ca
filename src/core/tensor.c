#include "core/tensor.h"

#include "core/threads.h"

#include <string.h>

/* The header and the elements share one allocation. malloc is faster than aligned_alloc, and usually reuses the block
 * of the last freed tensor of the same size, which is still in cache. */
Tensor *tensor_new(const Shape *shape, DType dtype, Error *error) {
    if (!shape_check(shape, error))
        return NULL;
    size_t bytes = sizeof(Tensor) + (size_t)shape_count(shape) * dtype_size(dtype) + (size_t)2 * ALIGNMENT;
    Tensor *tensor = malloc(bytes);
    advise_huge_pages(tensor, bytes);
    if (!tensor) {
        fail(error, "not enough memory for a tensor of %s", shape_text(shape).text);
        return NULL;
    }
    char *header_end = (char *)(tensor + 1);
    *tensor = (Tensor){
        .shape = *shape, .dtype = dtype, .data = header_end + -(uintptr_t)header_end % ALIGNMENT, .references = 1};
    return tensor;
}

Tensor *tensor_copy(const Tensor *tensor, DType dtype, Error *error) {
    Tensor *copy = tensor_new(&tensor->shape, dtype, error);
    if (copy)
        elements_convert(tensor_count(tensor), tensor->data, tensor->dtype, copy->data, dtype);
    return copy;
}

Tensor *tensor_retain(Tensor *tensor) {
    tensor->references++;
    return tensor;
}

void tensor_release(Tensor *tensor) {
    if (!tensor || --tensor->references > 0)
        return;
    if (tensor->mirror)
        tensor->mirror->release(tensor->mirror);
    free(tensor);
}

bool tensor_fetch(Tensor *tensor, Error *error) {
    if (!tensor->mirror || !tensor->mirror->host_stale)
        return true;
    tensor->mirror->host_stale = !tensor->mirror->fetch(tensor, error);
    return !tensor->mirror->host_stale;
}

void tensor_mark_modified(Tensor *tensor) {
    if (!tensor->mirror)
        return;
    tensor->mirror->host_stale = false;
    tensor->mirror->device_stale = true;
}

enum { TASK_BYTES = 256 << 10 };

typedef struct {
    const char *from;
    char *to;
    int64_t bytes;
} CopyJob;

static bool copy_task(void *context, int64_t task) {
    const CopyJob *copy = context;
    int64_t first = task * TASK_BYTES;
    memcpy(copy->to + first, copy->from + first, (size_t)min64(TASK_BYTES, copy->bytes - first));
    return true;
}

MULTIVERSIONED static void convert_dtype(int64_t count, const void *from, void *to, DType to_type) {
    if (to_type == FLOAT32)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i] = (float)((const double *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i] = ((const float *)from)[i];
}

void elements_convert(int64_t count, const void *from, DType from_type, void *to, DType to_type) {
    int64_t bytes = count * (int64_t)dtype_size(to_type);
    if (from_type != to_type)
        convert_dtype(count, from, to, to_type);
    else if (bytes / TASK_BYTES > 2)
        parallel_for(divide_up(bytes, TASK_BYTES), copy_task, &(CopyJob){from, to, bytes});
    else
        memcpy(to, from, (size_t)bytes);
}
