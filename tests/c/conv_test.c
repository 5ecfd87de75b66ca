/* Tests the float64 loops against hand-computed values and the adjoint identity, and every vector kernel against those
 * loops. */
#include "core/random.h"
#include "core/threads.h"
#include "kernels/conv.h"
#include "kernels/isa.h"
#include "kernels/winograd.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* The arrays of the trilinear form. Each also identifies the product that computes it. */
typedef enum { X, Y, W, ARRAY_COUNT } Array;

typedef struct {
    Conv conv;
    int64_t count;
} Case;

typedef struct {
    Case shape;
    int64_t size[ARRAY_COUNT];
    double *float64[ARRAY_COUNT];
    float *float32[ARRAY_COUNT];
} Data;

static const Case FIXED_CASES[] = {
    {{28, 28, 1, 28, 28, 16, 3, 3, 1, 1, 1}, 3}, {{28, 28, 16, 28, 28, 1, 3, 3, 1, 1, 1}, 3},
    {{7, 7, 32, 7, 7, 64, 3, 3, 1, 1, 1}, 5},    {{28, 28, 16, 14, 14, 32, 4, 4, 2, 1, 1}, 2},
    {{70, 96, 8, 70, 96, 8, 3, 3, 1, 1, 1}, 1},  {{37, 64, 2, 37, 64, 8, 3, 3, 1, 1, 1}, 2},
    {{66, 64, 8, 33, 32, 4, 4, 4, 2, 1, 1}, 1},  {{5, 4, 3, 5, 4, 270, 3, 3, 1, 1, 1}, 2},
    {{4, 4, 70, 4, 4, 66, 3, 3, 1, 1, 1}, 1},    {{3, 3, 2, 2, 2, 5, 1, 1, 9, 7, 0}, 2},
    {{1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0}, 1},      {{1, 1, 300, 1, 1, 290, 1, 1, 1, 0, 0}, 53},
    {{1, 1, 128, 1, 1, 1, 1, 1, 1, 0, 0}, 19},   {{1, 1, 1, 1, 1, 128, 1, 1, 1, 0, 0}, 19},
    {{1, 1, 130, 1, 1, 77, 1, 1, 1, 0, 0}, 1},   {{1, 700, 3, 1, 700, 2, 1, 1, 1, 0, 0}, 3},
};

/* Large enough that every product is partitioned into several tasks. */
static const Case LARGE_CASES[] = {
    {{150, 256, 8, 150, 256, 8, 3, 3, 1, 1, 1}, 1},
    {{14, 14, 32, 7, 7, 64, 4, 4, 2, 1, 1}, 27},
    {{1, 1, 400, 1, 1, 300, 1, 1, 1, 0, 0}, 310},
    {{45, 50, 32, 45, 50, 48, 3, 3, 1, 1, 1}, 2},
};

static int draw_integer(Rng *rng, int low, int high) {
    return low + (int)rng_integer_below(rng, high - low + 1);
}

static int draw_channel_count(Rng *rng) {
    static const int counts[] = {1, 1, 2, 2, 3, 4, 5, 6, 8, 8, 10, 15, 16, 17, 24, 32, 33, 50};
    return counts[rng_integer_below(rng, LENGTH(counts))];
}

/* Output sizes and padding are unconstrained, so windows may extend past any edge or lie outside the image. */
static Case draw_case(Rng *rng) {
    Conv conv = {.kernel_height = 1, .kernel_width = 1, .stride = 1};
    conv.height = conv.out_height = draw_integer(rng, 1, 9);
    conv.width = conv.out_width = draw_integer(rng, 1, 16);
    conv.channels = draw_channel_count(rng);
    conv.filters = draw_channel_count(rng);
    if (draw_integer(rng, 0, 4) > 0) {
        conv.kernel_height = draw_integer(rng, 1, 4);
        conv.kernel_width = draw_integer(rng, 1, 5);
        conv.stride = (int)max64(1, draw_integer(rng, 0, 3));
        conv.pad_top = draw_integer(rng, -1, 4);
        conv.pad_left = draw_integer(rng, -1, 4);
        conv.out_height = draw_integer(rng, 1, conv.height / conv.stride + 2);
        conv.out_width = draw_integer(rng, 1, conv.width / conv.stride + 2);
    }
    return (Case){conv, draw_integer(rng, 1, 4)};
}

