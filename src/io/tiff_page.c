#include "io/tiff_page.h"

#include <float.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

enum { METAMORPH_PLANES_TAG = 33629, PALETTE_MAX_BITS = 16 };

/* Writers round the text of -FLT_MAX to as few as six digits. */
static const double FLOAT_MAX_TOLERANCE = 1e-5;

/* Returns the element count of a tag that this version of libtiff may not know, or 0 if it is absent. */
static uint32_t get_private_tag(TIFF *tiff, uint32_t tag, TIFFDataType type, const char **data) {
    const TIFFField *field = TIFFFindField(tiff, tag, type);
    uint32_t count = 0;
    if (field && TIFFFieldReadCount(field) == TIFF_VARIABLE2)
        TIFFGetField(tiff, tag, &count, data);
    else if (field && type == TIFF_ASCII && !TIFFFieldPassCount(field) && TIFFGetField(tiff, tag, data))
        count = (uint32_t)strlen(*data);
    return count;
}

static bool read_nodata(TIFF *tiff, const TiffPage *first_page, TiffPage *page, Error *error) {
    const char *data = "";
    char text[128], *end;
    int length = (int)min64(get_private_tag(tiff, GDAL_NODATA_TAG, TIFF_ASCII, &data), sizeof text - 1);
    snprintf(text, sizeof text, "%.*s", length, data);
    double nodata = strtod(text, &end);
    page->has_nodata = text[0] || (first_page && first_page->has_nodata);
    page->nodata = text[0] || !first_page ? nodata : first_page->nodata;
    return !end[strspn(end, " ")] || fail(error, "its GDAL_NODATA tag is not a number");
}

/* tifffile marks a stack that has one directory as {"shape": [...], "truncated": true}. */
static double count_tifffile_frames(const TiffPage *page) {
    json_t *root = json_loads(page->description, 0, NULL), *shape = json_object_get(root, "shape");
    double count = 1;
    if (json_is_true(json_object_get(root, "truncated"))) {
        for (size_t axis = 0; axis < json_array_size(shape); axis++)
            count *= json_number_value(json_array_get(shape, axis));
        count /= (double)page->rows * page->columns * page->samples_per_pixel;
    }
    json_decref(root);
    return count;
}

static int64_t count_frames(TIFF *tiff, const TiffPage *page) {
    const char *planes, *images = page->is_imagej ? strstr(page->description, "\nimages=") : NULL;
    if (page->compression != COMPRESSION_NONE)
        return 1;
    double count = fmax(count_tifffile_frames(page), get_private_tag(tiff, METAMORPH_PLANES_TAG, TIFF_ANY, &planes));
    /* ImageJ writes the directory before the data. Otherwise another tool copied the description with one page. */
    if (images && TIFFCurrentDirectory(tiff) == 0 && TIFFLastDirectory(tiff) &&
        TIFFCurrentDirOffset(tiff) < TIFFGetStrileOffset(tiff, 0))
        count = strtod(images + strlen("\nimages="), NULL);
    return (int64_t)fmin(fmax(count, 1), (double)MAX_ELEMENTS);
}

NumberType tiff_get_sample_type(const TiffPage *page) {
    NumberKind kind = page->format == SAMPLEFORMAT_IEEEFP ? NUMBER_FLOAT
                      : page->format == SAMPLEFORMAT_INT  ? NUMBER_SIGNED
                                                          : NUMBER_UNSIGNED;
    return (NumberType){kind, page->bits / 8, false};
}

static bool check_sample_type(const TiffPage *page, Error *error) {
    NumberType type = tiff_get_sample_type(page);
    bool supported = page->bits % 8 ? type.kind == NUMBER_UNSIGNED && page->bits < 32
                                    : number_type_is_supported(type) && page->bits <= 64;
    return (supported && page->format <= SAMPLEFORMAT_VOID) ||
           fail(error, "its samples of %d bits in format %d are of a type that bgi does not read", page->bits,
                page->format);
}

