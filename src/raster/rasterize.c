#include "raster/rasterize.h"

#include "core/threads.h"

#include <math.h>
#include <string.h>

/* Coverage this close to 0 or 1 is rounding error. Pixels outside a shape must remain bitwise unchanged. */
#define COVERAGE_TOLERANCE 1e-11

/* For each pixel of a shape's bounding box, its coverage minus that of the pixel to its left. */
typedef struct {
    int64_t left, top, right, bottom;
    double *deltas;
} CoverageBuffer;

/* An ellipse given by its half width and half height, its extreme points, and the product of its radii. */
typedef struct {
    Vertex center, half;
    Vertex rightmost, lowest; /* relative to the center */
    double product;
} EllipseExtents;

/* A boundary segment along which x is monotone and y increases: a line, or an arc of `extents`. The interior is to its
 * right for side = 1 and to its left for side = -1. */
typedef struct {
    Vertex top, bottom;
    double side;
    const EllipseExtents *extents;
} Edge;

static double clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static int64_t coverage_get_stride(const CoverageBuffer *buffer) {
    return buffer->right - buffer->left + 1;
}

static bool coverage_initialize(CoverageBuffer *buffer, const Tensor *image, Vertex low, Vertex high) {
    double rows = (double)image->shape.dim[0], columns = (double)image->shape.dim[1];
    *buffer = (CoverageBuffer){(int64_t)clamp(low.x, 0, columns), (int64_t)clamp(low.y, 0, rows),
                               (int64_t)ceil(clamp(high.x, 0, columns)), (int64_t)ceil(clamp(high.y, 0, rows)), NULL};
    size_t bytes = (size_t)((buffer->bottom - buffer->top) * coverage_get_stride(buffer)) * sizeof(double);
    buffer->deltas = thread_scratch(SCRATCH_CALL, bytes);
    return buffer->deltas && memset(buffer->deltas, 0, bytes);
}

static void coverage_composite(const CoverageBuffer *buffer, FillStyle style) {
    void *pixels = style.image->data;
    DType dtype = style.image->dtype;
    for (int64_t row = buffer->top; row < buffer->bottom; row++) {
        const double *delta = buffer->deltas + (row - buffer->top) * coverage_get_stride(buffer);
        int64_t start = row * style.image->shape.dim[1];
        double winding = 0;
        for (int64_t i = start + buffer->left; i < start + buffer->right; i++) {
            winding += *delta++;
            double coverage = fabs(winding), old = element_get(pixels, dtype, i);
            if (coverage > 1 - COVERAGE_TOLERANCE)
                element_set(pixels, dtype, i, style.over ? style.value : old + style.value);
            else if (coverage > COVERAGE_TOLERANCE)
                element_set(pixels, dtype, i, old + coverage * (style.over ? style.value - old : style.value));
        }
    }
}

/* Returns the coordinate, along a grid line and relative to the center, at which the ellipse crosses that line.
 * `fraction` is the line's distance from the center divided by `half`, the extent that is attained at `apex`. */
static double intersect_grid_line(const EllipseExtents *extents, double fraction, double half, double apex,
                                  double sign) {
    return fraction * apex + sign * extents->product / half * sqrt(clamp(1 - fraction * fraction, 0, 1));
}

static Vertex edge_at_y(const Edge *edge, double y) {
    const Vertex top = edge->top, bottom = edge->bottom;
    const EllipseExtents *extents = edge->extents;
    if (y <= top.y || y >= bottom.y)
        return y <= top.y ? top : bottom;
    if (!extents)
        return (Vertex){top.x + (y - top.y) / (bottom.y - top.y) * (bottom.x - top.x), y};
    double fraction = (y - extents->center.y) / extents->half.y;
    return (Vertex){
        extents->center.x + intersect_grid_line(extents, fraction, extents->half.y, extents->lowest.x, -edge->side), y};
}

static double edge_y_at(const Edge *edge, double x) {
    const Vertex top = edge->top, bottom = edge->bottom;
    const EllipseExtents *extents = edge->extents;
    if (!extents)
        return top.y + (x - top.x) / (bottom.x - top.x) * (bottom.y - top.y);
    double fraction = (x - extents->center.x) / extents->half.x, sign = bottom.x > top.x ? edge->side : -edge->side;
    return extents->center.y + intersect_grid_line(extents, fraction, extents->half.x, extents->rightmost.y, sign);
}