/* Allocates no padding, so that AddressSanitizer detects any overrun. */
static void *allocate_random(int64_t count, DType dtype, Rng *rng, bool integer_valued) {
    void *values = malloc(count * dtype_size(dtype));
    for (int64_t i = 0; i < count; i++)
        element_set(values, dtype, i, integer_valued ? draw_integer(rng, -4, 4) : 2 * rng_uniform(rng) - 1);
    return values;
}

/* Small integers are exact in every precision, so a single missing term is detected. */
static Data data_new(Case shape, Rng *rng, bool integer_valued) {
    const Conv *c = &shape.conv;
    Data data = {shape, .size = {shape.count * c->height * c->width * c->channels,
                                 shape.count * c->out_height * c->out_width * c->filters,
                                 (int64_t)c->kernel_height * c->kernel_width * c->channels * c->filters}};
    for (Array a = 0; a < ARRAY_COUNT; a++) {
        data.float32[a] = allocate_random(data.size[a], FLOAT32, rng, integer_valued);
        data.float64[a] = malloc(sizeof(double) * data.size[a]);
        elements_convert(data.size[a], data.float32[a], FLOAT32, data.float64[a], FLOAT64);
    }
    return data;
}

static void data_free(Data *data) {
    for (Array a = 0; a < ARRAY_COUNT; a++) {
        free(data->float32[a]);
        free(data->float64[a]);
    }
}

/* Computes one array from the other two. The result is initialized to a copy of that array, for `accumulate`. */
static void *compute_product(const Data *data, Array array, Precision precision, const Epilogue *epilogue,
                             bool accumulate) {
    const Conv *conv = &data->shape.conv;
    bool is_float64 = precision == PRECISION_FLOAT64;
    const void *inputs[ARRAY_COUNT];
    for (Array a = 0; a < ARRAY_COUNT; a++)
        inputs[a] = is_float64 ? (void *)data->float64[a] : (void *)data->float32[a];
    size_t bytes = data->size[array] * dtype_size(is_float64 ? FLOAT64 : FLOAT32);
    void *result = memcpy(malloc(bytes), inputs[array], bytes);
    if (array == W) {
        assert_true(conv_weights(conv, precision, data->shape.count, inputs[X], inputs[Y], accumulate, result));
        return result;
    }
    ConvRole role = array == Y ? CONV_FORWARD : CONV_TRANSPOSED;
    size_t packed_bytes = conv_packed_bytes(conv, role, precision);
    void *packed = memset(allocate(packed_bytes), 0xff, packed_bytes);
    assert_true(conv_pack(conv, role, precision, data->float32[W], packed));
    assert_true(conv_apply(conv, role, precision, data->shape.count, inputs[array == Y ? X : Y],
                           is_float64 ? inputs[W] : packed, epilogue, result));
    free(packed);
    return result;
}

/* Iterates over the supported instruction sets and both vector precisions. `variant` starts at 0. */
static bool select_next_kernel(int *variant, Precision *precision) {
    Error error;
    while (*variant < 2 * ISA_COUNT) {
        int current = (*variant)++;
        *precision = current % 2 ? PRECISION_BFLOAT16 : PRECISION_FLOAT32;
        if (isa_force(isa_names[current / 2], &error) && (*precision == PRECISION_FLOAT32 || isa_has_bfloat16()))
            return true;
    }
    return false;
}

static void apply_epilogue(const Epilogue *epilogue, int channels, int64_t size, double *values) {
    for (int64_t i = 0; i < size; i++) {
        values[i] += epilogue->bias ? epilogue->bias[i % channels] : 0;
        if (epilogue->leaky && !((epilogue->gate ? epilogue->gate[i] : values[i]) > 0))
            values[i] *= epilogue->slope;
    }
}

static bool uses_winograd(const Conv *conv, Precision precision) {
    return ISA_DISPATCH(winograd_is_faster)(conv, precision == PRECISION_BFLOAT16);
}

