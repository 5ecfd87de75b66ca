/* The transforms of winograd.h along one axis, on vectors of channels, and the geometry of the tiles.
 *
 * The interpolation points are 0, +-NEAR, +-FAR and infinity. They are exact in float32, and give a smaller rounding
 * error than the usual 1 and 2. */
#pragma once

#include "kernels/conv_product.h"

enum { TILE_OUT = 4, TILE_IN = 6, PLANE_COUNT = TILE_IN * TILE_IN };

/* Padding between planes, so that the 36 stores of a transform do not map to one cache set. */
enum { PLANE_PADDING = 16 };

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* The normalization of the rows of G. */
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

/* B': 6 to 6. */
INLINE void transform_input(const Vector *x, Vector *out) {
    Vector near_even = x[4] - FAR2 * x[2], near_odd = x[3] - FAR2 * x[1];
    Vector far_even = x[4] - NEAR2 * x[2], far_odd = x[3] - NEAR2 * x[1];
    out[0] = NEAR2 * FAR2 * x[0] + (near_even - NEAR2 * x[2]);
    out[1] = near_even + NEAR * near_odd;
    out[2] = near_even - NEAR * near_odd;
    out[3] = far_even + FAR * far_odd;
    out[4] = far_even - FAR * far_odd;
    out[5] = NEAR2 * FAR2 * x[1] + (x[5] - (NEAR2 + FAR2) * x[3]);
}

/* A': 6 to 4. */
INLINE void transform_output(const Vector *m, Vector *out) {
    Vector near_even = m[1] + m[2], near_odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = NEAR * near_odd + FAR * far_odd;
    out[2] = NEAR2 * near_even + FAR2 * far_even;
    out[3] = NEAR2 * NEAR * near_odd + (FAR2 * FAR * far_odd + m[5]);
}

/* A: 4 to 6. */
INLINE void transform_output_adjoint(const Vector *y, Vector *out) {
    Vector near_even = y[0] + NEAR2 * y[2], near_odd = y[1] + NEAR2 * y[3];
    Vector far_even = y[0] + FAR2 * y[2], far_odd = y[1] + FAR2 * y[3];
    out[0] = y[0];
    out[1] = near_even + NEAR * near_odd;
    out[2] = near_even - NEAR * near_odd;
    out[3] = far_even + FAR * far_odd;
    out[4] = far_even - FAR * far_odd;
    out[5] = y[3];
}

/* G: 3 to 6. */
INLINE void transform_weights(const Vector *w, Vector *out) {
    Vector near_even = w[0] + NEAR2 * w[2], far_even = w[0] + FAR2 * w[2];
    out[0] = ZERO_SCALE * w[0];
    out[1] = NEAR_SCALE * (near_even + NEAR * w[1]);
    out[2] = NEAR_SCALE * (near_even - NEAR * w[1]);
    out[3] = FAR_SCALE * (far_even + FAR * w[1]);
    out[4] = FAR_SCALE * (far_even - FAR * w[1]);
    out[5] = w[2];
}

/* G': 6 to 3. */
INLINE void transform_weights_adjoint(const Vector *u, Vector *out) {
    Vector near_even = NEAR_SCALE * (u[1] + u[2]), far_even = FAR_SCALE * (u[3] + u[4]);
    out[0] = ZERO_SCALE * u[0] + near_even + far_even;
    out[1] = NEAR_SCALE * NEAR * (u[1] - u[2]) + FAR_SCALE * FAR * (u[3] - u[4]);
    out[2] = NEAR2 * near_even + FAR2 * far_even + u[5];
}

/* Applies a transform along both axes. The expression READ gives element (i, j) of the input, and the statement WRITE
 * takes `value` as element (i, j) of the result. */
