/* Packs weights as the right factors of conv_product.h: one factor per phase, with steps ordered by window row, window
 * column and word. In a dot-product plan each window row is instead padded to whole vectors. */
#include "core/threads.h"
#include "kernels/conv_kernels.h"
#include "kernels/conv_plan.h"
#include "kernels/conv_product.h"

enum { TASK_WEIGHTS = 1 << 15 };

/* A task packs a range of weight rows (channels, or filters in the transposed role) in whole panels or vectors. A
 * thread thus packs the weights that it has just updated, which are in its cache. */
typedef struct {
    Plan plan;
    int64_t task_rows;
    const float *weights;
    float *packed;
} Job;

/* A range of channels of one tap, or a whole window row. `step` is its first index among the steps of the factor. */
typedef struct {
    const float *from;
    int64_t pitch, channels, columns;
    float *factor;
    int64_t step, step_count;
    int64_t first, end; /* the columns to pack */
} Block;

static int64_t count_window_row_steps(const Plan *plan, int64_t phase) {
    return divide_up(plan_words(plan, axis_window(&plan->horizontal, phase).taps), plan->dot_product ? LANES : 1);
}

size_t ISA_NAME(conv_packed_bytes)(const Conv *conv, ConvRole role, bool bfloat16) {
    Plan plan = plan_apply(conv, role, bfloat16, 1, LANES);
    int64_t taps = 0, steps = 0;
    for (int64_t phase = 0; phase < plan.vertical.phase_count; phase++)
        taps += axis_window(&plan.vertical, phase).taps;
    for (int64_t phase = 0; phase < plan.horizontal.phase_count; phase++)
        steps += count_window_row_steps(&plan, phase);
    return sizeof(float) * taps * steps * round_up(plan_columns(&plan), LANES);
}

/* Packs a matrix that has one row per channel. */
INLINE void pack_rows(Block block, bool bfloat16_words) {
    int64_t per_word = bfloat16_words ? 2 : 1;
    for (int64_t word = 0; word < block.channels / per_word; word++) {
        const float *row = block.from + word * per_word * block.pitch;
        for (int64_t column = 0; column < block.columns; column += LANES)
            store(block.factor + get_panel_offset(block.step + word, column, block.step_count, block.columns),
                  load_word_pairs(row, row + block.pitch, column, block.columns, bfloat16_words));
    }
}

INLINE void transpose_block(Vector square[LANES]) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Vector next[LANES];
        UNROLL for (int64_t i = 0; i < LANES / 2; i++) {
            next[i] = even_lanes(square[2 * i], square[2 * i + 1]);
            next[i + LANES / 2] = odd_lanes(square[2 * i], square[2 * i + 1]);
        }
        UNROLL for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* Packs a matrix that has one column per channel. */
INLINE void pack_columns(Block block, bool bfloat16_words) {
    int64_t per_word = bfloat16_words ? 2 : 1, words = block.channels / per_word;
    for (int64_t column = block.first; column < block.end; column += LANES)
        for (int64_t word = 0; word < words; word += LANES) {
            Vector square[LANES];
            for (int64_t i = 0; i < LANES; i++)
                square[i] = column + i < block.columns
                                ? load_words(block.from + (column + i) * block.pitch + word * per_word,
                                             (words - word) * per_word, bfloat16_words)
                                : (Vector){0};
            transpose_block(square);
            for (int64_t i = 0; i < min64(LANES, words - word); i++)
                store(block.factor + get_panel_offset(block.step + word + i, column, block.step_count, block.columns),
                      square[i]);
        }
}

static void pack_block(const Plan *plan, Block block, bool transposed) {
    if (transposed)
        pack_columns(block, HAS_BFLOAT16_WORDS && plan->bfloat16_words);
    else if (HAS_BFLOAT16_WORDS && plan->bfloat16_words)
        pack_rows(block, true);
    else
        pack_rows(block, false);
    for (int64_t column = block.columns & -WIDE_PANEL;
         plan->paired_loads && block.end == block.columns && column < block.end; column += LANES)
        for (int64_t word = 0; word < block.channels >> plan->bfloat16_words; word += 2)
            interleave_steps(block.factor +
                             get_panel_offset(block.step + word, column, block.step_count, block.columns));
}

static const float *get_tap_weights(const Job *job, int64_t row, int64_t column) {
    const Plan *plan = &job->plan;
    return job->weights + (row * plan->horizontal.kernel + column) * plan->channels * plan->filters;
}

