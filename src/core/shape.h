/* Shapes of dense row-major arrays. Rank 0 is a scalar, and every axis has at least one element. */
#pragma once

#include "core/base.h"
#include "core/error.h"

enum { MAX_RANK = 6 };
#define MAX_ELEMENTS (INT64_C(1) << 31)

typedef struct {
    int rank;
    int64_t dim[MAX_RANK];
} Shape;

typedef struct {
    char text[MAX_RANK * 21 + 1];
} ShapeText;

#define SHAPE(...) ((Shape){LENGTH(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

int64_t shape_count(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);

/* Rejects empty axes and element counts above MAX_ELEMENTS, without overflow. */
bool shape_check(const Shape *shape, Error *error);

/* NumPy broadcasting. Returns false if the shapes are incompatible. */
bool shape_broadcast(const Shape *a, const Shape *b, Shape *result);

/* Add or remove a leading axis. shape_prepend requires rank < MAX_RANK. */
Shape shape_prepend(int64_t first, const Shape *shape);
Shape shape_drop_first(const Shape *shape);

/* Formats a shape for messages, as "28x27" or "a scalar": shape_text(&shape).text */
ShapeText shape_text(const Shape *shape);
