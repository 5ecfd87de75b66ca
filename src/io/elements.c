#include "io/elements.h"

#include "core/threads.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool number_type_is_supported(NumberType type) {
    switch (type.kind) {
    case NUMBER_BOOLEAN:
        return type.size == 1;
    case NUMBER_SIGNED:
    case NUMBER_UNSIGNED:
        return type.size == 1 || type.size == 2 || type.size == 4 || type.size == 8;
    case NUMBER_FLOAT:
        return type.size == 2 || type.size == 4 || type.size == 8 || type.size == sizeof(long double);
    case NUMBER_BRAIN_FLOAT:
        return type.size == 2;
    }
    return false;
}

DType number_dtype(NumberType type) {
    return (type.kind == NUMBER_FLOAT || type.kind == NUMBER_BRAIN_FLOAT) && type.size <= 4 ? FLOAT32 : FLOAT64;
}

/* IEEE binary16: a sign, 5 bits of exponent and 10 of fraction. */
static double decode_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(fraction + 1024, exponent - 25);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

typedef union {
    uint8_t bytes[sizeof(long double)];
    uint64_t bits;
    float float32;
    double float64;
    long double extended;
} Word;

static double decode_float(const Word *word, int size) {
    switch (size) {
    case 2:
        return decode_float16((uint16_t)word->bits);
    case 4:
        return word->float32;
    case 8:
        return word->float64;
    default:
        return (double)word->extended;
    }
}

static inline double decode_number(const uint8_t *from, NumberType type) {
    Word word = {{0}};
    if (type.size <= 8) {
        uint64_t bits = 0;
        for (int i = 0; i < type.size; i++)
            bits = bits << 8 | from[type.big_endian ? i : type.size - 1 - i];
        word.bits = bits;
    } else {
        for (int i = 0; i < type.size; i++)
            word.bytes[i] = from[type.big_endian ? type.size - 1 - i : i];
    }
    switch (type.kind) {
    case NUMBER_BOOLEAN:
        return word.bits != 0;
    case NUMBER_UNSIGNED:
        return (double)word.bits;
    case NUMBER_SIGNED: {
        uint64_t sign = UINT64_C(1) << ((8 * type.size - 1) & 63);
        return (double)(int64_t)((word.bits ^ sign) - sign);
    }
    case NUMBER_BRAIN_FLOAT:
        word.bits <<= 16;
        return word.float32;
    default:
        return decode_float(&word, type.size);
    }
}

static bool is_native(NumberType type, DType dtype) {
    return type.kind == NUMBER_FLOAT && !type.big_endian && (size_t)type.size == dtype_size(dtype);
}

/* The fast path for the 8-bit and 16-bit integers of images and detectors. */
MULTIVERSIONED static void widen_integers(const uint8_t *restrict from, NumberType type, int64_t count,
                                          double *restrict to) {
    int32_t sign = type.kind == NUMBER_SIGNED ? 1 << (8 * type.size - 1) : 0, shift = type.big_endian ? 8 : 0;
    if (type.size == 1)
        for (int64_t i = 0; i < count; i++)
            to[i] = (from[i] ^ sign) - sign;
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = ((from[2 * i] << shift | from[2 * i + 1] << (8 - shift)) ^ sign) - sign;
}

void elements_decode(const void *from, NumberType type, int64_t count, Tensor *to, int64_t first, int64_t stride) {
    const uint8_t *bytes = from;
    size_t size = (size_t)type.size;
    bool integers = type.kind == NUMBER_SIGNED || type.kind == NUMBER_UNSIGNED;
    if (is_native(type, to->dtype) && stride == 1)
        memcpy((char *)to->data + (size_t)first * size, from, (size_t)count * size);
    else if (integers && size <= 2 && to->dtype == FLOAT64 && stride == 1)
        widen_integers(bytes, type, count, (double *)to->data + first);
    else
        for (int64_t i = 0; i < count; i++)
            tensor_set(to, first + i * stride, decode_number(bytes + (size_t)i * size, type));
}

/* A column-major array is a sequence of runs along its first axis. Returns the index of the run that starts at
 * `flat_index` in the first row of the row-major tensor. */
static int64_t get_run_index(const Shape *shape, int64_t flat_index) {
    int64_t run = 0;
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        run = run * shape->dim[axis] + flat_index % shape->dim[axis];
        flat_index /= shape->dim[axis];
    }
    return run;
}

typedef struct {
    const char *from;
    NumberType type;
    Tensor *to;
} ConversionJob;

enum { TASK_ELEMENTS = 1 << 16, TILE_RUNS = 32, TILE_LENGTH = 64 };

static bool convert_part(void *context, int64_t task) {
    const ConversionJob *job = context;
    int64_t first = task * TASK_ELEMENTS;
    elements_decode(job->from + first * job->type.size, job->type, min64(TASK_ELEMENTS, tensor_count(job->to) - first),
                    job->to, first, 1);
    return true;
}

