/* BMP, GIF and TGA through stb_image. It decodes the missing part of a truncated file as zeros, so its input goes
 * through callbacks that record a read past the end. */
#include "io/image.h"

#include "io/elements.h"

#include <stb_image.h>
#include <string.h>

enum { MAX_PIXELS_PER_BYTE = 4096 }; /* the longest string of GIF's LZW */

typedef struct {
    Bytes bytes;
    size_t position;
    const char *prefetch_buffer; /* the destination of the first read; only reads into it may be partial */
    bool truncated;
} Stream;

static int read_bytes(void *context, char *destination, int size) {
    Stream *stream = context;
    size_t count = (size_t)min64(size, (int64_t)(stream->bytes.size - stream->position));
    if (!stream->prefetch_buffer)
        stream->prefetch_buffer = destination;
    stream->truncated |= destination == stream->prefetch_buffer ? count == 0 : count < (size_t)size;
    memcpy(destination, (const char *)stream->bytes.data + stream->position, count);
    stream->position += count;
    return (int)count;
}

static void skip_bytes(void *context, int count) {
    Stream *stream = context;
    stream->position = (size_t)min64((int64_t)stream->position + max64(count, 0), (int64_t)stream->bytes.size);
}

static int is_at_end(void *context) {
    const Stream *stream = context;
    return stream->position == stream->bytes.size;
}

Image stb_decode(Bytes bytes, Error *error) {
    static const stbi_io_callbacks callbacks = {read_bytes, skip_bytes, is_at_end};
    Image image = {0};
    int columns = 0, rows = 0;
    if (!stbi_info_from_callbacks(&callbacks, &(Stream){.bytes = bytes}, &columns, &rows, &image.channels)) {
        fail(error, "its header is corrupt, or names a compression that is not supported");
        return image;
    }
    Shape shape = SHAPE(llabs(rows), columns); /* a top-down BMP has a negative height */
    if (!check_compressed_size(&shape, 8, bytes.size, MAX_PIXELS_PER_BYTE, error))
        return image;
    Stream stream = {.bytes = bytes};
    uint8_t *pixels = stbi_load_from_callbacks(&callbacks, &stream, &columns, &rows, &image.channels, 0);
    shape = image_shape(rows, columns, image.channels);
    if (stream.truncated)
        fail(error, "it is cut short");
    else if (!pixels)
        fail(error, "it cannot be decoded: %s", stbi_failure_reason());
    else
        image.pixels = elements_read((Bytes){pixels, (size_t)shape_count(&shape)},
                                     (NumberType){NUMBER_UNSIGNED, 1, false}, &shape, false, error);
    stbi_image_free(pixels);
    return image;
}
