/* TIFF through libtiff. A page is divided into chunks, strips or tiles, that hold all channels or one each. libtiff
 * undoes the compression, the predictor and the byte order; samples of other than 8, 16, 32 or 64 bits are unpacked
 * here. The pages are visited twice: to validate and count them, and then to decode them. */
#include "io/tiff_page.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LZW_RATIO = 1400, ANY_RATIO = 1 << 16 };

typedef struct {
    TIFF *tiff;
    size_t file_size;
    bool raw_samples;
    TiffMetadata *metadata;
    TiffPage first_page, previous_page;
    int64_t frame_count; /* visited so far */
    Tensor *result;      /* NULL in the first pass */
    Error *error;
} Reader;

/* libtiff's handlers are global, so its first error is stored here. */
static Error libtiff_error;

/* Set when a tag that affects the result lies beyond the end of the file, which libtiff only warns of. */
static bool has_truncated_tag;

static void on_error(const char *module, const char *format, va_list arguments) {
    (void)module;
    if (!libtiff_error.text[0])
        vsnprintf(libtiff_error.text, sizeof libtiff_error.text, format, arguments);
}

/* After these warnings libtiff substitutes data: for corrupt JPEG, fax or PackBits streams, or missing chunk offsets.
 */
static void on_warning(const char *module, const char *format, va_list arguments) {
    static const char *const prefixes[] = {"JPEGLib", "Fax", "PackBitsDecode", "TIFFFetchStripThing"};
    for (int i = 0; module && i < LENGTH(prefixes); i++)
        if (strncmp(module, prefixes[i], strlen(prefixes[i])) == 0) {
            on_error(module, format, arguments);
            return;
        }
    static const char *const tag_names[] = {"ImageDescription", "ColorMap", "Tag 42113", "GDALNoDataValue"};
    Error warning;
    vsnprintf(warning.text, sizeof warning.text, format, arguments);
    for (int i = 0; i < LENGTH(tag_names); i++)
        has_truncated_tag |= strstr(warning.text, "IO error") && strcasestr(warning.text, tag_names[i]);
}

static bool fail_with_libtiff_error(Error *error) {
    return fail(error, "bad TIFF: %s", libtiff_error.text[0] ? libtiff_error.text : "it is cut short");
}

static int64_t count_planes(const TiffPage *page) {
    return page->planar == PLANARCONFIG_SEPARATE ? page->samples_per_pixel : 1;
}

static size_t get_row_bytes(const TiffPage *page) {
    return (size_t)divide_up((int64_t)page->chunk_columns * page->samples_per_pixel / count_planes(page) * page->bits,
                             8);
}

static uint32_t count_chunks(TIFF *tiff) {
    return TIFFIsTiled(tiff) ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
}

/* A sparse file omits the chunks that hold only the no-data value, or only zeros. */
static bool is_omitted(TIFF *tiff, uint32_t chunk) {
    return TIFFGetStrileOffset(tiff, chunk) == 0 && TIFFGetStrileByteCount(tiff, chunk) == 0;
}

static double get_max_compression_ratio(TIFF *tiff, const TiffPage *page) {
    for (uint32_t chunk = 0, count = count_chunks(tiff); chunk < count; chunk++)
        if (is_omitted(tiff, chunk))
            return ANY_RATIO;
    switch (page->compression) {
    case COMPRESSION_NONE:
        return 1;
    case COMPRESSION_LZW:
    case COMPRESSION_PACKBITS:
    case COMPRESSION_DEFLATE:
    case COMPRESSION_ADOBE_DEFLATE:
        return LZW_RATIO;
    default:
        return ANY_RATIO;
    }
}

/* Samples that follow each other with no padding, the most significant bit first. */
static void unpack_bits(const uint8_t *from, int bits, int64_t count, Tensor *to, int64_t first, int64_t stride) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t value = 0;
        for (int64_t bit = i * bits; bit < (i + 1) * bits; bit++)
            value = value << 1 | (from[bit / 8] >> (7 - bit % 8) & 1);
        tensor_set(to, first + i * stride, value);
    }
}

/* Decodes the first `size` bytes of a chunk. Frames after the first are uncompressed and contiguous. */
static bool read_chunk(TIFF *tiff, const TiffPage *page, int64_t frame, uint32_t chunk, void *buffer, tmsize_t size) {
    uint64_t offset = TIFFGetStrileOffset(tiff, chunk);
    if (offset == 0)
        return false;
    if (frame == 0) {
        tmsize_t capacity = (tmsize_t)(get_row_bytes(page) * page->chunk_rows);
        return (TIFFIsTiled(tiff) ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff, chunk, buffer, capacity) >= size;
    }
    offset += (uint64_t)(frame * count_planes(page)) * page->rows * get_row_bytes(page);
    void *stored = TIFFIsTiled(tiff) ? NULL : malloc((size_t)size);
    bool succeeded = stored && pread(TIFFFileno(tiff), stored, (size_t)size, (off_t)offset) == size &&
                     TIFFReadFromUserBuffer(tiff, chunk, stored, size, buffer, size);
    free(stored);
    return succeeded;
}

