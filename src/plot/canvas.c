#include "plot/canvas.h"

#include "raster/rasterize.h"

#include <math.h>

#define DASH_DUTY_CYCLE 0.625

/* NaN gives the lower bound. */
static double clamp(double value, double low, double high) {
    return value > low ? (value < high ? value : high) : low;
}

static bool is_finite(Point point) {
    return isfinite(point.x) && isfinite(point.y);
}

Box canvas_clip_box(const Canvas *canvas, Point low, Point high) {
    Box clip = canvas->clip, box;
    box.left = (int)clamp(floor(low.x), clip.left, clip.right);
    box.top = (int)clamp(floor(low.y), clip.top, clip.bottom);
    box.right = (int)clamp(ceil(high.x), box.left, clip.right);
    box.bottom = (int)clamp(ceil(high.y), box.top, clip.bottom);
    return box;
}

void canvas_blend(Canvas *canvas, int x, int y, Paint paint, float coverage) {
    Box clip = canvas->clip;
    if (!(coverage > 0) || x < clip.left || x >= clip.right || y < clip.top || y >= clip.bottom)
        return;
    float weight = paint.opacity * (coverage < 1 ? coverage : 1);
    uint8_t *pixel = canvas_pixel(canvas, x, y);
    for (int channel = 0; channel < 3; channel++)
        pixel[channel] = (uint8_t)lrintf((float)pixel[channel] + weight * (float)(paint.rgb[channel] - pixel[channel]));
}

void canvas_draw_rectangle(Canvas *canvas, Box box, Paint paint) {
    for (int y = box.top; y < box.bottom; y++)
        for (int x = box.left; x < box.right; x++)
            canvas_blend(canvas, x, y, paint, 1);
}

/* The pixels within `margin` of the rectangle with corners a and b. */
static Box get_bounding_box(const Canvas *canvas, Point a, Point b, double margin) {
    return canvas_clip_box(canvas, (Point){fmin(a.x, b.x) - margin, fmin(a.y, b.y) - margin},
                           (Point){fmax(a.x, b.x) + margin, fmax(a.y, b.y) + margin});
}

static double compute_length(double x, double y) {
    return sqrt(x * x + y * y);
}

void canvas_draw_disc(Canvas *canvas, Point center, double radius, Paint paint) {
    Box box = get_bounding_box(canvas, center, center, radius + 1);
    for (int y = box.top; y < box.bottom; y++)
        for (int x = box.left; x < box.right; x++) {
            double distance = compute_length(x + 0.5 - center.x, y + 0.5 - center.y);
            canvas_blend(canvas, x, y, paint, (float)clamp(radius + 0.5 - distance, 0, 1));
        }
}

/* Coverage of the pixels in a box. */
typedef struct {
    Box box;
    float *cells;
} Mask;

static Mask allocate_mask(const Canvas *canvas, const Point *points, int64_t count, double margin) {
    Point low = {INFINITY, INFINITY}, high = {-INFINITY, -INFINITY};
    for (int64_t i = 0; i < count; i++) {
        low = (Point){fmin(low.x, points[i].x - margin), fmin(low.y, points[i].y - margin)};
        high = (Point){fmax(high.x, points[i].x + margin), fmax(high.y, points[i].y + margin)};
    }
    Box box = canvas_clip_box(canvas, low, high);
    return (Mask){box, calloc((size_t)(box.right - box.left) * (size_t)(box.bottom - box.top) + 1, sizeof(float))};
}

static float *get_mask_cell(const Mask *mask, int x, int y) {
    return mask->cells + (int64_t)(y - mask->box.top) * (mask->box.right - mask->box.left) + (x - mask->box.left);
}

static void mask_paint_and_free(Mask *mask, Canvas *canvas, Paint paint) {
    for (int y = mask->box.top; y < mask->box.bottom; y++)
        for (int x = mask->box.left; x < mask->box.right; x++)
            if (*get_mask_cell(mask, x, y) != 0)
                canvas_blend(canvas, x, y, paint, fabsf(*get_mask_cell(mask, x, y)));
    free(mask->cells);
}

