/* Cartesian multi-coil MRI, mask fft(sensitivities image) with a centered unitary transform, and its adjoint. Each is
 * the other's derivative; the sensitivities and the mask are constants. One coil at a time stays in the cache, where
 * the same steps as separate operations would each traverse all the coils.
 *
 * The attribute is a sample count. If it is 0, k-space is coils x rows x columns x 2, with zeros outside the mask.
 * Otherwise it is packed: coils x samples x 2, with the mask's nonzero entries in row-major order. */
#include "core/threads.h"
#include "kernels/fft.h"
#include "ops/registry.h"

#include <math.h>
#include <string.h>

enum { PITCH_STEP = 8 }; /* an odd multiple of this spreads the rows of a column over the sets of the cache */
enum { VALUES, SENSITIVITIES, MASK };

#define EXAMPLE_SCAN "{ values = { { { { 1, 2 }, { 0.5, -1 }, { 3, 1 } } } } }, { values = { { 1, 0, 1 } } }"

typedef struct {
    const FftLoops *loops;
    int64_t coil_count, rows, columns, pitch, sample_count;
    size_t number_bytes, buffer_bytes, kspace_bytes; /* the last two are those of one coil */
    bool is_packed;
    char *buffer;     /* rows x pitch, for one coil */
    int64_t *indices; /* of the samples in the buffer */
    int64_t *kspace_indices;
} CoilScan;

static bool set_shape(Node *node, bool is_adjoint, Error *error) {
    const Shape *coils = &node->in[SENSITIVITIES]->shape, *mask = &node->in[MASK]->shape;
    if (coils->rank != 4 || coils->dim[3] != 2 || !shape_equal(mask, &SHAPE(coils->dim[1], coils->dim[2])))
        return fail(error,
                    "the sensitivities are %s and the mask %s, expected coils x rows x columns x 2 and rows x columns",
                    shape_text(coils).text, shape_text(mask).text);
    int64_t sample_count = node->attributes.at[0];
    if (sample_count < 0 || sample_count > shape_count(mask))
        return fail(error, "expected a sample count from 0 to the size of the %s mask", shape_text(mask).text);
    Shape image = SHAPE(coils->dim[1], coils->dim[2], 2);
    Shape kspace = sample_count ? SHAPE(coils->dim[0], sample_count, 2) : *coils;
    const Shape *actual = &node->in[VALUES]->shape, *expected = is_adjoint ? &kspace : &image;
    node->shape = is_adjoint ? image : kspace;
    return shape_equal(actual, expected) ||
           fail(error, "%s is %s, expected %s", is_adjoint ? "kspace" : "the complex image", shape_text(actual).text,
                shape_text(expected).text);
}

static bool prepare_scan(const Call *call, CoilScan *scan) {
    const Node *node = call->node;
    const int64_t *dim = node->in[SENSITIVITIES]->shape.dim;
    int64_t pixel_count = dim[1] * dim[2], packed_count = node->attributes.at[0], count = 0;
    *scan = (CoilScan){get_fft_loops(node->dtype), dim[0], dim[1], dim[2], .is_packed = packed_count > 0};
    scan->number_bytes = 2 * dtype_size(node->dtype);
    scan->pitch = (divide_up(scan->columns, PITCH_STEP) | 1) * PITCH_STEP;
    scan->buffer_bytes = (size_t)(scan->rows * scan->pitch) * scan->number_bytes;
    scan->kspace_bytes = (size_t)(scan->is_packed ? packed_count : pixel_count) * scan->number_bytes;
    scan->buffer = thread_scratch(SCRATCH_OP, scan->buffer_bytes + 2 * (size_t)pixel_count * sizeof(int64_t));
    if (!scan->buffer)
        return false;
    int64_t *indices = scan->indices = (int64_t *)(scan->buffer + scan->buffer_bytes);
    int64_t *kspace_indices = scan->kspace_indices = indices + pixel_count;
    CoilScan layout = *scan;
    for (int64_t row = 0, pixel = 0; row < layout.rows; row++)
        for (int64_t column = 0; column < layout.columns; column++, pixel++) {
            indices[count] = row * layout.pitch + column;
            kspace_indices[count] = layout.is_packed ? count : pixel;
            count += element_get(call->in[MASK], node->dtype, pixel) != 0;
        }
    scan->sample_count = scan->is_packed ? min64(count, packed_count) : count;
    return true;
}

static bool transform_buffer(const CoilScan *scan, int sign) {
    double scale = 1 / sqrt((double)(scan->rows * scan->columns));
    char *buffer = scan->buffer;
    FftAxis across = {scan->rows, scan->columns, 1,      scan->columns / 2,          sign,
                      1,          buffer,        buffer, scan->pitch - scan->columns};
    FftAxis down = {1, scan->rows, scan->pitch, scan->rows / 2, sign, scale, buffer, buffer, 0};
    return scan->loops->transform(&across) && scan->loops->transform(&down);
}