static void compare_product(const Data *data, Array array, Rng *rng) {
    const Conv *c = &data->shape.conv;
    int channels = array == Y ? c->filters : c->channels, kind = draw_integer(rng, 0, 5);
    float *bias = allocate_random(channels, FLOAT32, rng, true);
    Epilogue epilogue = {kind % 2 ? bias : NULL, kind >= 2, 0.25F, kind >= 4 ? data->float32[array] : NULL};
    double *expected = compute_product(data, array, PRECISION_FLOAT64, NULL, kind % 2);
    if (array != W)
        apply_epilogue(&epilogue, channels, data->size[array], expected);
    Precision precision;
    for (int variant = 0; select_next_kernel(&variant, &precision);) {
        float *result = compute_product(data, array, precision, &epilogue, kind % 2);
        double tolerance = uses_winograd(c, precision) ? 0.01 : 0; /* a missing term changes a result by 0.25 or more */
        for (int64_t i = 0; i < data->size[array]; i++)
            if (!(fabs(result[i] - expected[i]) <= tolerance))
                fail_msg("%s, precision %d, array %d, {{%d, %d, %d, %d, %d, %d, %d, %d, %d, %d, %d}, %d}: [%d] is %g, "
                         "not %g",
                         isa_names[isa_get_current()], precision, array, c->height, c->width, c->channels,
                         c->out_height, c->out_width, c->filters, c->kernel_height, c->kernel_width, c->stride,
                         c->pad_top, c->pad_left, (int)data->shape.count, (int)i, result[i], expected[i]);
        free(result);
    }
    free(expected);
    free(bias);
}

static void compare_case(Case shape, Rng *rng) {
    Data data = data_new(shape, rng, true);
    for (Array array = 0; array < ARRAY_COUNT; array++)
        compare_product(&data, array, rng);
    data_free(&data);
}

static void vector_kernels_match_the_loops(void **state) {
    (void)state;
    Rng rng = rng_from_seed(1);
    for (int i = 0; i < LENGTH(FIXED_CASES); i++)
        compare_case(FIXED_CASES[i], &rng);
    for (int i = 0; i < LENGTH(LARGE_CASES); i++)
        compare_case(LARGE_CASES[i], &rng);
    for (int i = 0; i < 600; i++)
        compare_case(draw_case(&rng), &rng);
}

static void winograd_kernels_match_the_loops(void **state) {
    (void)state;
    Rng rng = rng_from_seed(6);
    for (int i = 0; i < 40; i++) {
        Conv conv = {.kernel_height = 3, .kernel_width = 3, .stride = 1};
        conv.height = draw_integer(&rng, 9, 14), conv.out_height = conv.height + draw_integer(&rng, -2, 2);
        conv.width = draw_integer(&rng, 9, 22), conv.out_width = conv.width + draw_integer(&rng, -2, 2);
        conv.pad_top = draw_integer(&rng, 0, 2), conv.pad_left = draw_integer(&rng, 0, 2);
        conv.channels = 8 * draw_integer(&rng, 2, 6), conv.filters = 8 * draw_integer(&rng, 2, 6);
        assert_true(isa_force("baseline", &(Error){0}) && uses_winograd(&conv, PRECISION_FLOAT32));
        compare_case((Case){conv, draw_integer(&rng, 1, 3)}, &rng);
    }
}

static void loops_match_hand_computed_values(void **state) {
    (void)state;
    const Conv conv = {2, 3, 1, 2, 2, 1, 2, 2, 2, 1, 1}, matrix = {1, 1, 3, 1, 1, 2, 1, 1, 1, 0, 0};
    const double x[] = {1, 2, 3, 4, 5, 6}, w[] = {1, 10, 100, 1000}, y[] = {1, 2, 3, 4};
    double out[6];
    assert_true(conv_apply(&conv, CONV_FORWARD, PRECISION_FLOAT64, 1, x, w, NULL, out));
    assert_memory_equal(out, ((double[]){1000, 3200, 40, 65}), 4 * sizeof(double));
    assert_true(conv_apply(&conv, CONV_TRANSPOSED, PRECISION_FLOAT64, 1, y, w, NULL, out));
    assert_memory_equal(out, ((double[]){1000, 200, 2000, 30, 4, 40}), 6 * sizeof(double));
    assert_true(conv_weights(&conv, PRECISION_FLOAT64, 1, x, y, false, out));
    assert_memory_equal(out, ((double[]){20, 36, 4, 7}), 4 * sizeof(double));
    assert_true(conv_apply(&matrix, CONV_FORWARD, PRECISION_FLOAT64, 2, x, x, NULL, out));
    assert_memory_equal(out, ((double[]){22, 28, 49, 64}), 4 * sizeof(double));
}

static void loops_are_adjoint(void **state) {
    (void)state;
    Rng rng = rng_from_seed(2);
    for (int i = 0; i < 100; i++) {
        Data data = data_new(draw_case(&rng), &rng, true);
        double form[ARRAY_COUNT] = {0};
        for (Array array = 0; array < ARRAY_COUNT; array++) {
            double *result = compute_product(&data, array, PRECISION_FLOAT64, NULL, false);
            for (int64_t j = 0; j < data.size[array]; j++)
                form[array] += result[j] * data.float64[array][j];
            free(result);
        }
        assert_true(form[X] == form[Y] && form[Y] == form[W]);
        data_free(&data);
    }
}

