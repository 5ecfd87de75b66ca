/* The kernel of stencil.h. The including file defines the type Real and the name STENCIL_KERNEL.
 * A task copies a zero-padded band of rows, in which each tap is a constant offset. */
#pragma once

#include "core/threads.h"
#include "kernels/stencil.h"

#include <string.h>

#define UNROLLED _Pragma("GCC unroll 12")

typedef Real Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Real)), may_alias));

enum { LANES = VECTOR_BYTES / sizeof(Real), STRIP_VECTORS = 12, BAND_BYTES = 8 << 10 };

typedef struct {
    int64_t offset;
    Real weight;
} Tap;

/* A band's rows are vector-aligned and `pitch` apart, with zeros between them. Its slices are `slice_pitch` apart, and
 * begin with `margin` zeros. */
typedef struct {
    const Stencil *stencil;
    int64_t width, margin, pitch, slice_pitch, band_rows, band_count, tap_count;
    Tap *taps;
} Job;

/* Both are faster than the C library for short rows. clear_row takes a whole number of vectors. */
INLINE void clear_row(Real *row, int64_t width) {
    for (int64_t column = 0; column < width; column += LANES) {
        *(Vector *)(row + column) = (Vector){0};
        __asm__("" : "+r"(row)); /* prevents the conversion to memset */
    }
}

INLINE void copy_row(const Real *from, int64_t width, Real *to) {
    if (width < LANES) {
        memcpy(to, from, (size_t)width * sizeof(Real));
        return;
    }
    for (int64_t column = 0; column < width - LANES; column += LANES) {
        *(Vector *)(to + column) = *(const Vector *)(from + column);
        __asm__("" : "+r"(to)); /* prevents the conversion to memmove */
    }
    *(Vector *)(to + width - LANES) = *(const Vector *)(from + width - LANES);
}

/* Copies the input of `rows` output rows from `first_row` of slice z. */
INLINE void copy_band(const Job *job, const Real *volume, int64_t z, int64_t first_row, int64_t rows, Real *band) {
    const int64_t *size = job->stencil->size, *radius = job->stencil->radius;
    int64_t end_row = first_row + rows + radius[1], full_width = job->width / LANES * LANES;
    for (int64_t slice = z - radius[0]; slice <= z + radius[0]; slice++, band += job->slice_pitch) {
        int64_t height = slice >= 0 && slice < size[0] ? size[1] : 0, width = job->width, pitch = job->pitch;
        Real *to = band + job->margin;
        clear_row(band, job->margin);
        for (int64_t row = first_row - radius[1], index = slice * height + row; row < end_row; row++, index++) {
            int64_t first_zero = row >= 0 && row < height ? full_width : 0;
            clear_row(to + first_zero, pitch - first_zero);
            if (row >= 0 && row < height)
                copy_row(volume + index * width, width, to);
            to += pitch;
        }
        clear_row(to, LANES);
    }
}

/* The last vector may overrun its row, which the next row overwrites, but stops at `end`. */
INLINE void sum_strip(const Job *job, const Real *from, Real *to, const Real *end, int vectors) {
    Vector sums[STRIP_VECTORS] = {{0}};
    for (const Tap *tap = job->taps; tap < job->taps + job->tap_count; tap++) {
        const Vector *values = (const Vector *)(from + tap->offset);
        __asm__("" : "+r"(values)); /* otherwise GCC computes each vector's address separately */
        UNROLLED for (int i = 0; i < vectors; i++) {
            sums[i] += tap->weight * values[i];
        }
    }
    UNROLLED for (int i = 0; i < vectors - 1; i++, to += LANES) {
        *(Vector *)to = sums[i];
    }
    Vector last = sums[vectors - 1];
    if (end - to >= LANES)
        *(Vector *)to = sums[vectors - 1];
    else
        memcpy(to, &last, (size_t)(end - to) * sizeof(Real));
}

static bool run_band(void *context, int64_t task) {
    const Job job = *(const Job *)context;
    const Stencil *stencil = job.stencil;
    const int64_t *size = stencil->size;
    int64_t slice = task / job.band_count, z = slice % size[0], first_row = task % job.band_count * job.band_rows;
    int64_t rows = min64(job.band_rows, size[1] - first_row);
    Real *band = thread_scratch(SCRATCH_TASK, (size_t)((2 * stencil->radius[0] + 1) * job.slice_pitch) * sizeof(Real));
    if (!band)
        return false;
    copy_band(&job, (const Real *)stencil->in + (slice - z) * size[1] * job.width, z, first_row, rows, band);
    /* Strips have nearly equal lengths, since a short one is bound by the latency of its additions. */
    int64_t row_vectors = divide_up(job.width, LANES);
    int64_t strip_vectors = divide_up(row_vectors, divide_up(row_vectors, STRIP_VECTORS));
    Real *out = (Real *)stencil->out + (slice * size[1] + first_row) * job.width;
    for (const Real *end = out + rows * job.width; out < end; out += job.width, band += job.pitch)
        for (int64_t column = 0; column < job.width; column += strip_vectors * LANES) {
            int64_t vectors = min64(divide_up(job.width - column, LANES), strip_vectors);
            UNROLLED for (int constant_vectors = STRIP_VECTORS; constant_vectors > 0; constant_vectors--) {
                if (vectors == constant_vectors)
                    sum_strip(&job, band + column, out + column, end, constant_vectors);
            }
        }
    return true;
}

static bool list_taps(Job *job) {
    const Stencil *stencil = job->stencil;
    const int64_t *radius = stencil->radius;
    int64_t count = (2 * radius[0] + 1) * (2 * radius[1] + 1) * (2 * radius[2] + 1), index = 0;
    job->taps = thread_scratch(SCRATCH_CALL, (size_t)count * sizeof(Tap));
    for (int64_t i = 0; job->taps && i <= 2 * radius[0]; i++)
        for (int64_t j = 0; j <= 2 * radius[1]; j++)
            for (int64_t k = 0; k <= 2 * radius[2]; k++, index++) {
                Real weight = ((const Real *)stencil->weights)[stencil->flipped ? count - 1 - index : index];
                int64_t column = job->margin + (k - radius[2]) * stencil->channels;
                job->taps[job->tap_count] = (Tap){i * job->slice_pitch + j * job->pitch + column, weight};
                job->tap_count += weight != 0;
            }
    return job->taps;
}

bool ISA_NAME(STENCIL_KERNEL)(const Stencil *stencil) {
    const int64_t *size = stencil->size, *radius = stencil->radius;
    Job job = {stencil, size[2] * stencil->channels, .margin = round_up(radius[2] * stencil->channels, LANES)};
    job.pitch = round_up(job.width + radius[2] * stencil->channels, LANES);
    job.band_rows = min64(size[1], max64(divide_up(BAND_BYTES / sizeof(Real), job.pitch), 4 * radius[1]));
    job.band_count = divide_up(size[1], job.band_rows);
    job.slice_pitch = (job.band_rows + 2 * radius[1]) * job.pitch + job.margin + LANES;
    return list_taps(&job) && parallel_for(stencil->count * size[0] * job.band_count, run_band, &job);
}
