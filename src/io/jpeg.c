/* JPEG through libjpeg. It replaces missing or corrupt data with gray and only warns, so a warning is an error here
 * unless the decoded pixels are exact in spite of it. */
#include "io/image.h"

#include "io/elements.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    PIXELS_PER_BIT = 64 * 4, /* a block of 8 by 8 takes at least a bit, and may be subsampled */
    MAX_PREFETCH_BYTES = 16, /* how far the entropy decoder reads ahead */
};

typedef struct {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr error_manager;
    jmp_buf error_jump;
    Bytes bytes;
    Tensor *tensor;
    int channels;
    Error *error;
} Reader;

static void on_error(j_common_ptr decoder) {
    Reader *reader = decoder->client_data;
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    fail(reader->error, "bad JPEG: %s", message);
    longjmp(reader->error_jump, 1);
}

/* Whether the bytes that libjpeg just skipped are padding. After a scan, surplus bytes are also the symptom of corrupt
 * data, so there they must be one repeated value that does not extend far back into the decoded data. */
static bool is_padding(const Reader *reader, int64_t skipped_count) {
    if (reader->decoder.input_scan_number == 0)
        return true;
    const uint8_t *data = reader->bytes.data;
    uintptr_t end = (uintptr_t)reader->decoder.src->next_input_byte - (uintptr_t)data;
    if (end > reader->bytes.size)
        return false;
    int64_t run_length = 0;
    while (run_length < (int64_t)end && data[end - 1 - (size_t)run_length] == data[end - 1])
        run_length++;
    return run_length >= skipped_count && run_length <= skipped_count + MAX_PREFETCH_BYTES;
}

/* Whether no scan is missing. The Huffman decoder has its own warning for a scan that ends early. */
static bool has_all_scans(const struct jpeg_decompress_struct *decoder) {
    if (decoder->arith_code || decoder->input_scan_number == 0)
        return false;
    if (!decoder->progressive_mode)
        return decoder->comps_in_scan == decoder->num_components;
    for (int i = 0; i < decoder->num_components * DCTSIZE2; i++)
        if (!decoder->coef_bits || decoder->coef_bits[i / DCTSIZE2][i % DCTSIZE2] != 0)
            return false;
    return true;
}

static bool is_harmless_warning(const Reader *reader) {
    switch (reader->error_manager.msg_code) {
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL: /* progression parameters that a sequential scan does not use */
        return true;
    case JWRN_EXTRANEOUS_DATA:
        return is_padding(reader, reader->error_manager.msg_parm.i[0]);
    case JWRN_JPEG_EOF:
        return has_all_scans(&reader->decoder);
    default:
        return false;
    }
}

static void on_message(j_common_ptr decoder, int level) {
    if (level < 0 && !is_harmless_warning(decoder->client_data))
        on_error(decoder);
}

/* In place. Files with Adobe's marker store the complement of each ink. */
static void convert_cmyk_to_rgb(JSAMPLE *samples, int64_t pixel_count, bool inverted) {
    int mask = inverted ? MAXJSAMPLE : 0;
    for (int64_t i = 0; i < pixel_count; i++)
        for (int64_t j = 0; j < 3; j++)
            samples[3 * i + j] = (JSAMPLE)convert_ink(samples[4 * i + j] ^ mask, samples[4 * i + 3] ^ mask, MAXJSAMPLE);
}

static bool read_pixels(Reader *reader) {
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, reader->bytes.data, reader->bytes.size);
    jpeg_read_header(decoder, TRUE);
    bool is_cmyk = decoder->out_color_space == JCS_CMYK;
    reader->channels = is_cmyk ? 3 : decoder->num_components;
    if (reader->channels != 1 && reader->channels != 3)
        return fail(reader->error, "it has %d components, expected grayscale, RGB or CMYK", reader->channels);
    Shape shape = SHAPE(decoder->image_height, decoder->image_width);
    if (!check_compressed_size(&shape, 1, reader->bytes.size, PIXELS_PER_BIT, reader->error))
        return false;
    shape = image_shape(shape.dim[0], shape.dim[1], reader->channels);
    reader->tensor = tensor_new(&shape, FLOAT64, reader->error);
    if (!reader->tensor)
        return false;
    jpeg_start_decompress(decoder);
    JSAMPARRAY line = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                                 (JDIMENSION)(shape.dim[1] * decoder->num_components), 1);
    int64_t length = shape.dim[1] * reader->channels;
    for (int64_t row = 0; row < shape.dim[0]; row++) {
        jpeg_read_scanlines(decoder, line, 1);
        if (is_cmyk)
            convert_cmyk_to_rgb(line[0], shape.dim[1], decoder->saw_Adobe_marker);
        elements_decode(line[0], (NumberType){NUMBER_UNSIGNED, 1, false}, length, reader->tensor, row * length, 1);
    }
    return jpeg_finish_decompress(decoder); /* finds the surplus bytes of a corrupt scan */
}

static bool try_read_pixels(Reader *reader) {
    if (setjmp(reader->error_jump) != 0)
        return false;
    return read_pixels(reader);
}

Image jpeg_decode(Bytes bytes, Error *error) {
    Reader reader = {.bytes = bytes, .error = error};
    reader.decoder.err = jpeg_std_error(&reader.error_manager);
    reader.decoder.client_data = &reader;
    reader.error_manager.error_exit = on_error;
    reader.error_manager.emit_message = on_message;
    bool succeeded = try_read_pixels(&reader);
    jpeg_destroy_decompress(&reader.decoder);
    if (!succeeded)
        tensor_release(reader.tensor);
    return (Image){succeeded ? reader.tensor : NULL, reader.channels};
}
