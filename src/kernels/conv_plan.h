/* The geometry of the vector kernels: each product of conv.h is decomposed into a few plain correlations.
 *
 * Along an axis, position q of phase p computes `group` outputs from index q period + p, and reads a window of inputs
 * from index q advance + first. A forward product has one phase. A transposed product has one phase per residue of the
 * stride, so it multiplies no inserted zeros. With few filters, group > 1 fills the vector lanes: adjacent output
 * pixels are treated as additional filters over a wider, zero-padded window. */
#pragma once

#include "kernels/conv.h"

typedef struct {
    int64_t in, out, kernel, stride, pad;
    bool transposed;
    int64_t group, phase_count, period, advance;
} Axis;

typedef struct {
    int64_t first, taps;
} Window;

/* A range of an axis: `before` zeros, `inside` inputs starting at index `skipped`, and trailing zeros. */
typedef struct {
    int64_t before, inside, skipped;
} Margins;

/* In either role, `channels` are read and `filters` are written. A matrix is treated as one image of width 1. */
typedef struct {
    Axis vertical, horizontal;
    int64_t count, channels, filters;
    bool matrix;
    bool bfloat16_words; /* a 32-bit word holds two bfloat16 factors */
    bool paired_loads;   /* each window row has an even number of words */
    bool dot_product;    /* there is one filter, so the vector lanes run along the window */
} Plan;

/* A range of position rows in a range of examples. */
typedef struct {
    int64_t example, example_count, row, rows;
} Band;

/* A band partitioned into `count` bands, each of whole examples or of rows of one example. */
typedef struct {
    Band full_band;
    int64_t example_count, rows, count;
} Partition;

bool conv_is_matrix(const Conv *conv);

/* `lanes` is the number of words per vector. A group has at most MAX_GROUP_VECTORS vectors of columns. */
enum { MAX_GROUP_VECTORS = 4 };
Plan plan_apply(const Conv *conv, ConvRole role, bool bfloat16, int64_t count, int lanes);
Plan plan_weights(const Conv *conv, bool bfloat16, int64_t count, int lanes);

Window axis_window(const Axis *axis, int64_t phase);
Window axis_input_extent(const Axis *axis,
                         int64_t positions); /* the inputs read by the first `positions` of all phases */
Margins axis_margins(const Axis *axis, Window extent);
int64_t axis_positions(const Axis *axis, int64_t phase);

/* Returns the kernel index that connects window tap `tap` to output `group_offset` of the group, or -1 if none does. */
int64_t axis_kernel_index(const Axis *axis, int64_t phase, int64_t tap, int64_t group_offset);

/* Partitions a band into nearly equal parts of at most about `rows` rows, summed over their examples. */
Partition partition_band(Band full_band, int64_t rows);
Band partition_get_band(const Partition *partition, int64_t index);

static inline Band plan_full_band(const Plan *plan) {
    return (Band){0, plan->count, 0, axis_positions(&plan->vertical, 0)};
}

/* The number of words that hold `pixels` input pixels, for a plan from plan_apply. */
static inline int64_t plan_words(const Plan *plan, int64_t pixels) {
    return pixels * plan->channels >> plan->bfloat16_words;
}

static inline int64_t plan_columns(const Plan *plan) {
    return plan->horizontal.group * plan->filters;
}