#define TRANSFORM_TILE(transform, in_size, out_size, READ, WRITE)                                                      \
    do {                                                                                                               \
        Vector columns[out_size][in_size], line[TILE_IN], result[TILE_IN];                                             \
        UNROLL for (int64_t j = 0; j < (in_size); j++) {                                                               \
            UNROLL for (int64_t i = 0; i < (in_size); i++) line[i] = (READ);                                           \
            transform(line, result);                                                                                   \
            UNROLL for (int64_t i = 0; i < (out_size); i++) columns[i][j] = result[i];                                 \
        }                                                                                                              \
        UNROLL for (int64_t i = 0; i < (out_size); i++) {                                                              \
            transform(columns[i], result);                                                                             \
            UNROLL for (int64_t j = 0; j < (out_size); j++) {                                                          \
                Vector value = result[j];                                                                              \
                WRITE;                                                                                                 \
            }                                                                                                          \
        }                                                                                                              \
    } while (0)

/* The images on one side of the product. A tile's window starts `pad` before its first output. */
typedef struct {
    int64_t height, width, channels, pad_top, pad_left;
} Images;

typedef struct {
    Images in, out;
    int64_t tile_rows, tile_columns;
} Tiling;

INLINE Tiling make_tiling(const Conv *conv, ConvRole role) {
    Images image = {conv->height, conv->width, conv->channels, 0, 0};
    Images response = {conv->out_height, conv->out_width, conv->filters, 0, 0};
    Tiling tiling = {.in = role == CONV_FORWARD ? image : response, .out = role == CONV_FORWARD ? response : image};
    tiling.in.pad_top = role == CONV_FORWARD ? conv->pad_top : 2 - conv->pad_top;
    tiling.in.pad_left = role == CONV_FORWARD ? conv->pad_left : 2 - conv->pad_left;
    tiling.tile_rows = divide_up(tiling.out.height, TILE_OUT);
    tiling.tile_columns = divide_up(tiling.out.width, TILE_OUT);
    return tiling;
}

/* Writes the offset of each pixel of a tile's window, or -1 outside the image. Tiles are numbered through the batch. */
INLINE void find_window(const Tiling *tiling, const Images *images, int64_t tile, int64_t size, int64_t *offsets) {
    int64_t batch_row = tile / tiling->tile_columns, example = batch_row / tiling->tile_rows;
    int64_t top = batch_row % tiling->tile_rows * TILE_OUT - images->pad_top;
    int64_t left = tile % tiling->tile_columns * TILE_OUT - images->pad_left;
    int64_t first = ((example * images->height + top) * images->width + left) * images->channels;
    bool is_interior = top >= 0 && left >= 0 && top + size <= images->height && left + size <= images->width;
    UNROLL for (int64_t i = 0; i < size; i++) {
        UNROLL for (int64_t j = 0; j < size; j++) offsets[i * size + j] =
            first + (i * images->width + j) * images->channels;
    }
    for (int64_t i = 0; !is_interior && i < size; i++)
        for (int64_t j = 0; j < size; j++)
            if (top + i < 0 || top + i >= images->height || left + j < 0 || left + j >= images->width)
                offsets[i * size + j] = -1;
}

/* Writes the address of each pixel of a tile's window, or `zeros` outside the image. */
INLINE void find_pixels(const Tiling *tiling, const Images *images, int64_t tile, int64_t size, const float *batch,
                        const float *zeros, const float **pixels) {
    int64_t offsets[PLANE_COUNT];
    find_window(tiling, images, tile, size, offsets);
    for (int64_t i = 0; i < size * size; i++)
        pixels[i] = offsets[i] < 0 ? zeros : batch + offsets[i];
}

/* Writes B' x B of consecutive tiles, as planes[36][tile][channel]. `zeros` holds one pixel. */
INLINE void transform_input_tiles(const Tiling *tiling, int64_t first_tile, int64_t tile_count, const float *in,
                                  const float *zeros, float *planes, int64_t plane_pitch) {
    int64_t channels = tiling->in.channels;
    for (int64_t tile = 0; tile < tile_count; tile++) {
        const float *pixels[PLANE_COUNT];
        find_pixels(tiling, &tiling->in, first_tile + tile, TILE_IN, in, zeros, pixels);
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            float *to = planes + tile * channels + channel;
            TRANSFORM_TILE(transform_input, TILE_IN, TILE_IN, load(pixels[i * TILE_IN + j] + channel),
                           (store(to, value), to += plane_pitch));
        }
    }
}
