/* Dense row-major tensors, reference counted on the main thread. No two tensors share storage. */
#pragma once

#include "core/shape.h"

typedef enum { FLOAT64, FLOAT32 } DType;

typedef struct Tensor Tensor;

/* The device copy of a variable, which keeps weights on the device between training steps. */
typedef struct Mirror {
    bool (*fetch)(Tensor *tensor, Error *error); /* copies the device's values to tensor->data */
    void (*release)(struct Mirror *mirror);
    bool host_stale, device_stale;
} Mirror;

struct Tensor {
    Shape shape;
    DType dtype;
    void *data;
    int references;
    bool variable; /* programs reread it on each run, and may assign to it */
    Mirror *mirror;
};

static inline size_t dtype_size(DType dtype) {
    return dtype == FLOAT64 ? sizeof(double) : sizeof(float);
}

static inline const char *dtype_name(DType dtype) {
    return dtype == FLOAT64 ? "float64" : "float32";
}

/* Returns an uninitialized tensor with one reference. The shape is validated before allocation. */
Tensor *tensor_new(const Shape *shape, DType dtype, Error *error);
Tensor *tensor_copy(const Tensor *tensor, DType dtype, Error *error);
Tensor *tensor_retain(Tensor *tensor);
void tensor_release(Tensor *tensor); /* accepts NULL */

/* Call tensor_fetch before reading a variable's data, and tensor_mark_modified after writing it. */
bool tensor_fetch(Tensor *tensor, Error *error);
void tensor_mark_modified(Tensor *tensor);

static inline int64_t tensor_count(const Tensor *tensor) {
    return shape_count(&tensor->shape);
}

static inline size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)tensor_count(tensor) * dtype_size(tensor->dtype);
}

static inline double element_get(const void *data, DType dtype, int64_t index) {
    return dtype == FLOAT64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

static inline void element_set(void *data, DType dtype, int64_t index, double value) {
    if (dtype == FLOAT64)
        ((double *)data)[index] = value;
    else
        ((float *)data)[index] = (float)value;
}

static inline double tensor_get(const Tensor *tensor, int64_t index) {
    return element_get(tensor->data, tensor->dtype, index);
}

static inline void tensor_set(Tensor *tensor, int64_t index, double value) {
    element_set(tensor->data, tensor->dtype, index, value);
}

void elements_convert(int64_t count, const void *from, DType from_type, void *to, DType to_type);
