/* The loops of fft.h. The including file defines the type `real` and the name LOOPS. (Debian's KissFFT has no float64,
 * and FFTW is under the GPL.)
 *
 * Each lane of a vector belongs to a different line of the array, so one mixed-radix decimation in frequency vectorizes
 * every length and axis. It runs in place on separate vectors of real and imaginary parts, which need no shuffles, and
 * the copy back to the array undoes its digit-reversed order. A length with a prime factor above MAX_RADIX is
 * transformed by Bluestein's algorithm: with the chirp c[j] = exp(sign pi i j^2 / length), out = c ((c in) * conj c),
 * and the convolution is zero-padded to a length with small factors. A plan costs about as much as one line, so none is
 * cached. */
#pragma once

#include "core/threads.h"
#include "kernels/fft.h"
#include "kernels/fft_vector.h"

#include <math.h>
#include <string.h>

enum { MAX_RADIX = 61, TASK_POINTS = 1 << 14 };

typedef struct {
    const FftAxis *axis;
    int64_t padded_length, lines_per_task;
    int64_t *positions;      /* of each frequency after the last stage */
    Complex *roots;          /* exp(sign 2 pi i j / padded_length) */
    Complex *chirp, *filter; /* Bluestein only: c, and the transform of conj c divided by padded_length */
} Plan;

/* Stores even + i scale odd and even - i scale odd. */
INLINE void combine_parts(Point even, Point odd, real scale, Point *plus, Point *minus) {
    *plus = (Point){even.re - odd.im * scale, even.im + odd.re * scale};
    *minus = (Point){even.re + odd.im * scale, even.im - odd.re * scale};
}

/* Points k and radix - k have conjugate roots, which saves three quarters of the products. Two results at a time hide
 * the latency of their sums. */
INLINE void compute_odd_butterfly(int radix, const Complex *roots, const Point *in, int64_t span, Point *out) {
    Point sums[MAX_RADIX / 2 + 1], differences[MAX_RADIX / 2 + 1];
    out[0] = in[0];
    for (int k = 1; k <= radix / 2; k++) {
        sums[k] = add_scaled(in[k * span], in[(radix - k) * span], 1);
        differences[k] = add_scaled(in[k * span], in[(radix - k) * span], -1);
        out[0] = add_scaled(out[0], sums[k], 1);
    }
    for (int64_t j = 1; j <= radix / 2; j += 2) {
        Point even[2] = {in[0], in[0]}, odd[2] = {0};
        for (int64_t k = 1; k <= radix / 2; k++)
            for (int i = 0; i < 2; i++) {
                even[i] = add_scaled(even[i], sums[k], roots[(j + i) * k].re);
                odd[i] = add_scaled(odd[i], differences[k], roots[(j + i) * k].im);
            }
        for (int i = 0; i < 2; i++)
            if (j + i <= radix / 2)
                combine_parts(even[i], odd[i], 1, &out[j + i], &out[radix - j - i]);
    }
}

/* The transform of `radix` points, for 2, 4 or an odd radix. `roots` are its roots of unity, repeated periodically. */
INLINE void compute_butterfly(int radix, const Complex *roots, const Point *in, int64_t span, Point *out) {
    if (radix == 2) {
        out[0] = add_scaled(in[0], in[span], 1);
        out[1] = add_scaled(in[0], in[span], -1);
    } else if (radix == 4) {
        Point even_sum = add_scaled(in[0], in[2 * span], 1), odd_sum = add_scaled(in[span], in[3 * span], 1);
        out[0] = add_scaled(even_sum, odd_sum, 1);
        out[2] = add_scaled(even_sum, odd_sum, -1);
        combine_parts(add_scaled(in[0], in[2 * span], -1), add_scaled(in[span], in[3 * span], -1), roots[1].im, &out[1],
                      &out[3]);
    } else {
        compute_odd_butterfly(radix, roots, in, span, out);
    }
}