static void pack_phase(const Job *job, int64_t vertical_phase, int64_t horizontal_phase, int64_t channel, Block block) {
    const Plan *plan = &job->plan;
    bool transposed = plan->horizontal.transposed;
    int64_t rows = axis_window(&plan->vertical, vertical_phase).taps,
            taps = axis_window(&plan->horizontal, horizontal_phase).taps;
    block.pitch = transposed ? plan->channels : plan->filters;
    block.step = channel >> plan->bfloat16_words;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t tap = 0; tap < taps; tap++, block.step += plan_words(plan, 1)) {
            block.from = get_tap_weights(job, axis_kernel_index(&plan->vertical, vertical_phase, r, 0),
                                         axis_kernel_index(&plan->horizontal, horizontal_phase, tap, 0)) +
                         channel * (transposed ? 1 : plan->filters);
            pack_block(plan, block, transposed);
        }
}

static bool pack_range(void *context, int64_t task) {
    const Job *job = context;
    const Plan *plan = &job->plan;
    int64_t first = task * job->task_rows, channel = 0;
    Block block = {.channels = plan->channels, plan->filters, job->packed, .end = plan->filters};
    if (plan->horizontal.transposed) {
        block.first = first;
        block.end = min64(first + job->task_rows, plan->filters);
    } else {
        channel = first;
        block.channels = min64(job->task_rows, plan->channels - first);
    }
    for (int64_t vertical = 0; vertical < plan->vertical.phase_count; vertical++)
        for (int64_t horizontal = 0; horizontal < plan->horizontal.phase_count; horizontal++) {
            block.step_count = axis_window(&plan->vertical, vertical).taps * count_window_row_steps(plan, horizontal);
            pack_phase(job, vertical, horizontal, channel, block);
            block.factor += block.step_count * round_up(block.columns, LANES);
        }
    return true;
}

/* Gathers one window row as a matrix with one row per tap and channel, and one column per group offset and filter. */
static void gather_window_row(const Job *job, int64_t row, int64_t taps, float *to) {
    const Plan *plan = &job->plan;
    bool transposed = plan->horizontal.transposed;
    int64_t channels = plan->channels, filters = plan->filters, columns = plan_columns(plan);
    int64_t channel_pitch = transposed ? 1 : filters, filter_pitch = transposed ? channels : 1;
    memset(to, 0, sizeof *to * taps * channels * columns);
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t group_offset = 0; group_offset < plan->horizontal.group; group_offset++) {
            int64_t column = axis_kernel_index(&plan->horizontal, 0, tap, group_offset);
            for (int64_t f = 0; column >= 0 && f < filters; f++) {
                const float *from = get_tap_weights(job, row, column) + f * filter_pitch;
                for (int64_t k = 0; k < channels; k++)
                    to[(tap * channels + k) * columns + group_offset * filters + f] = from[k * channel_pitch];
            }
        }
}

static void pack_dot_product(Block block, bool bfloat16_words) {
    float *to = block.factor + block.step * LANES;
    for (int64_t i = 0; i < block.channels; i += LANES << bfloat16_words, to += LANES)
        store(to, load_words(block.from + i, block.channels - i, bfloat16_words));
}

/* Packs grouped and dot-product plans, which have few weights and one horizontal phase. */
static bool pack_thin(const Job *job) {
    const Plan *plan = &job->plan;
    int64_t taps = axis_window(&plan->horizontal, 0).taps, columns = plan_columns(plan),
            run = count_window_row_steps(plan, 0);
    float *gathered = thread_scratch(SCRATCH_TASK, sizeof(float) * taps * plan->channels * columns);
    if (!gathered)
        return false;
    Block block = {gathered, columns, taps * plan->channels, columns, .factor = job->packed, .end = columns};
    for (int64_t phase = 0; phase < plan->vertical.phase_count; phase++) {
        block.step_count = axis_window(&plan->vertical, phase).taps * run;
        for (block.step = 0; block.step < block.step_count; block.step += run) {
            gather_window_row(job, axis_kernel_index(&plan->vertical, phase, block.step / run, 0), taps, gathered);
            if (plan->dot_product)
                pack_dot_product(block, plan->bfloat16_words);
            else
                pack_block(plan, block, false);
        }
        block.factor += block.step_count * round_up(columns, LANES);
    }
    return true;
}

bool ISA_NAME(conv_pack)(const Conv *conv, ConvRole role, bool bfloat16, const float *weights, float *packed) {
    Job job = {plan_apply(conv, role, bfloat16, 1, LANES), 0, weights, packed};
    const Plan *plan = &job.plan;
    if (plan->dot_product || plan->horizontal.group > 1)
        return pack_thin(&job);
    int64_t rows = plan->horizontal.transposed ? plan->filters : plan->channels;
    int64_t per_row = plan->vertical.kernel * plan->horizontal.kernel * (plan->channels * plan->filters / rows);
    job.task_rows = round_up(compute_task_size(rows, divide_up(TASK_WEIGHTS, per_row)), WIDE_PANEL);
    return parallel_for(divide_up(rows, job.task_rows), pack_range, &job);
}
