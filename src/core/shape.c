#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int64_t shape_count(const Shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= shape->dim[axis];
    return count;
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof a->dim[0]) == 0;
}

bool shape_check(const Shape *shape, Error *error) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dim[axis] < 1)
            return fail(error, "every axis needs at least one element, but the shape is %s", shape_text(shape).text);
        if (shape->dim[axis] > MAX_ELEMENTS || shape->dim[axis] * count > MAX_ELEMENTS)
            return fail(error, "%s is past the limit of 2^31 elements", shape_text(shape).text);
        count *= shape->dim[axis];
    }
    return true;
}

bool shape_broadcast(const Shape *a, const Shape *b, Shape *result) {
    const Shape *shorter = a->rank < b->rank ? a : b;
    Shape broadcast = a->rank < b->rank ? *b : *a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t size = shorter->dim[axis], *other = &broadcast.dim[axis + broadcast.rank - shorter->rank];
        if (size != *other && size != 1 && *other != 1)
            return false;
        *other = max64(size, *other);
    }
    *result = broadcast;
    return true;
}

Shape shape_prepend(int64_t first, const Shape *shape) {
    Shape result = {shape->rank + 1, {first}};
    memcpy(result.dim + 1, shape->dim, (size_t)shape->rank * sizeof first);
    return result;
}

Shape shape_drop_first(const Shape *shape) {
    Shape result = {.rank = shape->rank - 1};
    memcpy(result.dim, shape->dim + 1, (size_t)result.rank * sizeof result.dim[0]);
    return result;
}

ShapeText shape_text(const Shape *shape) {
    ShapeText result = {"a scalar"};
    size_t used = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64, axis ? "x" : "",
                                 shape->dim[axis]);
    return result;
}