/* Splits each of `block_count` consecutive transforms into `radix` shorter ones. */
INLINE void run_stage(const Plan *plan, int radix, int64_t block_count, Point *block) {
    const Complex *twiddles = plan->roots;
    int64_t span = plan->padded_length / radix / block_count;
    Complex roots[MAX_RADIX * MAX_RADIX / 4 + 1];
    for (int k = 0; k <= radix * radix / 4; k++)
        roots[k] = k < radix ? twiddles[k * span * block_count] : roots[k - radix];
    for (int64_t remaining = block_count; remaining > 0; remaining--, block += radix * span) {
        Point results[MAX_RADIX];
        compute_butterfly(radix, roots, block, span, results);
        for (int k = 0; k < radix; k++)
            block[k * span] = results[k];
        for (int64_t i = 1; i < span; i++) {
            compute_butterfly(radix, roots, block + i, span, results);
            block[i] = results[0];
            for (int k = 1; k < radix; k++)
                block[i + k * span] = multiply_lanes(results[k], twiddles[i * block_count * k]);
        }
    }
}

/* Returns the radix of the next stage, or 0 if every prime factor of `length` is above `max_radix`. */
static int choose_radix(int64_t length, int max_radix) {
    if (length % 2 == 0)
        return length % 4 == 0 ? 4 : 2;
    for (int radix = 3; radix <= max_radix; radix += 2)
        if (length % radix == 0)
            return radix;
    return 0;
}

static bool has_small_factors(int64_t length, int max_radix) {
    for (int radix; (radix = choose_radix(length, max_radix));)
        length /= radix;
    return length == 1;
}

/* Leaves frequency k at buffer[positions[k]]. */
static void run_stages(const Plan *plan, Point *buffer) {
    int64_t block_count = 1;
    for (int radix; (radix = choose_radix(plan->padded_length / block_count, MAX_RADIX)); block_count *= radix) {
        /* A constant radix unrolls the butterfly. */
        if (radix == 2)
            run_stage(plan, 2, block_count, buffer);
        else if (radix == 3)
            run_stage(plan, 3, block_count, buffer);
        else if (radix == 4)
            run_stage(plan, 4, block_count, buffer);
        else if (radix == 5)
            run_stage(plan, 5, block_count, buffer);
        else if (radix == 7)
            run_stage(plan, 7, block_count, buffer);
        else
            run_stage(plan, radix, block_count, buffer);
    }
}

/* As run_stages, with a buffer of twice the size. The convolution's inverse transform is a forward one, read in
 * reverse. */
static void run_bluestein(const Plan *plan, Point *buffer) {
    int64_t length = plan->axis->length, padded_length = plan->padded_length, *positions = plan->positions;
    Point *product = buffer + padded_length;
    for (int64_t j = 0; j < padded_length; j++)
        buffer[j] = j < length ? multiply_lanes(buffer[j], plan->chirp[j]) : (Point){0};
    run_stages(plan, buffer);
    for (int64_t j = 0; j < padded_length; j++)
        product[j] = multiply_lanes(buffer[positions[j]], plan->filter[j]);
    run_stages(plan, product);
    for (int64_t j = 0; j < length; j++)
        buffer[positions[j]] = multiply_lanes(product[positions[j ? padded_length - j : 0]], plan->chirp[j]);
}

/* A copy between a buffer and LANES lines of the array, which are rotated by the origin. */
typedef struct {
    FftAxis axis;
    const int64_t *positions;
    int64_t offsets[LANES];
    Point *buffer;
} LineCopy;

/* Copies element `index` of the lines between the buffer and `lanes`, where it is interleaved. */
INLINE void copy_point(const LineCopy *copy, int64_t index, bool stores, Vector lanes[2]) {
    index += index < copy->axis.origin ? copy->axis.length - copy->axis.origin : -copy->axis.origin;
    if (stores)
        merge_parts(scale_lanes(copy->buffer[copy->positions[index]], (real)copy->axis.scale), lanes);
    else
        copy->buffer[index] = split_parts(lanes);
}

