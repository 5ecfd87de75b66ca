#include "plot/colormap.h"

#include <math.h>
#include <string.h>

const char *const colormap_names[] = {"sequential", "sd", "diverging", "density", "grey", NULL};

enum { KNOTS = 9 };

/* Evenly spaced knots, with hues in degrees. A negative chroma is the opposite hue, which lets a path cross white. */
typedef struct {
    double lightness[3]; /* at the start, the middle and the end */
    double chroma[KNOTS], hue[KNOTS];
    uint8_t missing[3];
} Path;

static const Path PATHS[COLORMAP_COUNT] = {
    [COLORMAP_SEQUENTIAL] = {{0.27, 0.60, 0.93},
                             {0.125, 0.135, 0.115, 0.09, 0.10, 0.13, 0.17, 0.19, 0.18},
                             {308, 288, 262, 228, 194, 168, 146, 123, 103},
                             {200, 200, 200}},
    [COLORMAP_SD] = {{0.13, 0.555, 0.98},
                     {0.03, 0.10, 0.155, 0.175, 0.18, 0.185, 0.16, 0.125, 0.07},
                     {275, 288, 305, 328, 354, 380, 404, 432, 464},
                     {170, 178, 182}},
    [COLORMAP_DIVERGING] = {{0.38, 0.98, 0.38},
                            {-0.11, -0.135, -0.11, -0.06, 0, 0.065, 0.135, 0.18, 0.145},
                            {80, 72, 62, 55, 52, 50, 40, 28, 18},
                            {150, 150, 150}},
    [COLORMAP_DENSITY] = {{1, 0.65, 0.30},
                          {0, 0.04, 0.07, 0.095, 0.115, 0.13, 0.14, 0.135, 0.115},
                          {195, 205, 218, 230, 240, 248, 256, 264, 272},
                          {170, 170, 170}},
    [COLORMAP_GRAY] = {.missing = {168, 190, 214}},
};

static double interpolate_knots(const double *knots, int count, double fraction) {
    double position = fraction * (count - 1);
    int knot = (int)fmin(position, count - 2);
    return knots[knot] + (position - knot) * (knots[knot + 1] - knots[knot]);
}

static uint8_t encode_srgb(double linear) {
    linear = fmax(0, fmin(1, linear));
    return (uint8_t)lround(255 * (linear <= 0.0031308 ? 12.92 * linear : 1.055 * pow(linear, 1 / 2.4) - 0.055));
}

static void compute_path_color(const Path *path, double fraction, uint8_t rgb[3]) {
    double lightness = interpolate_knots(path->lightness, 3, fraction),
           chroma = interpolate_knots(path->chroma, KNOTS, fraction);
    double hue = interpolate_knots(path->hue, KNOTS, fraction) * M_PI / 180, a = chroma * cos(hue),
           b = chroma * sin(hue);
    double l = pow(lightness + 0.3963377774 * a + 0.2158037573 * b, 3);
    double m = pow(lightness - 0.1055613458 * a - 0.0638541728 * b, 3);
    double s = pow(lightness - 0.0894841775 * a - 1.2914855480 * b, 3);
    rgb[0] = encode_srgb(4.0767416621 * l - 3.3077115913 * m + 0.2309699292 * s);
    rgb[1] = encode_srgb(-1.2684380046 * l + 2.6097574011 * m - 0.3413193965 * s);
    rgb[2] = encode_srgb(-0.0041960863 * l - 0.7034186147 * m + 1.7076147010 * s);
}

static void fill_colors(Colormap map, uint8_t colors[COLORMAP_SIZE][3]) {
    for (int i = 0; i < COLORMAP_SIZE; i++) {
        double fraction = i / (COLORMAP_SIZE - 1.0);
        if (map == COLORMAP_GRAY) /* the sRGB ramp is nearly uniform, and leaves photographs unchanged */
            memset(colors[i], (int)lround(255 * fraction), 3);
        else
            compute_path_color(&PATHS[map], fraction, colors[i]);
    }
}

const uint8_t *colormap_get_color(Colormap map, double fraction) {
    static uint8_t colors[COLORMAP_COUNT][COLORMAP_SIZE][3];
    static bool ready[COLORMAP_COUNT];
    if (!ready[map])
        fill_colors(map, colors[map]);
    ready[map] = true;
    if (isnan(fraction))
        return PATHS[map].missing;
    return colors[map][fraction <= 0 ? 0 : fraction >= 1 ? COLORMAP_SIZE - 1 : (int)(fraction * COLORMAP_SIZE)];
}
