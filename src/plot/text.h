/* One line of text in the embedded font, with kerning and subpixel positioning. `size` is the em size in pixels. */
#pragma once

#include "plot/canvas.h"

enum { TEXT_MAX_SIZE = 512 };

typedef struct {
    const int32_t *codes; /* Unicode code points */
    int64_t count;
    double size;
} Text;

double text_measure_width(Text text);

/* Starts at a point on the baseline, and runs to the right or upwards. */
void text_draw(Canvas *canvas, Text text, Point start, bool upwards, Paint paint);
