/* Image interpolation and its adjoint. Pixel (i, j) lies at the 1-based coordinates (i, j), and the image is extended
 * by zeros. Both axes use the same piecewise polynomial: linear, or Keys' cubic with a = -1/2, which is continuously
 * differentiable and exact for quadratics. */
#pragma once

#include "core/tensor.h"
#include "kernels/isa.h"

/* The width of the zero padding around a plane in scratch memory, which removes all bounds checks. */
enum { INTERPOLATION_HALO = 4 };

/* The number of planes that are processed together. */
enum { INTERPOLATION_GROUP = 4 };

typedef struct {
    int64_t plane_count, height, width, point_count;
    bool cubic;
    int order[2]; /* the order of the derivative along rows and along columns */
    const void *rows, *columns;
} Interpolation;

/* Images are planes x height x width, and values planes x points. `scratch` holds a group with its halo. */
typedef struct {
    void (*interpolate)(const Interpolation *task, const void *image, void *values, void *scratch);
    void (*adjoint)(const Interpolation *task, const void *values, void *image, void *scratch);
} InterpolationLoops;

ISA_DECLARE(const InterpolationLoops, interpolate_float64);
ISA_DECLARE(const InterpolationLoops, interpolate_float32);

static inline int64_t interpolation_scratch_size(const Interpolation *task) {
    return (task->plane_count > 1 ? INTERPOLATION_GROUP : 1) *
           (task->height + INTERPOLATION_HALO + INTERPOLATION_HALO) *
           (task->width + INTERPOLATION_HALO + INTERPOLATION_HALO);
}