/* A dash covers the first DASH_DUTY_CYCLE of each period. */
static double compute_dash_coverage(double arc_length, double period) {
    double phase = fmod(arc_length, period);
    return period > 0 ? clamp(fmin(phase, DASH_DUTY_CYCLE * period - phase) + 0.5, 0, 1) : 1;
}

/* Coverage decreases with the distance from the segment, which gives round joins and caps. */
static void cover_segment(const Canvas *canvas, Mask *mask, Point a, Point b, Stroke stroke, double arc_length) {
    double radius = stroke.width / 2 + 0.5, span = compute_length(b.x - a.x, b.y - a.y);
    Point direction = span > 0 ? (Point){(b.x - a.x) / span, (b.y - a.y) / span} : (Point){1, 0};
    Box box = get_bounding_box(canvas, a, b, radius);
    if (!(fabs(direction.y) > 1e-6))
        direction.y = 0;
    for (int y = box.top; y < box.bottom; y++) {
        double dy = y + 0.5 - a.y;
        int first = box.left, end = box.right;
        if (direction.y != 0) {
            double crossing = a.x + dy * direction.x / direction.y, half = radius / fabs(direction.y);
            first = (int)clamp(crossing - half, box.left, box.right);
            end = (int)clamp(crossing + half + 1, first, box.right);
        }
        for (int x = first; x < end; x++) {
            float *cell = get_mask_cell(mask, x, y);
            if (*cell >= 1)
                continue;
            double dx = x + 0.5 - a.x, nearest = clamp(dx * direction.x + dy * direction.y, 0, span);
            double coverage =
                clamp(radius - compute_length(dx - nearest * direction.x, dy - nearest * direction.y), 0, 1);
            if (stroke.dash > 0)
                coverage *= compute_dash_coverage(arc_length + nearest, stroke.dash);
            *cell = coverage > *cell ? (float)coverage : *cell;
        }
    }
}

bool canvas_draw_line(Canvas *canvas, const Point *points, int64_t count, Stroke stroke, Paint paint) {
    Mask mask = allocate_mask(canvas, points, count, stroke.width / 2 + 1);
    if (!mask.cells)
        return false;
    double arc_length = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!is_finite(points[i]))
            continue;
        /* An isolated point is a segment of zero length, drawn as a dot. */
        Point a = points[i], b = i + 1 < count && is_finite(points[i + 1]) ? points[i + 1] : a;
        cover_segment(canvas, &mask, a, b, stroke, arc_length);
        arc_length += compute_length(b.x - a.x, b.y - a.y);
    }
    mask_paint_and_free(&mask, canvas, paint);
    return true;
}

bool canvas_draw_polygon(Canvas *canvas, const Point *points, int64_t count, Paint paint) {
    Mask mask = allocate_mask(canvas, points, count, 1);
    Vertex *vertices = calloc((size_t)count + 1, sizeof *vertices);
    for (int64_t i = 0; vertices && i < count; i++)
        vertices[i] = (Vertex){clamp(points[i].x - mask.box.left, -RASTER_MAX_COORDINATE, RASTER_MAX_COORDINATE),
                               clamp(points[i].y - mask.box.top, -RASTER_MAX_COORDINATE, RASTER_MAX_COORDINATE)};
    Tensor cells = {.shape = SHAPE(mask.box.bottom - mask.box.top, mask.box.right - mask.box.left), .data = mask.cells};
    cells.dtype = FLOAT32;
    bool covered = mask.cells && vertices && raster_fill_polygon(&(FillStyle){&cells, 1, true}, vertices, count);
    free(vertices);
    if (mask.cells)
        mask_paint_and_free(&mask, canvas, paint);
    return covered;
}