/* Rounding to nearest keeps the relative error of bfloat16 products near 2^-9; truncation would exceed the bound. */
static void check_rounding_errors(Case shape, double float32_bound) {
    Rng rng = rng_from_seed(3);
    Data data = data_new(shape, &rng, false);
    for (Array array = 0; array < ARRAY_COUNT; array++) {
        double *expected = compute_product(&data, array, PRECISION_FLOAT64, NULL, false);
        Precision precision;
        for (int variant = 0; select_next_kernel(&variant, &precision);) {
            float *result = compute_product(&data, array, precision, NULL, false);
            double error = 0, norm = 0;
            for (int64_t i = 0; i < data.size[array]; i++) {
                error += pow(result[i] - expected[i], 2);
                norm += pow(expected[i], 2);
            }
            assert_true(sqrt(error / norm) < (precision == PRECISION_FLOAT32 ? float32_bound : 3e-3));
            free(result);
        }
        free(expected);
    }
    data_free(&data);
}

static void rounding_errors_are_small(void **state) {
    (void)state;
    check_rounding_errors((Case){{6, 7, 32, 6, 7, 64, 3, 3, 1, 1, 1}, 5}, 1e-6);
    check_rounding_errors((Case){{16, 16, 64, 16, 16, 64, 3, 3, 1, 1, 1}, 2}, 2e-6); /* Winograd */
}

static void compare_thread_counts(const Data *data, Precision precision) {
    for (Array array = 0; array < ARRAY_COUNT; array++) {
        threads_set(1);
        void *one = compute_product(data, array, precision, NULL, true);
        threads_set(2);
        void *two = compute_product(data, array, precision, NULL, true);
        size_t bytes = data->size[array] * dtype_size(precision == PRECISION_FLOAT64 ? FLOAT64 : FLOAT32);
        assert_int_equal(memcmp(one, two, bytes), 0);
        free(one);
        free(two);
    }
    threads_set(1);
}

static void results_do_not_depend_on_thread_count(void **state) {
    (void)state;
    Rng rng = rng_from_seed(4);
    for (int i = 0; i < LENGTH(LARGE_CASES); i++) {
        Data data = data_new(LARGE_CASES[i], &rng, false);
        Precision precision;
        for (int variant = 0; select_next_kernel(&variant, &precision);)
            compare_thread_counts(&data, precision);
        compare_thread_counts(&data, PRECISION_FLOAT64);
        data_free(&data);
    }
}

/* The other examples are NaN, which would propagate even through a zero weight. */
static void compare_last_example(Data *data, Array array) {
    Data last = *data;
    last.shape.count = 1;
    for (Array a = X; a <= Y; a++) {
        last.size[a] /= data->shape.count;
        last.float32[a] += data->size[a] - last.size[a];
        memset(data->float32[a], 0xff, sizeof(float) * (data->size[a] - last.size[a]));
    }
    Precision precision;
    for (int variant = 0; select_next_kernel(&variant, &precision);) {
        float *all = compute_product(data, array, precision, NULL, false),
              *one = compute_product(&last, array, precision, NULL, false);
        for (int64_t i = 0; i < last.size[array]; i++)
            assert_true(one[i] == all[data->size[array] - last.size[array] + i]);
        free(all);
        free(one);
    }
}

static void examples_do_not_affect_each_other(void **state) {
    (void)state;
    Rng rng = rng_from_seed(5);
    for (int i = 0; i < 100 + LENGTH(FIXED_CASES); i++) {
        Data data = data_new(i < LENGTH(FIXED_CASES) ? FIXED_CASES[i] : draw_case(&rng), &rng, false);
        compare_last_example(&data, X);
        compare_last_example(&data, Y);
        data_free(&data);
    }
}

int main(void) {
    threads_set(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loops_match_hand_computed_values),  cmocka_unit_test(loops_are_adjoint),
        cmocka_unit_test(vector_kernels_match_the_loops),    cmocka_unit_test(rounding_errors_are_small),
        cmocka_unit_test(winograd_kernels_match_the_loops),  cmocka_unit_test(results_do_not_depend_on_thread_count),
        cmocka_unit_test(examples_do_not_affect_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