static bool read_chunks(TIFF *tiff, const TiffPage *page, int64_t frame, uint8_t *buffer, Tensor *to, int64_t start) {
    int64_t planes = count_planes(page), row_bytes = (int64_t)get_row_bytes(page);
    int64_t chunks_per_row = divide_up(page->columns, page->chunk_columns),
            chunks_per_column = divide_up(page->rows, page->chunk_rows);
    for (uint32_t chunk = 0; chunk < planes * chunks_per_column * chunks_per_row; chunk++) {
        int64_t left = chunk % chunks_per_row * page->chunk_columns,
                top = chunk / chunks_per_row % chunks_per_column * page->chunk_rows;
        int64_t rows = min64(page->chunk_rows, page->rows - top), plane = chunk / (chunks_per_row * chunks_per_column);
        int64_t count = min64(page->chunk_columns, page->columns - left) * page->samples_per_pixel / planes;
        bool omitted = is_omitted(tiff, chunk);
        if (!omitted && !read_chunk(tiff, page, frame, chunk, buffer, rows * row_bytes))
            return false;
        for (int64_t row = 0; row < rows; row++) {
            int64_t first = start + ((top + row) * page->columns + left) * page->samples_per_pixel + plane;
            if (omitted)
                for (int64_t i = 0; i < count; i++)
                    tensor_set(to, first + i * planes, page->has_nodata ? NAN : 0);
            else if (page->bits % 8)
                unpack_bits(buffer + row * row_bytes, page->bits, count, to, first, planes);
            else
                elements_decode(buffer + row * row_bytes, tiff_get_sample_type(page), count, to, first, planes);
        }
    }
    return !libtiff_error.text[0];
}

/* Writes the stored samples of one frame from element `start` of `to`. */
static bool read_samples(Reader *reader, const TiffPage *page, int64_t frame, Tensor *to, int64_t start) {
    uint8_t *buffer = calloc(page->chunk_rows, get_row_bytes(page));
    if (!buffer)
        return fail(reader->error, "not enough memory");
    bool succeeded = read_chunks(reader->tiff, page, frame, buffer, to, start);
    free(buffer);
    return succeeded || fail_with_libtiff_error(reader->error);
}

/* Returns the stored samples of one frame, or NULL. */
static Tensor *read_sample_tensor(Reader *reader, const TiffPage *page, int64_t frame) {
    Shape shape = SHAPE(page->rows, page->columns, page->samples_per_pixel);
    Tensor *samples = tensor_new(&shape, number_dtype(tiff_get_sample_type(page)), reader->error);
    if (samples && read_samples(reader, page, frame, samples, 0))
        return samples;
    tensor_release(samples);
    return NULL;
}

static bool read_frame(Reader *reader, const TiffPage *page, int64_t frame) {
    int64_t length = (int64_t)page->rows * page->columns * page->channels;
    int64_t start = (reader->frame_count + frame) * length;
    if (start + length > tensor_count(reader->result))
        return fail(reader->error, "it changed while it was being read");
    if (!tiff_needs_conversion(page))
        return read_samples(reader, page, frame, reader->result, start);
    Tensor *samples = read_sample_tensor(reader, page, frame);
    if (samples)
        tiff_convert_frame(page, samples, reader->result, start);
    tensor_release(samples);
    return samples != NULL;
}

/* A transparency mask follows its page, and is 0 where that has no data. */
static bool apply_mask(Reader *reader, const TiffPage *mask_page) {
    const TiffPage *page = &reader->previous_page;
    int64_t pixel_count = (int64_t)page->rows * page->columns;
    if (reader->frame_count == 0 || mask_page->rows != page->rows || mask_page->columns != page->columns)
        return fail(reader->error, "its transparency mask does not follow a page of the same size");
    Tensor *mask = read_sample_tensor(reader, mask_page, 0);
    for (int64_t i = 0; mask && i < pixel_count * page->channels; i++) {
        int64_t pixel = i / page->channels;
        int64_t destination = (reader->frame_count - 1) * pixel_count + tiff_orient_index(page, pixel);
        if (tensor_get(mask, pixel * mask_page->samples_per_pixel) == 0)
            tensor_set(reader->result, destination * page->channels + i % page->channels, NAN);
    }
    tensor_release(mask);
    return mask != NULL;
}

