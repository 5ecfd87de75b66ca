/* Draws fields as images, with row 0 at the top. There is no interpolation: an enlarged cell is a block of one color,
 * and a pixel that covers several cells shows the mean of those that are not NaN. */
#pragma once

#include "plot/canvas.h"
#include "plot/colormap.h"

typedef struct {
    Colormap map;
    double low, high; /* the values at the ends of the map */
    bool logarithmic;
} ColorScale;

/* Finds the minimum and maximum of the finite values, or of the positive ones. Returns false if there are none. */
bool field_find_range(const Tensor *field, bool positive, double *low, double *high);

/* Returns whether the shape is rows x columns, or rows x columns x RGB or RGBA. Alpha is ignored. */
bool field_is_drawable(const Shape *shape);

/* Stretches a field between the outer corners of its first and its last cell. */
void field_draw(Canvas *canvas, const Tensor *field, Point first, Point last, ColorScale scale);
