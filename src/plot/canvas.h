/* Drawing on an sRGB image. x points right and y down, and pixel (i, j) covers [i, i + 1] by [j, j + 1].
 *
 * A shape's coverage is accumulated per pixel and then blended once, so edges are antialiased and a translucent line
 * does not darken where it crosses itself. All coordinates are safe: a non-finite point is a gap in a line. */
#pragma once

#include "core/tensor.h"

enum { CANVAS_MAX_PIXELS = 1 << 26, CANVAS_MAX_SIDE = 1 << 15 };

typedef struct {
    double x, y;
} Point;

/* Whole pixels; right and bottom are excluded. */
typedef struct {
    int left, top, right, bottom;
} Box;

typedef struct {
    uint8_t rgb[3];
    float opacity;
} Paint;

typedef struct {
    int width, height;
    Box clip; /* nothing is drawn outside it; it lies within the image */
    uint8_t *pixels;
} Canvas;

static inline uint8_t *canvas_pixel(const Canvas *canvas, int x, int y) {
    return canvas->pixels + 3 * ((size_t)y * (size_t)canvas->width + (size_t)x);
}

/* The pixels that a rectangle touches, within the clip. */
Box canvas_clip_box(const Canvas *canvas, Point low, Point high);

/* Blends one pixel, or nothing outside the clip. */
void canvas_blend(Canvas *canvas, int x, int y, Paint paint, float coverage);

void canvas_draw_rectangle(Canvas *canvas, Box box, Paint paint);
void canvas_draw_disc(Canvas *canvas, Point center, double radius, Paint paint);

typedef struct {
    double width;
    double dash; /* the period of the dashes, or 0 for a solid line */
} Stroke;

/* Both return false if allocation fails. The polygon is closed implicitly. */
bool canvas_draw_line(Canvas *canvas, const Point *points, int64_t count, Stroke stroke, Paint paint);
bool canvas_draw_polygon(Canvas *canvas, const Point *points, int64_t count, Paint paint);
