/* Rasterization of ellipses and polygons with exact area coverage. Pixel (row, column) is the unit square whose top
 * left corner is x = column, y = row, so y points down.
 *
 * A shape's boundary is split into segments that each lie in one pixel. A segment covers part of its pixel and, over
 * its height, all pixels to its right, with a sign given by its orientation. */
#pragma once

#include "core/tensor.h"

/* Coordinates and radii are at most this large, and radii at least its inverse. */
#define RASTER_MAX_COORDINATE 1e9

typedef struct {
    double x, y;
} Vertex;

/* The first radius lies along (cos angle, sin angle). */
typedef struct {
    Vertex center;
    double radii[2], angle;
} Ellipse;

/* A pixel is incremented by coverage * value or, if `over` is set, alpha-blended toward `value` by the coverage. */
typedef struct {
    Tensor *image;
    double value;
    bool over;
} FillStyle;

/* Both return false if allocation fails. A polygon may have either orientation, and is exact unless it
 * self-intersects. */
bool raster_fill_ellipse(const FillStyle *style, const Ellipse *ellipse);
bool raster_fill_polygon(const FillStyle *style, const Vertex *vertices, int64_t count);
