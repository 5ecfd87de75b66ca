/* The tags of one TIFF page (image file directory), and the mapping that they define from stored samples to pixels. */
#pragma once

#include "io/elements.h"
#include "io/image.h"

#include <tiffio.h>

enum { GDAL_NODATA_TAG = 42113 };

typedef struct {
    uint32_t rows, columns, chunk_rows, chunk_columns; /* as stored; a chunk is a strip or a tile */
    uint16_t samples_per_pixel, bits, format, planar, compression, orientation;
    uint16_t photometric; /* min-is-black if the stored samples are to be returned */
    uint16_t *palette[3]; /* libtiff's, valid until the next page is read */
    int palette_shift;    /* from a palette entry to 8 bits */
    int color_channels;   /* of the result: 1 or 3 */
    int channels;         /* of the result, with the extra samples */
    double nodata;
    bool has_nodata;
    bool is_imagej, is_tifffile; /* the writer of the file */
    int64_t frame_count;         /* above 1 if further frames follow the page's data with no directories of their own */
    const char *description;     /* libtiff's, or "" */
} TiffPage;

/* Reads the tags of the current page. It inherits what writers record in the first page only, unless that is NULL. */
bool tiff_describe_page(TIFF *tiff, const TiffPage *first_page, bool raw_samples, TiffPage *page, Error *error);

NumberType tiff_get_sample_type(const TiffPage *page);

/* The shape of one frame of the result. */
Shape tiff_get_frame_shape(const TiffPage *page);

/* The index, within a frame of the result, of the stored pixel `index`. */
int64_t tiff_orient_index(const TiffPage *page, int64_t index);

bool tiff_needs_conversion(const TiffPage *page);

/* Applies the no-data value, the photometric interpretation and the orientation to one frame of stored samples, and
 * writes the pixels from element `start` of `result`. */
void tiff_convert_frame(const TiffPage *page, const Tensor *samples, Tensor *result, int64_t start);
