#include "plot/field.h"

#include <math.h>
#include <string.h>

bool field_find_range(const Tensor *field, bool positive, double *low, double *high) {
    double minimum = INFINITY, maximum = -INFINITY;
    for (int64_t i = 0, count = tensor_count(field); i < count; i++) {
        double value = tensor_get(field, i);
        if (!isfinite(value) || (positive && value <= 0))
            continue;
        minimum = value < minimum ? value : minimum;
        maximum = value > maximum ? value : maximum;
    }
    *low = minimum;
    *high = maximum;
    return minimum <= maximum;
}

bool field_is_drawable(const Shape *shape) {
    return shape->rank == 2 || (shape->rank == 3 && (shape->dim[2] == 3 || shape->dim[2] == 4));
}

typedef struct {
    int64_t first, end;
} CellRange;

/* The cells along one axis whose centers lie in a pixel, or else the one under its center; none outside the field. */
static CellRange find_pixel_cells(int pixel, double start, double stop, int64_t count) {
    double step = (double)count / (stop - start), center = (pixel + 0.5 - start) * step, half = fabs(step) / 2;
    if (!(center >= 0 && center < (double)count))
        return (CellRange){0, 0};
    if (half <= 0.5)
        return (CellRange){(int64_t)center, (int64_t)center + 1};
    return (CellRange){(int64_t)fmax(0, center - half + 0.5), (int64_t)fmin((double)count, center + half + 0.5)};
}

static double average_cells(const Tensor *field, CellRange rows, CellRange columns, int channel) {
    int64_t channels = field->shape.rank == 3 ? field->shape.dim[2] : 1;
    double sum = 0, count = 0;
    for (int64_t row = rows.first; row < rows.end; row++)
        for (int64_t column = columns.first; column < columns.end; column++) {
            double value = tensor_get(field, (row * field->shape.dim[1] + column) * channels + channel);
            sum += isnan(value) ? 0 : value;
            count += !isnan(value);
        }
    return count > 0 ? sum / count : NAN;
}

static double normalize_value(ColorScale scale, double value) {
    if (!scale.logarithmic)
        return (value - scale.low) / (scale.high - scale.low);
    return value <= 0 ? 0 : (log(value) - log(scale.low)) / (log(scale.high) - log(scale.low));
}

static void compute_cell_color(const Tensor *field, CellRange rows, CellRange columns, ColorScale scale, uint8_t *rgb) {
    if (field->shape.rank == 2) {
        memcpy(rgb, colormap_get_color(scale.map, normalize_value(scale, average_cells(field, rows, columns, 0))), 3);
        return;
    }
    for (int channel = 0; channel < 3; channel++) {
        double fraction = normalize_value(scale, average_cells(field, rows, columns, channel));
        rgb[channel] = colormap_get_color(COLORMAP_GRAY, fraction)[channel];
    }
}

static bool ranges_equal(CellRange a, CellRange b) {
    return a.first == b.first && a.end == b.end;
}

enum { STRIP_WIDTH = 256 };

static void draw_row(const Tensor *field, CellRange rows, const CellRange columns[], int count, ColorScale scale,
                     uint8_t *rgb) {
    for (int x = 0; x < count; x++, rgb += 3)
        if (x > 0 && ranges_equal(columns[x], columns[x - 1]))
            memcpy(rgb, rgb - 3, 3);
        else
            compute_cell_color(field, rows, columns[x], scale, rgb);
}

static bool is_empty(CellRange cells) {
    return cells.first >= cells.end;
}

/* Draws strips of columns. A pixel that covers the same cells as its neighbor is copied from it. */
void field_draw(Canvas *canvas, const Tensor *field, Point first, Point last, ColorScale scale) {
    Box box = canvas_clip_box(canvas, (Point){fmin(first.x, last.x), fmin(first.y, last.y)},
                              (Point){fmax(first.x, last.x), fmax(first.y, last.y)});
    for (int left = box.left, count; left < box.right; left += count ? count : 1) {
        CellRange columns[STRIP_WIDTH], above = {0, 0};
        for (count = 0; count < STRIP_WIDTH && left + count < box.right; count++) {
            columns[count] = find_pixel_cells(left + count, first.x, last.x, field->shape.dim[1]);
            if (is_empty(columns[count]))
                break;
        }
        for (int y = box.top; count > 0 && y < box.bottom; y++) {
            CellRange rows = find_pixel_cells(y, first.y, last.y, field->shape.dim[0]);
            if (!is_empty(rows) && ranges_equal(rows, above))
                memcpy(canvas_pixel(canvas, left, y), canvas_pixel(canvas, left, y - 1), 3 * (size_t)count);
            else if (!is_empty(rows))
                draw_row(field, rows, columns, count, scale, canvas_pixel(canvas, left, y));
            above = rows;
        }
    }
}