/* Multiplies an image by a coil's sensitivity into the buffer, or the buffer by its conjugate into an image. */
static void multiply_rows(const Call *call, const CoilScan *scan, size_t coil, ComplexProduct kind) {
    size_t row_count = (size_t)scan->rows, row_bytes = (size_t)scan->columns * scan->number_bytes;
    for (size_t row = 0; row < row_count; row++) {
        const char *sensitivity = (const char *)call->in[SENSITIVITIES] + (coil * row_count + row) * row_bytes;
        char *line = scan->buffer + row * (size_t)scan->pitch * scan->number_bytes;
        if (kind == PRODUCT_PLAIN)
            scan->loops->multiply(scan->columns, (const char *)call->in[VALUES] + row * row_bytes, sensitivity, kind,
                                  line);
        else
            scan->loops->multiply(scan->columns, line, sensitivity, kind, (char *)call->out + row * row_bytes);
    }
}

/* A constant `size` makes each copy one instruction. */
INLINE void copy_numbers(CoilScan scan, size_t size, bool is_adjoint, const char *from, char *to) {
    for (int64_t i = 0; i < scan.sample_count; i++) {
        size_t in_buffer = (size_t)scan.indices[i] * size, in_kspace = (size_t)scan.kspace_indices[i] * size;
        memcpy(to + (is_adjoint ? in_buffer : in_kspace), from + (is_adjoint ? in_kspace : in_buffer), size);
    }
}

/* Copies the samples of one coil from the buffer to k-space, or the reverse, and zeroes the rest. */
INLINE void copy_samples(const CoilScan *scan, bool is_adjoint, const char *from, char *to) {
    memset(to, 0, is_adjoint ? scan->buffer_bytes : scan->kspace_bytes);
    if (scan->number_bytes == 2 * sizeof(float))
        copy_numbers(*scan, 2 * sizeof(float), is_adjoint, from, to);
    else
        copy_numbers(*scan, 2 * sizeof(double), is_adjoint, from, to);
}

/* mri(image, sensitivities, mask, sample_count) */

static bool encode_shape(Node *node, Error *error) {
    return set_shape(node, false, error);
}

static bool encode_kernel(const Call *call) {
    CoilScan scan;
    if (!prepare_scan(call, &scan))
        return false;
    memset(scan.buffer, 0, scan.buffer_bytes); /* the padding is transformed too */
    for (size_t coil = 0; coil < (size_t)scan.coil_count; coil++) {
        multiply_rows(call, &scan, coil, PRODUCT_PLAIN);
        if (!transform_buffer(&scan, -1))
            return false;
        copy_samples(&scan, false, scan.buffer, (char *)call->out + coil * scan.kspace_bytes);
    }
    return true;
}

static Node *mri_derive(Graph *graph, Node *node, Node *g, int input) {
    const Op *adjoint = node->op == &op_mri ? &op_mri_adjoint : &op_mri;
    return input == VALUES ? APPLY(graph, adjoint, &node->attributes, g, node->in[SENSITIVITIES], node->in[MASK])
                           : NULL;
}

const Op op_mri = {
    .name = "mri",
    .inputs = 3,
    .shape = encode_shape,
    .kernel = encode_kernel,
    .derive = mri_derive,
    .example = "{ 1, 3, 2 }, " EXAMPLE_SCAN ", 0",
    .linear = 1U << VALUES,
};

/* mri_adjoint(kspace, sensitivities, mask, sample_count) */

static bool adjoint_shape(Node *node, Error *error) {
    return set_shape(node, true, error);
}

static bool adjoint_kernel(const Call *call) {
    CoilScan scan;
    if (!prepare_scan(call, &scan))
        return false;
    for (size_t coil = 0; coil < (size_t)scan.coil_count; coil++) {
        copy_samples(&scan, true, (const char *)call->in[VALUES] + coil * scan.kspace_bytes, scan.buffer);
        if (!transform_buffer(&scan, 1))
            return false;
        multiply_rows(call, &scan, coil, coil == 0 ? PRODUCT_CONJUGATE : PRODUCT_ADD_CONJUGATE);
    }
    return true;
}

const Op op_mri_adjoint = {
    .name = "mri_adjoint",
    .inputs = 3,
    .shape = adjoint_shape,
    .kernel = adjoint_kernel,
    .derive = mri_derive,
    .example = "{ 1, 2, 2 }, " EXAMPLE_SCAN ", 2",
    .linear = 1U << VALUES,
};
