#include "plot/text.h"

#include <math.h>
#include <stb_truetype.h>

extern const unsigned char embedded_font[];

static const stbtt_fontinfo *get_font(void) {
    static stbtt_fontinfo info;
    if (!info.data)
        stbtt_InitFont(&info, embedded_font, 0);
    return &info;
}

static float get_font_scale(Text text) {
    return stbtt_ScaleForMappingEmToPixels(get_font(), (float)text.size);
}

/* From the start of one character to the start of the next. */
static double get_advance_width(Text text, int64_t index) {
    int width, bearing;
    stbtt_GetCodepointHMetrics(get_font(), text.codes[index], &width, &bearing);
    if (index + 1 < text.count)
        width += stbtt_GetCodepointKernAdvance(get_font(), text.codes[index], text.codes[index + 1]);
    return (double)get_font_scale(text) * width;
}

double text_measure_width(Text text) {
    double width = 0;
    for (int64_t i = 0; i < text.count; i++)
        width += get_advance_width(text, i);
    return width;
}

static void draw_character(Canvas *canvas, int code, float scale, Point origin, bool upwards, Paint paint) {
    double position = upwards ? -origin.y : origin.x;
    int start = (int)floor(position), baseline = (int)lround(upwards ? origin.x : origin.y);
    int width, height, left, top;
    uint8_t *coverage = stbtt_GetCodepointBitmapSubpixel(get_font(), scale, scale, (float)(position - start), 0, code,
                                                         &width, &height, &left, &top);
    for (int row = 0; coverage && row < height; row++)
        for (int column = 0; column < width; column++) {
            int advance_coordinate = start + left + column, normal_coordinate = baseline + top + row;
            canvas_blend(canvas, upwards ? normal_coordinate : advance_coordinate,
                         upwards ? -1 - advance_coordinate : normal_coordinate, paint,
                         (float)coverage[row * width + column] / 255);
        }
    stbtt_FreeBitmap(coverage, NULL);
}

void text_draw(Canvas *canvas, Text text, Point start, bool upwards, Paint paint) {
    for (int64_t i = 0; i < text.count; i++) {
        if (fabs(start.x) < CANVAS_MAX_SIDE && fabs(start.y) < CANVAS_MAX_SIDE)
            draw_character(canvas, text.codes[i], get_font_scale(text), start, upwards, paint);
        double step = get_advance_width(text, i);
        start = upwards ? (Point){start.x, start.y - step} : (Point){start.x + step, start.y};
    }
}