static bool read_palette(TIFF *tiff, TiffPage *page, Error *error) {
    uint16_t **palette = page->palette;
    if (page->bits > PALETTE_MAX_BITS || !TIFFGetField(tiff, TIFFTAG_COLORMAP, &palette[0], &palette[1], &palette[2]))
        return fail(error, "its photometric interpretation is palette, but it has no color map");
    for (int i = 0; i < 1 << page->bits; i++) {
        if (palette[0][i] != palette[1][i] || palette[0][i] != palette[2][i])
            page->color_channels = 3;
        if ((palette[0][i] | palette[1][i] | palette[2][i]) > UINT8_MAX) /* some writers store 8-bit entries */
            page->palette_shift = 8;
    }
    page->channels += page->color_channels - 1;
    return true;
}

/* Whether the photometric tag only affects display: it is ImageJ's lookup table, tifffile's default for a boolean
 * array, or min-is-white for a sample type that has no maximum to invert from. */
static bool is_display_hint(const TiffPage *page) {
    if (page->photometric != PHOTOMETRIC_MINISWHITE)
        return page->photometric == PHOTOMETRIC_PALETTE && page->is_imagej;
    return page->is_imagej || (page->bits == 1 && page->is_tifffile) ||
           tiff_get_sample_type(page).kind != NUMBER_UNSIGNED;
}

static bool read_photometric(TIFF *tiff, bool raw_samples, TiffPage *page, Error *error) {
    bool is_unsigned = tiff_get_sample_type(page).kind == NUMBER_UNSIGNED;
    if (page->photometric == PHOTOMETRIC_YCBCR) {
        if (page->compression != COMPRESSION_JPEG || page->planar != PLANARCONFIG_CONTIG)
            return fail(error, "its colors are YCbCr; save it as RGB or grayscale");
        TIFFSetField(tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
        page->photometric = PHOTOMETRIC_RGB;
    } else if (page->photometric != PHOTOMETRIC_RGB && (raw_samples || is_display_hint(page))) {
        page->photometric = PHOTOMETRIC_MINISBLACK;
    }
    page->channels = page->samples_per_pixel;
    page->color_channels = page->photometric == PHOTOMETRIC_RGB && page->channels >= 3 ? 3 : 1;
    if (page->photometric == PHOTOMETRIC_PALETTE && is_unsigned)
        return read_palette(tiff, page, error);
    if (page->photometric == PHOTOMETRIC_SEPARATED && is_unsigned && page->channels >= 4 && page->bits <= 32) {
        page->color_channels = 3;
        page->channels--;
        return true;
    }
    return page->photometric <= PHOTOMETRIC_RGB || page->photometric == PHOTOMETRIC_MASK ||
           fail(error,
                "its photometric interpretation %d is not supported; { indices = true } gives the stored samples",
                page->photometric);
}

bool tiff_describe_page(TIFF *tiff, const TiffPage *first_page, bool raw_samples, TiffPage *page, Error *error) {
    uint32_t depth = 1;
    *page = (TiffPage){.photometric = PHOTOMETRIC_MINISBLACK, .description = ""};
    TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &page->rows);
    TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &page->columns);
    TIFFGetField(tiff, TIFFTAG_IMAGEDEPTH, &depth);
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &page->photometric);
    TIFFGetField(tiff, TIFFTAG_IMAGEDESCRIPTION, &page->description);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &page->samples_per_pixel);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &page->bits);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &page->format);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &page->planar);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_COMPRESSION, &page->compression);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &page->orientation);
    if (TIFFIsTiled(tiff)) {
        TIFFGetField(tiff, TIFFTAG_TILELENGTH, &page->chunk_rows);
        TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &page->chunk_columns);
    } else {
        TIFFGetFieldDefaulted(tiff, TIFFTAG_ROWSPERSTRIP, &page->chunk_rows);
        page->chunk_rows = (uint32_t)min64(page->chunk_rows, page->rows);
        page->chunk_columns = page->columns;
    }
    if (depth > 1)
        return fail(error, "its ImageDepth is %u, expected 1; save the volume with one page for each slice", depth);
    page->is_imagej = first_page ? first_page->is_imagej : strstr(page->description, "ImageJ=") == page->description;
    page->is_tifffile = first_page ? first_page->is_tifffile : strstr(page->description, "\"shape\":") != NULL;
    page->frame_count = count_frames(tiff, page);
    return check_sample_type(page, error) && read_nodata(tiff, first_page, page, error) &&
           read_photometric(tiff, raw_samples, page, error);
}