/* Transposes through a tile, so that whole cache lines are read and written. */
static bool convert_runs(void *context, int64_t task) {
    const ConversionJob *job = context;
    Tensor *to = job->to;
    int64_t length = to->shape.dim[0], runs = tensor_count(to) / length, left = task * TILE_RUNS;
    int64_t width = min64(TILE_RUNS, runs - left);
    union {
        double float64[TILE_RUNS * TILE_LENGTH];
        float float32[TILE_RUNS * TILE_LENGTH];
    } values = {{0}};
    Tensor tile = {.dtype = to->dtype, .data = &values};
    for (int64_t top = 0; top < length; top += TILE_LENGTH) {
        int64_t height = min64(TILE_LENGTH, length - top);
        for (int64_t j = 0; j < width; j++)
            elements_decode(job->from + (get_run_index(&to->shape, left + j) * length + top) * job->type.size,
                            job->type, height, &tile, j * TILE_LENGTH, 1);
        for (int64_t i = 0, row = top * runs + left; i < height; i++, row += runs)
            if (to->dtype == FLOAT64)
                for (int64_t j = 0; j < width; j++)
                    ((double *)to->data)[row + j] = values.float64[j * TILE_LENGTH + i];
            else
                for (int64_t j = 0; j < width; j++)
                    ((float *)to->data)[row + j] = values.float32[j * TILE_LENGTH + i];
    }
    return true;
}

static bool check_declared_size(size_t size, NumberType type, const Shape *shape, Error *error) {
    if (!number_type_is_supported(type))
        return fail(error, "its elements are of a type that bgi does not read");
    if (!shape_check(shape, error))
        return false;
    size_t required_bytes = (size_t)shape_count(shape) * (size_t)type.size;
    return required_bytes <= size || fail(error, "it is cut short: %s needs %zu bytes, but there are %zu",
                                          shape_text(shape).text, required_bytes, size);
}

Tensor *elements_read(Bytes bytes, NumberType type, const Shape *shape, bool column_major, Error *error) {
    Tensor *tensor =
        check_declared_size(bytes.size, type, shape, error) ? tensor_new(shape, number_dtype(type), error) : NULL;
    ConversionJob job = {bytes.data, type, tensor};
    if (tensor && column_major && shape->rank > 1)
        parallel_for(divide_up(tensor_count(tensor) / shape->dim[0], TILE_RUNS), convert_runs, &job);
    else if (tensor)
        parallel_for(divide_up(tensor_count(tensor), TASK_ELEMENTS), convert_part, &job);
    return tensor;
}

enum { TASK_BYTES = 1 << 20 };

typedef struct {
    int file;
    int64_t offset, size;
    char *to;
} ReadJob;

static bool read_part(void *context, int64_t task) {
    const ReadJob *job = context;
    for (int64_t done = task * TASK_BYTES, end = min64(job->size, done + TASK_BYTES); done < end;) {
        ssize_t read_count =
            TEMP_FAILURE_RETRY(pread(job->file, job->to + done, (size_t)(end - done), job->offset + done));
        if (read_count <= 0)
            return false;
        done += read_count;
    }
    return true;
}

Tensor *elements_read_file(int file, int64_t offset, NumberType type, const Shape *shape, bool column_major,
                           Error *error) {
    struct stat status;
    if (!check_declared_size(fstat(file, &status) == 0 ? (size_t)max64(status.st_size - offset, 0) : 0, type, shape,
                             error))
        return NULL;
    /* Elements that need no conversion are read directly into the tensor. */
    bool direct = is_native(type, number_dtype(type)) && !column_major;
    Tensor *tensor = direct ? tensor_new(shape, number_dtype(type), error) : NULL;
    size_t size = (size_t)shape_count(shape) * (size_t)type.size;
    char *buffer = direct ? NULL : allocate(size);
    ReadJob job = {file, offset, (int64_t)size, tensor ? tensor->data : buffer};
    if (!job.to || !parallel_for(divide_up(job.size, TASK_BYTES), read_part, &job)) {
        fail(error, job.to ? "it changed or failed while it was being read" : "not enough memory");
        tensor_release(tensor);
        tensor = NULL;
    } else if (buffer) {
        tensor = elements_read((Bytes){buffer, size}, type, shape, column_major, error);
    }
    free(buffer);
    return tensor;
}

bool check_compressed_size(const Shape *shape, double bits, size_t size, double ratio, Error *error) {
    if (!shape_check(shape, error))
        return false;
    return (double)shape_count(shape) * bits / 8 <= (double)size * ratio ||
           fail(error, "it claims to hold %s, which its %zu bytes cannot", shape_text(shape).text, size);
}
