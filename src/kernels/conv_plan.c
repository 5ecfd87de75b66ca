#include "kernels/conv_plan.h"

bool conv_is_matrix(const Conv *conv) {
    return conv->kernel_height == 1 && conv->kernel_width == 1 && conv->stride == 1 && conv->pad_top == 0 &&
           conv->pad_left == 0 && conv->out_height == conv->height && conv->out_width == conv->width;
}

static void axis_set_group(Axis *axis, int64_t group) {
    axis->group = group;
    axis->period = axis->transposed ? max64(group, axis->stride) : group;
    axis->phase_count = group == 1 ? min64(axis->period, axis->out) : 1;
    axis->advance = axis->transposed ? axis->period / axis->stride : group * axis->stride;
}

static Axis axis_new(int64_t image, int64_t response, int kernel, int stride, int pad, bool transposed) {
    Axis axis = {transposed ? response : image, transposed ? image : response, kernel, stride, pad,
                 .transposed = transposed};
    axis_set_group(&axis, 1);
    return axis;
}

/* The group size divides the output width, so stores need no bounds check. */
static void axis_choose_group(Axis *axis, int64_t max_group) {
    for (int64_t group = max_group; group > 1; group--)
        if (axis->out % group == 0 && (!axis->transposed || group % axis->stride == 0)) {
            axis_set_group(axis, group);
            return;
        }
}

static Plan plan_new(const Conv *conv, bool transposed, int64_t count) {
    Plan plan = {.count = count,
                 .channels = transposed ? conv->filters : conv->channels,
                 .filters = transposed ? conv->channels : conv->filters,
                 .matrix = conv_is_matrix(conv)};
    if (plan.matrix) {
        int64_t rows = count * conv->height * conv->width;
        plan.count = 1;
        plan.vertical = axis_new(rows, rows, 1, 1, 0, transposed);
        plan.horizontal = axis_new(1, 1, 1, 1, 0, transposed);
    } else {
        plan.vertical =
            axis_new(conv->height, conv->out_height, conv->kernel_height, conv->stride, conv->pad_top, transposed);
        plan.horizontal =
            axis_new(conv->width, conv->out_width, conv->kernel_width, conv->stride, conv->pad_left, transposed);
    }
    return plan;
}

/* Returns whether the number of elements in every window row is a multiple of `unit`. */
static bool is_window_row_multiple(const Plan *plan, int64_t unit) {
    const Axis *horizontal = &plan->horizontal;
    return (horizontal->group > 1 ? axis_window(horizontal, 0).taps : 1) * plan->channels % unit == 0;
}

static bool can_use_bfloat16_words(const Plan *plan) {
    return is_window_row_multiple(plan, 2) && plan->horizontal.advance * plan->channels % 2 == 0;
}

Plan plan_apply(const Conv *conv, ConvRole role, bool bfloat16, int64_t count, int lanes) {
    Plan plan = plan_new(conv, role == CONV_TRANSPOSED, count);
    plan.dot_product = plan.filters == 1 && plan.horizontal.period == 1 && 4 * plan.channels > lanes;
    if (!plan.dot_product)
        axis_choose_group(&plan.horizontal, lanes / plan.filters);
    /* With an odd channel count, a group of two lets a bfloat16 word span adjacent pixels. */
    if (bfloat16 && !can_use_bfloat16_words(&plan) && !plan.dot_product &&
        2 * plan.filters <= MAX_GROUP_VECTORS * lanes) {
        Plan doubled = plan;
        if (plan.horizontal.group == 1)
            axis_choose_group(&doubled.horizontal, 2);
        if (can_use_bfloat16_words(&doubled))
            plan = doubled;
    }
    plan.bfloat16_words = bfloat16 && can_use_bfloat16_words(&plan);
    plan.paired_loads = is_window_row_multiple(&plan, plan.bfloat16_words ? 4 : 2);
    return plan;
}

Plan plan_weights(const Conv *conv, bool bfloat16, int64_t count, int lanes) {
    Plan plan = plan_new(conv, false, count);
    plan.bfloat16_words = bfloat16;
    axis_choose_group(&plan.horizontal, lanes / plan.filters);
    return plan;
}

static int64_t divide_down(int64_t a, int64_t b) {
    return a >= 0 ? a / b : -divide_up(-a, b);
}

Window axis_window(const Axis *axis, int64_t phase) {
    if (!axis->transposed)
        return (Window){-axis->pad, axis->kernel + (axis->group - 1) * axis->stride};
    int64_t before = divide_down(phase + axis->pad - axis->kernel, axis->stride);
    return (Window){before + 1, divide_down(phase + axis->group - 1 + axis->pad, axis->stride) - before};
}

Window axis_input_extent(const Axis *axis, int64_t positions) {
    Window first = axis_window(axis, 0), last = axis_window(axis, axis->phase_count - 1);
    return (Window){first.first, (positions - 1) * axis->advance + last.first + last.taps - first.first};
}

Margins axis_margins(const Axis *axis, Window extent) {
    int64_t before = min64(max64(-extent.first, 0), extent.taps), skipped = min64(max64(extent.first, 0), axis->in);
    return (Margins){before, min64(axis->in - skipped, extent.taps - before), skipped};
}

int64_t axis_positions(const Axis *axis, int64_t phase) {
    return divide_up(axis->out - phase, axis->period);
}

int64_t axis_kernel_index(const Axis *axis, int64_t phase, int64_t tap, int64_t group_offset) {
    int64_t index = axis->transposed
                        ? phase + group_offset + axis->pad - (axis_window(axis, phase).first + tap) * axis->stride
                        : tap - group_offset * axis->stride;
    return index >= 0 && index < axis->kernel ? index : -1;
}

/* Even sizes let the bfloat16 weight gradient pair the two halves of a band. */
static int64_t choose_even_size(int64_t total, int64_t max_size) {
    int64_t size = divide_up(total, divide_up(total, max_size));
    return size == 1 ? 1 : round_up(size, 2);
}

Partition partition_band(Band full_band, int64_t rows) {
    Partition partition = {full_band, choose_even_size(full_band.example_count, max64(1, rows / full_band.rows)),
                           choose_even_size(full_band.rows, max64(1, rows)), 0};
    partition.count =
        divide_up(full_band.example_count, partition.example_count) * divide_up(full_band.rows, partition.rows);
    return partition;
}

Band partition_get_band(const Partition *partition, int64_t index) {
    int64_t per_example = divide_up(partition->full_band.rows, partition->rows);
    int64_t example = index / per_example * partition->example_count, row = index % per_example * partition->rows;
    return (Band){partition->full_band.example + example,
                  min64(partition->example_count, partition->full_band.example_count - example),
                  partition->full_band.row + row, min64(partition->rows, partition->full_band.rows - row)};
}
