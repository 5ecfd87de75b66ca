/* Image decoders. Samples keep their stored range, with no gamma or color profile applied. A grayscale image is rows by
 * columns, row 0 at the top, and any other has its channels as a last axis. */
#pragma once

#include "core/tensor.h"
#include "io/file.h"

/* An upper bound of the size of png_encode's result. */
size_t png_encoded_bound(int width, int height);

/* Encodes rows of red, green and blue bytes, and returns the size, or 0 on failure. */
size_t png_encode(const uint8_t *pixels, int width, int height, void *out, Error *error);

typedef struct {
    Tensor *pixels; /* NULL on failure */
    int channels;
} Image;

/* Grayscale of 2 or 4 bits is scaled to 0 to 255. A palette gives its colors, or with `indices` the indices into it. */
Image png_decode(Bytes bytes, bool indices, Error *error);

Image jpeg_decode(Bytes bytes, Error *error);

/* BMP, TGA, or the first frame of a GIF. */
Image stb_decode(Bytes bytes, Error *error);

typedef struct {
    char *description; /* of the first page, for free(); may be NULL */
    bool is_rgb;       /* the first three channels are red, green and blue */
} TiffMetadata;

/* Several frames become a first axis. With `raw_samples` the photometric interpretation is not applied. */
Image tiff_read(const char *path, bool raw_samples, TiffMetadata *metadata, Error *error);

/* The position of a map in EPSG:4326, in degrees. */
typedef struct {
    double west, north; /* the outer corner of the first pixel */
    double pixel_width, pixel_height;
} Georeference;

typedef struct {
    const char *description;
    const Georeference *georeference; /* with it, NaN means no data; if it is NULL, the pixel size is stored */
    double pixel_width, pixel_height;
    bool is_in_centimeters;
} TiffTags;

enum { TIFF_MAX_CHANNELS = 4 };

/* Encodes pages x rows x columns x channels. Returns a buffer for free(), or NULL on failure. */
void *tiff_encode(const Tensor *pages, const TiffTags *tags, size_t *size, Error *error);

static inline Shape image_shape(int64_t rows, int64_t columns, int channels) {
    return channels == 1 ? SHAPE(rows, columns) : SHAPE(rows, columns, channels);
}

/* One of red, green and blue, from the amounts of its complementary ink and of black ink, all from 0 to max_value. */
static inline double convert_ink(double ink, double black, double max_value) {
    return (double)(uint64_t)((max_value - ink) * (max_value - black) / max_value + 0.5);
}