/* The area between an arc and its chord, computed on the unit circle of which the ellipse is an affine image. */
static double compute_segment_area(const EllipseExtents *extents, Vertex from, Vertex to) {
    double dy = (to.y - from.y) / extents->half.y;
    double dx = (to.x - from.x - dy * extents->lowest.x) * extents->half.y / extents->product;
    double squared = clamp((dy * dy + dx * dx) / 4, 0, 1), sine = sqrt(squared);
    /* For short arcs the series avoids cancellation. */
    double segment = squared < 1e-3
                         ? sine * squared * (2.0 / 3 + squared * (0.2 + squared * (3.0 / 28 + squared * 5 / 72)))
                         : asin(sine) - sine * sqrt(1 - squared);
    return extents->product * segment;
}

/* Adds the part of an edge that lies within one row, from its left end to its right. */
static void add_edge_in_row(const CoverageBuffer *buffer, const Edge *edge, double *deltas, Vertex from, Vertex end) {
    double low = from.y < end.y ? from.y : end.y, high = from.y < end.y ? end.y : from.y;
    int64_t column = (int64_t)floor(clamp(from.x, (double)buffer->left - 1, (double)buffer->right));
    for (bool last = false; !last && column < buffer->right; column++) {
        double border = (double)column + 1;
        last = end.x <= border;
        Vertex to = last ? end : (Vertex){border, clamp(edge_y_at(edge, border), low, high)};
        double height = edge->side * fabs(to.y - from.y), area = 0;
        if (column >= buffer->left) {
            area = height * (border - (from.x + to.x) / 2) +
                   (edge->extents ? compute_segment_area(edge->extents, from, to) : 0);
            deltas[column - buffer->left] += area;
        }
        deltas[column + 1 - buffer->left] += height - area;
        from = to;
    }
}

static void add_edge(const CoverageBuffer *buffer, Edge edge) {
    int64_t row = (int64_t)clamp(edge.top.y, (double)buffer->top, (double)buffer->bottom);
    Vertex upper = edge_at_y(&edge, (double)row);
    for (; row < buffer->bottom && upper.y < edge.bottom.y; row++) {
        Vertex lower = edge_at_y(&edge, (double)row + 1);
        double *deltas = buffer->deltas + (row - buffer->top) * coverage_get_stride(buffer);
        add_edge_in_row(buffer, &edge, deltas, upper.x < lower.x ? upper : lower, upper.x < lower.x ? lower : upper);
        upper = lower;
    }
}

static EllipseExtents compute_extents(const Ellipse *ellipse) {
    double a = ellipse->radii[0], b = ellipse->radii[1], c = cos(ellipse->angle), s = sin(ellipse->angle);
    Vertex half = {hypot(a * c, b * s), hypot(a * s, b * c)};
    double skew = (a * a - b * b) * c * s;
    return (EllipseExtents){ellipse->center, half, {half.x, skew / half.x}, {skew / half.y, half.y}, a * b};
}

static Vertex translate(Vertex point, double scale, Vertex step) {
    return (Vertex){point.x + scale * step.x, point.y + scale * step.y};
}

bool raster_fill_ellipse(const FillStyle *style, const Ellipse *ellipse) {
    EllipseExtents extents = compute_extents(ellipse);
    CoverageBuffer buffer;
    if (!coverage_initialize(&buffer, style->image, translate(extents.center, -1, extents.half),
                             translate(extents.center, 1, extents.half)))
        return false;
    for (int side = -1; side <= 1; side += 2) {
        Vertex outermost = translate(extents.center, -side, extents.rightmost);
        add_edge(&buffer, (Edge){translate(extents.center, -1, extents.lowest), outermost, side, &extents});
        add_edge(&buffer, (Edge){outermost, translate(extents.center, 1, extents.lowest), side, &extents});
    }
    coverage_composite(&buffer, *style);
    return true;
}

bool raster_fill_polygon(const FillStyle *style, const Vertex *vertices, int64_t count) {
    Vertex low = vertices[0], high = vertices[0];
    for (int64_t i = 1; i < count; i++) {
        low = (Vertex){fmin(low.x, vertices[i].x), fmin(low.y, vertices[i].y)};
        high = (Vertex){fmax(high.x, vertices[i].x), fmax(high.y, vertices[i].y)};
    }
    CoverageBuffer buffer;
    if (!coverage_initialize(&buffer, style->image, low, high))
        return false;
    for (int64_t i = 0; i < count; i++) {
        Vertex from = vertices[i], to = vertices[(i + 1) % count];
        add_edge(&buffer, from.y < to.y ? (Edge){from, to, 1, NULL} : (Edge){to, from, -1, NULL});
    }
    coverage_composite(&buffer, *style);
    return true;
}