static bool is_transposed(const TiffPage *page) {
    return page->orientation >= ORIENTATION_LEFTTOP;
}

Shape tiff_get_frame_shape(const TiffPage *page) {
    return is_transposed(page) ? image_shape(page->columns, page->rows, page->channels)
                               : image_shape(page->rows, page->columns, page->channels);
}

int64_t tiff_orient_index(const TiffPage *page, int64_t index) {
    /* Orientations 1 to 4 reverse neither axis, the columns, both, and the rows; 5 to 8 transpose first. */
    int corner = (page->orientation - 1) % 4;
    int64_t row = index / page->columns, column = index % page->columns;
    bool transposed = is_transposed(page);
    int64_t height = transposed ? page->columns : page->rows, width = transposed ? page->rows : page->columns;
    int64_t y = transposed ? column : row, x = transposed ? row : column;
    return (corner >= 2 ? height - 1 - y : y) * width + (corner == 1 || corner == 2 ? width - 1 - x : x);
}

bool tiff_needs_conversion(const TiffPage *page) {
    return page->has_nodata || page->orientation != ORIENTATION_TOPLEFT ||
           (page->photometric != PHOTOMETRIC_MINISBLACK && page->photometric != PHOTOMETRIC_RGB);
}

static double get_sample(const TiffPage *page, const Tensor *samples, int64_t index) {
    double value = tensor_get(samples, index), nodata = page->nodata;
    if (samples->dtype == FLOAT32 && fabs(value) == FLT_MAX && fabs(nodata / value - 1) < FLOAT_MAX_TOLERANCE)
        nodata = value;
    return page->has_nodata && value == (samples->dtype == FLOAT32 ? (float)nodata : nodata) ? NAN : value;
}

/* One color channel of the pixel whose samples begin at `first`. */
static double get_color(const TiffPage *page, const Tensor *samples, int64_t first, int channel) {
    double value = get_sample(page, samples, first + (page->photometric == PHOTOMETRIC_PALETTE ? 0 : channel));
    double max_value = (double)(UINT64_MAX >> (64 - page->bits));
    if (isnan(value))
        return value;
    switch (page->photometric) {
    case PHOTOMETRIC_MINISWHITE:
        return max_value - value;
    case PHOTOMETRIC_PALETTE:
        return page->palette[channel][(int)value] >> page->palette_shift;
    case PHOTOMETRIC_SEPARATED: {
        double black = get_sample(page, samples, first + 3);
        return isnan(black) ? black : convert_ink(value, black, max_value);
    }
    default:
        return value;
    }
}

void tiff_convert_frame(const TiffPage *page, const Tensor *samples, Tensor *result, int64_t start) {
    for (int64_t pixel = 0; pixel < (int64_t)page->rows * page->columns; pixel++) {
        int64_t source = pixel * page->samples_per_pixel;
        int64_t destination = start + tiff_orient_index(page, pixel) * page->channels;
        for (int channel = 0; channel < page->channels; channel++)
            tensor_set(result, destination + channel,
                       channel < page->color_channels
                           ? get_color(page, samples, source, channel)
                           : get_sample(page, samples, source + page->samples_per_pixel - page->channels + channel));
    }
}
