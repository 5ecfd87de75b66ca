/* Colormaps. Each is a path through Oklab (Ottosson, 2020) with linear lightness, so it is perceptually uniform, also
 * in grayscale. The diverging map is two such paths that meet at white. */
#pragma once

#include "core/base.h"

enum { COLORMAP_SIZE = 255 }; /* odd, so that a diverging map has a middle */

typedef enum {
    COLORMAP_SEQUENTIAL,
    COLORMAP_SD,
    COLORMAP_DIVERGING,
    COLORMAP_DENSITY,
    COLORMAP_GRAY,
    COLORMAP_COUNT
} Colormap;

extern const char *const colormap_names[COLORMAP_COUNT + 1]; /* ends with NULL */

/* Returns the sRGB color at `fraction`, which is clamped to [0, 1]. NaN gives a color that is not in the map. */
const uint8_t *colormap_get_color(Colormap map, double fraction);