/* Copies 1 or HALF_LANES numbers at an offset of the array. */
INLINE void copy_numbers(const LineCopy *copy, int64_t offset, bool stores, void *lanes, int count) {
    void *to = stores ? (Complex *)copy->axis.out + offset : lanes;
    const void *from = stores ? lanes : (const Complex *)copy->axis.in + offset;
    if (count == HALF_LANES)
        *(UnalignedVector *)to = *(const UnalignedVector *)from;
    else
        memcpy(to, from, sizeof(Complex));
}

/* Copies the elements from `first` on, where each group of `width` consecutive lanes is adjacent in the array. */
INLINE void copy_strided(const LineCopy *copy, int64_t first, int width, bool stores) {
    for (int64_t index = first; index < copy->axis.length; index++) {
        Vector lanes[2];
        if (stores)
            copy_point(copy, index, true, lanes);
        for (int lane = 0; lane < LANES; lane += width)
            copy_numbers(copy, copy->offsets[lane] + index * copy->axis.inner_count, stores, (Complex *)lanes + lane,
                         width);
        if (!stores)
            copy_point(copy, index, false, lanes);
    }
}

/* Copies HALF_LANES elements of contiguous lines. */
INLINE void copy_tile(const LineCopy *copy, int64_t first, bool stores) {
    Vector tile[HALF_LANES][2];
    if (stores) {
        for (int i = 0; i < HALF_LANES; i++)
            copy_point(copy, first + i, true, tile[i]);
        transpose_tile(tile);
    }
    for (int i = 0; i < HALF_LANES; i++) {
        copy_numbers(copy, copy->offsets[i] + first, stores, &tile[i][0], HALF_LANES);
        copy_numbers(copy, copy->offsets[HALF_LANES + i] + first, stores, &tile[i][1], HALF_LANES);
    }
    if (!stores) {
        transpose_tile(tile);
        for (int i = 0; i < HALF_LANES; i++)
            copy_point(copy, first + i, false, tile[i]);
    }
}

/* Lanes past `end_line` repeat the last line, or the first half of the lanes if exactly that remains. */
INLINE void copy_lines(const Plan *plan, int64_t first_line, int64_t end_line, bool stores, Point *buffer) {
    LineCopy copy = {*plan->axis, plan->positions, .buffer = buffer};
    int64_t length = copy.axis.length, inner_count = copy.axis.inner_count, copied_count = 0;
    bool has_adjacent_halves = true;
    for (int lane = 0; lane < LANES; lane++) {
        int64_t line =
            min64(first_line + (end_line - first_line == HALF_LANES ? lane % HALF_LANES : lane), end_line - 1);
        copy.offsets[lane] = line / inner_count * (length * inner_count + copy.axis.padding) + line % inner_count;
        has_adjacent_halves &= lane % HALF_LANES == 0 || copy.offsets[lane] == copy.offsets[lane - 1] + 1;
    }
    for (; inner_count == 1 && copied_count + HALF_LANES <= length; copied_count += HALF_LANES)
        copy_tile(&copy, copied_count, stores);
    if (has_adjacent_halves)
        copy_strided(&copy, copied_count, HALF_LANES, stores);
    else
        copy_strided(&copy, copied_count, 1, stores);
}

static Point *get_buffer(const Plan *plan) {
    return thread_scratch(SCRATCH_TASK, (plan->chirp ? 2 : 1) * (size_t)plan->padded_length * sizeof(Point));
}

static bool transform_lines(void *context, int64_t task) {
    const Plan *plan = context;
    Point *buffer = get_buffer(plan);
    int64_t end = min64((task + 1) * plan->lines_per_task, plan->axis->outer_count * plan->axis->inner_count);
    for (int64_t line = task * plan->lines_per_task; buffer && line < end; line += LANES) {
        copy_lines(plan, line, end, false, buffer);
        (plan->chirp ? run_bluestein : run_stages)(plan, buffer);
        copy_lines(plan, line, end, true, buffer);
    }
    return buffer;
}

/* The digit of each stage is less significant in a frequency, and more significant in its position, than the next. */
static void fill_positions(int64_t length, int64_t *positions) {
    positions[0] = 0;
    int64_t count = 1;
    for (int radix; (radix = choose_radix(length, MAX_RADIX)); count *= radix) {
        length /= radix;
        for (int64_t k = count; k < count * radix; k++)
            positions[k] = positions[k - count] + length;
    }
}

