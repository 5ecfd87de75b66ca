/* PNG through libpng. */
#include "io/image.h"

#include "io/elements.h"

#include <png.h>
#include <string.h>

static png_image describe_image(int width, int height) {
    return (png_image){.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)width,
                       .height = (png_uint_32)height,
                       .format = PNG_FORMAT_RGB,
                       .flags = PNG_IMAGE_FLAG_FAST};
}

size_t png_encoded_bound(int width, int height) {
    png_image image = describe_image(width, height);
    return PNG_IMAGE_PNG_SIZE_MAX(image);
}

size_t png_encode(const uint8_t *pixels, int width, int height, void *out, Error *error) {
    png_image image = describe_image(width, height);
    png_alloc_size_t size = png_encoded_bound(width, height);
    if (png_image_write_to_memory(&image, out, &size, 0, pixels, 0, NULL))
        return size;
    fail(error, "%s", image.message);
    return 0;
}

/* libpng reports errors by longjmp, so all that must be freed is kept here. */
typedef struct {
    Bytes bytes;
    size_t position;
    uint8_t *pixels;
    Tensor *tensor;
    Error *error;
} Reader;

static void read_bytes(png_structp png, png_bytep out, size_t size) {
    Reader *reader = png_get_io_ptr(png);
    if (size > reader->bytes.size - reader->position)
        png_error(png, "it is cut short");
    memcpy(out, (const char *)reader->bytes.data + reader->position, size);
    reader->position += size;
}

static void on_error(png_structp png, png_const_charp message) {
    fail(png_get_error_ptr(png), "bad PNG: %s", message);
    png_longjmp(png, 1);
}

/* Warnings concern chunks that hold no pixels. */
static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

/* Asks for one sample in each byte or pair of bytes. */
static void set_transformations(png_structp png, png_infop info, bool indices) {
    int depth = png_get_bit_depth(png, info), type = png_get_color_type(png, info);
    if (type == PNG_COLOR_TYPE_PALETTE && !indices)
        png_set_palette_to_rgb(png);
    else if (type == PNG_COLOR_TYPE_GRAY && (depth == 2 || depth == 4))
        png_set_expand_gray_1_2_4_to_8(png);
    else
        png_set_packing(png);
}

static bool read_pixels(png_structp png, png_infop info, bool indices, Reader *reader) {
    png_read_info(png, info);
    size_t rows = png_get_image_height(png, info);
    Shape shape = SHAPE((int64_t)rows, png_get_image_width(png, info));
    int bits = png_get_bit_depth(png, info) * png_get_channels(png, info);
    if (!check_compressed_size(&shape, bits, reader->bytes.size, DEFLATE_RATIO, reader->error))
        return false;
    set_transformations(png, info, indices);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    size_t stride = png_get_rowbytes(png, info);
    reader->pixels = calloc(rows, stride);
    if (!reader->pixels)
        return fail(reader->error, "not enough memory");
    for (size_t row = 0; row < rows * (size_t)passes; row++)
        png_read_row(png, reader->pixels + row % rows * stride, NULL);
    png_read_end(png, NULL);

    NumberType type = {NUMBER_UNSIGNED, png_get_bit_depth(png, info) / 8, true};
    shape = image_shape(shape.dim[0], shape.dim[1], png_get_channels(png, info));
    reader->tensor = elements_read((Bytes){reader->pixels, rows * stride}, type, &shape, false, reader->error);
    return reader->tensor != NULL;
}

static void try_read_pixels(png_structp png, png_infop info, bool indices, Reader *reader) {
    if (setjmp(png_jmpbuf(png)) == 0)
        read_pixels(png, info, indices, reader);
}

Image png_decode(Bytes bytes, bool indices, Error *error) {
    Reader reader = {.bytes = bytes, .error = error};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (info) {
        png_set_read_fn(png, &reader, read_bytes);
        png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL,
                                    -1); /* text and profiles are never decompressed */
        try_read_pixels(png, info, indices, &reader);
    } else {
        fail(error, "not enough memory");
    }
    Image image = {reader.tensor, png_get_channels(png, info)};
    png_destroy_read_struct(&png, &info, NULL);
    free(reader.pixels);
    return image;
}