/* Rejects, before any allocation, a page that the file is too small to hold. */
static bool check_page_size(const Reader *reader, const TiffPage *page, int64_t frame_count) {
    Shape frames = SHAPE(frame_count, page->rows, page->columns), chunk = SHAPE(page->chunk_rows, page->chunk_columns);
    Shape declared = frame_count == 1 ? shape_drop_first(&frames) : frames;
    double bits = (double)page->bits * page->samples_per_pixel, ratio = get_max_compression_ratio(reader->tiff, page);
    return check_compressed_size(&declared, bits, reader->file_size, ratio, reader->error) &&
           check_compressed_size(&chunk, bits, reader->file_size, ratio, reader->error);
}

static bool have_same_layout(const TiffPage *a, const TiffPage *b) {
    Shape shape_a = tiff_get_frame_shape(a), shape_b = tiff_get_frame_shape(b);
    return shape_equal(&shape_a, &shape_b) && a->bits == b->bits && a->format == b->format;
}

static bool visit_page(Reader *reader) {
    TiffPage page;
    uint32_t subfile_type = 0;
    TIFFGetField(reader->tiff, TIFFTAG_SUBFILETYPE, &subfile_type);
    if (subfile_type & FILETYPE_REDUCEDIMAGE)
        return true;
    const TiffPage *first_page = reader->frame_count > 0 ? &reader->first_page : NULL;
    if (!tiff_describe_page(reader->tiff, first_page, reader->raw_samples, &page, reader->error))
        return false;
    if (subfile_type & FILETYPE_MASK)
        return check_page_size(reader, &page, 1) && (!reader->result || apply_mask(reader, &page));
    if (!first_page && !reader->result) {
        reader->first_page = page;
        *reader->metadata = (TiffMetadata){strdup(page.description), page.color_channels == 3};
    }
    if (!have_same_layout(&reader->first_page, &page))
        return fail(reader->error, "its page %lld differs from the first in size or type",
                    (long long)reader->frame_count + 1);
    if (!check_page_size(reader, &page, reader->frame_count + page.frame_count))
        return false;
    /* An invalid optional tag is harmless, but not if it may be the reason why a chunk has no offset. */
    for (uint32_t chunk = 0; libtiff_error.text[0] && chunk < count_chunks(reader->tiff); chunk++)
        if (is_omitted(reader->tiff, chunk))
            return fail_with_libtiff_error(reader->error);
    libtiff_error.text[0] = 0;
    for (int64_t frame = 0; reader->result && frame < page.frame_count; frame++)
        if (!read_frame(reader, &page, frame))
            return false;
    reader->previous_page = page;
    reader->frame_count += page.frame_count;
    return true;
}

static bool visit_pages(Reader *reader) {
    reader->frame_count = 0;
    for (bool more = TIFFSetDirectory(reader->tiff, 0); more; more = TIFFReadDirectory(reader->tiff)) {
        if (!visit_page(reader))
            return false;
        libtiff_error.text[0] = 0;
    }
    /* A broken link to the next page would otherwise shorten the stack. */
    if (libtiff_error.text[0] || has_truncated_tag)
        return fail_with_libtiff_error(reader->error);
    return reader->frame_count > 0 || fail(reader->error, "it has only reduced-resolution pages and masks");
}

static bool read_pages(Reader *reader) {
    if (!visit_pages(reader))
        return false;
    int64_t frame_count = reader->frame_count;
    Shape shape = tiff_get_frame_shape(&reader->first_page);
    shape = frame_count > 1 ? shape_prepend(frame_count, &shape) : shape;
    reader->result = tensor_new(&shape, number_dtype(tiff_get_sample_type(&reader->first_page)), reader->error);
    return reader->result && visit_pages(reader) &&
           (reader->frame_count == frame_count || fail(reader->error, "it changed while it was being read"));
}

Image tiff_read(const char *path, bool raw_samples, TiffMetadata *metadata, Error *error) {
    TIFFSetErrorHandler(on_error);
    TIFFSetWarningHandler(on_warning);
    libtiff_error.text[0] = 0;
    has_truncated_tag = false;
    *metadata = (TiffMetadata){0};
    struct stat status;
    TIFF *tiff = stat(path, &status) == 0 ? TIFFOpen(path, "rm") : NULL; /* not mapped: the file may shrink */
    if (!tiff) {
        fail_with_libtiff_error(error);
        return (Image){NULL, 0};
    }
    Reader reader = {tiff, (size_t)status.st_size, raw_samples, metadata, .error = error};
    bool succeeded = read_pages(&reader);
    TIFFClose(tiff);
    if (!succeeded)
        tensor_release(reader.result);
    return (Image){succeeded ? reader.result : NULL, reader.first_page.channels};
}