/* Each root is a float64 product of two directly evaluated ones, which avoids most calls of sincos. */
static void fill_roots(int64_t count, int sign, Complex *roots) {
    enum { BLOCK = 32 };
    double step = sign * 2 * M_PI / (double)count, sines[BLOCK], cosines[BLOCK], sine, cosine;
    for (int j = 0; j < min64(BLOCK, count); j++)
        sincos(step * j, &sines[j], &cosines[j]);
    for (int64_t first = 0; first < count; first += BLOCK) {
        sincos(step * (double)first, &sine, &cosine);
        for (int j = 0; j < min64(BLOCK, count - first); j++)
            roots[first + j] =
                (Complex){(real)(cosine * cosines[j] - sine * sines[j]), (real)(sine * cosines[j] + cosine * sines[j])};
    }
}

static bool prepare_bluestein(Plan *plan) {
    int64_t length = plan->axis->length, padded_length = plan->padded_length;
    plan->filter = plan->roots + padded_length;
    plan->chirp = plan->filter + padded_length;
    Point *buffer = get_buffer(plan);
    if (!buffer)
        return false;
    memset(buffer, 0, (size_t)padded_length * sizeof(Point));
    for (int64_t j = 0; j < length; j++) {
        double angle = plan->axis->sign * M_PI * (double)(j * j % (2 * length)) / (double)length;
        plan->chirp[j] = (Complex){(real)cos(angle), (real)sin(angle)};
        buffer[j] = buffer[j ? padded_length - j : 0] = (Point){{plan->chirp[j].re}, {-plan->chirp[j].im}};
    }
    run_stages(plan, buffer);
    for (int64_t j = 0; j < padded_length; j++) {
        Point value = buffer[plan->positions[j]];
        plan->filter[j] = (Complex){value.re[0] / (real)padded_length, value.im[0] / (real)padded_length};
    }
    return true;
}

static bool transform_axis(const FftAxis *axis) {
    bool is_direct = has_small_factors(axis->length, MAX_RADIX);
    Plan plan = {axis, .padded_length = is_direct ? axis->length : 2 * axis->length - 1};
    while (!is_direct && !has_small_factors(plan.padded_length, 5))
        plan.padded_length++;
    plan.lines_per_task = round_up(divide_up(TASK_POINTS, plan.padded_length), LANES);
    size_t bytes_per_point = sizeof(int64_t) + (is_direct ? 1 : 3) * sizeof(Complex);
    plan.positions = thread_scratch(SCRATCH_CALL, (size_t)plan.padded_length * bytes_per_point);
    if (!plan.positions)
        return false;
    plan.roots = (Complex *)(plan.positions + plan.padded_length);
    fill_positions(plan.padded_length, plan.positions);
    fill_roots(plan.padded_length, axis->sign, plan.roots);
    return (is_direct || prepare_bluestein(&plan)) &&
           parallel_for(divide_up(axis->outer_count * axis->inner_count, plan.lines_per_task), transform_lines, &plan);
}

static void multiply_arrays(int64_t count, const void *first, const void *second, ComplexProduct kind, void *result) {
    const Complex *a = first, *b = second;
    Complex *out = result;
    real sign = kind == PRODUCT_PLAIN ? 1 : -1;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        Point x = load_point(a + i), y = load_point(b + i);
        Point product = {x.re * y.re - x.im * (y.im * sign), x.im * y.re + x.re * (y.im * sign)};
        store_point(kind == PRODUCT_ADD_CONJUGATE ? add_scaled(load_point(out + i), product, 1) : product, out + i);
    }
    for (; i < count; i++) {
        Complex x = a[i], y = b[i], sum = kind == PRODUCT_ADD_CONJUGATE ? out[i] : (Complex){0};
        out[i] = (Complex){x.re * y.re - x.im * (y.im * sign) + sum.re, x.im * y.re + x.re * (y.im * sign) + sum.im};
    }
}

const FftLoops ISA_NAME(LOOPS) = {transform_axis, multiply_arrays};
