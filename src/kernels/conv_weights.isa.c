/* The weight gradient: the product of conv_product.h with taps and channels as rows and pixels as steps, accumulated
 * band by band. A bfloat16 word must hold two terms of one sum, so it pairs each pixel of the band's first half with
 * the corresponding pixel of its second half.
 *
 * A large gradient is partitioned among tasks by blocks. A small one is partitioned by parts of the batch, whose
 * partial sums are added in a fixed order. */
#include "core/threads.h"
#include "kernels/conv_kernels.h"
#include "kernels/conv_plan.h"
#include "kernels/conv_product.h"

enum {
    BAND_STEPS = 256, /* so that a panel stays in the L1 cache */
    MIN_BAND_ROWS = 4,
    CHANNEL_BLOCKS = 8, /* each block copies the response again */
    MIN_BLOCK_CHANNELS = 128,
    MAX_BLOCK_CHANNELS = 512,
    BLOCK_FILTERS = 256,
    PART_PRODUCTS = 1 << 25,
    MAX_TASKS = 32,
    MAX_PARTIAL_SUMS = 1 << 20,
};

typedef struct {
    Plan plan;
    Partition parts;
    Window extent; /* the input columns held by a scratch row */
    int64_t block_channels, channel_blocks, filter_blocks;
    int64_t taps, size; /* taps per window row; elements per partial sum */
    const float *x, *y;
    float *sums;
    bool accumulate;
} Job;

/* The part of the gradient that one task computes. Only a matrix product is partitioned by channels. */
typedef struct {
    int64_t channel, channels, column, columns, pitch;
} Block;

typedef struct {
    Band first, second;
    int64_t end; /* rows of the second half from this index on are zero */
} Halves;

static Halves split_band(Band band, bool bfloat16_words) {
    Halves halves = {band, band, band.row + band.rows};
    if (bfloat16_words && band.example_count % 2 == 0) {
        halves.first.example_count = band.example_count / 2;
        halves.second.example += halves.first.example_count;
    } else if (bfloat16_words) {
        halves.first.rows = divide_up(band.rows, 2);
        halves.second.row += halves.first.rows;
    }
    return halves;
}

static const float *get_x_row(const Job *job, Band band, int64_t example, int64_t row, int64_t offset) {
    const Axis *vertical = &job->plan.vertical;
    row += band.row * vertical->advance - vertical->pad;
    if (row < 0 || row >= vertical->in)
        return NULL;
    return job->x + ((band.example + example) * vertical->in + row) * job->plan.horizontal.in * job->plan.channels +
           offset;
}

INLINE void copy_word_pairs(float *to, const float *first, const float *second, int64_t count, bool bfloat16_words) {
    int64_t i = 0;
    if (first && (second || !bfloat16_words))
        for (; i + LANES <= count; i += LANES)
            store(to + i, load_word_pairs(first, second, i, i + LANES, bfloat16_words));
    for (; i < count; i += LANES)
        store(to + i, load_word_pairs(first, second, i, count, bfloat16_words));
}

INLINE void copy_x(const Job *job, const Block *block, const Halves *halves, float *to, bool bfloat16_words) {
    const Plan *plan = &job->plan;
    Margins margins = axis_margins(&plan->horizontal, job->extent);
    int64_t left = margins.before * block->channels, body = margins.inside * block->channels, pitch = block->pitch;
    int64_t offset = margins.skipped * plan->channels + block->channel;
    int64_t rows = axis_input_extent(&plan->vertical, halves->first.rows).taps;
    for (int64_t e = 0; e < halves->first.example_count; e++)
        for (int64_t r = 0; r < rows; r++, to += pitch) {
            clear_words(to, left);
            copy_word_pairs(to + left, get_x_row(job, halves->first, e, r, offset),
                            get_x_row(job, halves->second, e, r, offset), body, bfloat16_words);
            clear_words(to + left + body, job->extent.taps * block->channels - left - body);
        }
}

/* The pixels of one example of a band are contiguous in y, and each becomes one step of every panel. */
INLINE void copy_y(const Job *job, const Block *block, const Halves *halves, float *to, bool bfloat16_words) {
    const Plan *plan = &job->plan;
    Band first = halves->first, second = halves->second;
    int64_t positions = axis_positions(&plan->horizontal, 0), pitch = plan_columns(plan),
            pixels = first.rows * positions;
    int64_t paired_pixels = min64(first.rows, halves->end - second.row) * positions,
            steps = first.example_count * pixels;
    int64_t columns = block->columns, wide = columns & -WIDE_PANEL;
    for (int64_t e = 0, step = 0; e < first.example_count; e++) {
        const float *a =
            job->y + ((first.example + e) * plan->vertical.out + first.row) * positions * pitch + block->column;
        const float *b =
            job->y + ((second.example + e) * plan->vertical.out + second.row) * positions * pitch + block->column;
        if (pitch == LANES) {
            copy_word_pairs(to + step * LANES, a, b, paired_pixels * LANES, bfloat16_words);
            copy_word_pairs(to + (step + paired_pixels) * LANES, a + paired_pixels * LANES, NULL,
                            (pixels - paired_pixels) * LANES, bfloat16_words);
            step += pixels;
            continue;
        }
        for (int64_t i = 0; i < pixels; i++, step++, a += pitch, b += pitch) {
            for (int64_t column = 0; column < wide; column += WIDE_PANEL)
                copy_word_pairs(to + column * steps + step * WIDE_PANEL, a + column,
                                i < paired_pixels ? b + column : NULL, WIDE_PANEL, bfloat16_words);
            for (int64_t column = wide; column < columns; column += LANES)
                store(to + column * steps + step * LANES,
                      load_word_pairs(a, i < paired_pixels ? b : NULL, column, columns, bfloat16_words));
        }
    }
}

static void fill_step_offsets(const Job *job, const Block *block, Band band, int64_t *table) {
    const Plan *plan = &job->plan;
    int64_t height = axis_input_extent(&plan->vertical, band.rows).taps,
            positions = axis_positions(&plan->horizontal, 0);
    if (plan->matrix) {
        table_append(table, band.rows, 0, block->pitch);
        return;
    }
    for (int64_t e = 0; e < band.example_count; e++)
        for (int64_t r = 0; r < band.rows; r++)
            table = table_append(table, positions, (e * height + r * plan->vertical.advance) * block->pitch,
                                 plan->horizontal.advance * block->channels);
}

static void fill_row_offsets(const Job *job, const Block *block, const Product *product) {
    int64_t run = job->taps * block->channels, columns = plan_columns(&job->plan);
    for (int64_t r = 0; r < job->plan.vertical.kernel; r++)
        table_append(product->row_in + r * run, run, r * block->pitch, 1);
    table_append(product->row_out, product->rows, block->channel * columns + block->column, columns);
}

static bool add_band(const Job *job, const Block *block, Band band, float *sums, bool accumulate) {
    const Plan *plan = &job->plan;
    Halves halves = split_band(band, plan->bfloat16_words);
    int64_t steps = halves.first.example_count * halves.first.rows * axis_positions(&plan->horizontal, 0);
    int64_t rows = plan->vertical.kernel * job->taps * block->channels, table = rows + TABLE_PADDING;
    bool in_place = reads_in_place(plan);
    int64_t x_rows =
        in_place ? 0 : halves.first.example_count * axis_input_extent(&plan->vertical, halves.first.rows).taps;
    int64_t x_words = x_rows * block->pitch + LANES;
    int64_t y_words = steps * round_up(block->columns, LANES);
    float *x = thread_scratch(SCRATCH_TASK, sizeof(float) * (x_words + y_words) +
                                                sizeof(int64_t) * (2 * table + steps + TABLE_PADDING));
    if (!x)
        return false;
    float *y = x + x_words;
    int64_t *tables = (int64_t *)(y + y_words);
    if (HAS_BFLOAT16_WORDS && plan->bfloat16_words) {
        copy_x(job, block, &halves, x, true);
        copy_y(job, block, &halves, y, true);
    } else {
        if (!in_place)
            copy_x(job, block, &halves, x, false);
        copy_y(job, block, &halves, y, false);
    }
    Product product = {rows,
                       steps,
                       block->columns,
                       tables,
                       tables + table,
                       tables + 2 * table,
                       in_place ? job->x + band.row * block->pitch + block->channel : x,
                       y,
                       sums,
                       .bfloat16_words = plan->bfloat16_words,
                       .accumulate = accumulate,
                       .paired_loads = job->taps * block->channels % 2 == 0 ? PAIRED_LOADS_ROWS : PAIRED_LOADS_NONE};
    fill_row_offsets(job, block, &product);
    fill_step_offsets(job, block, halves.first, tables + 2 * table);
    multiply_panels(&product);
    return true;
}

static bool sum_block(void *context, int64_t task) {
    const Job *job = context;
    const Plan *plan = &job->plan;
    int64_t blocks = job->channel_blocks * job->filter_blocks, part = task / blocks;
    Block block = {.channel = task % blocks / job->filter_blocks * job->block_channels,
                   .column = task % job->filter_blocks * BLOCK_FILTERS};
    block.channels = min64(job->block_channels, plan->channels - block.channel);
    block.columns = min64(BLOCK_FILTERS, plan_columns(plan) - block.column);
    block.pitch = reads_in_place(plan) ? plan->channels : choose_row_pitch(job->extent.taps * block.channels);
    int64_t rows = max64(MIN_BAND_ROWS, BAND_STEPS / axis_positions(&plan->horizontal, 0));
    Partition bands = partition_band(partition_get_band(&job->parts, part), plan->bfloat16_words ? 2 * rows : rows);
    for (int64_t i = 0; i < bands.count; i++)
        if (!add_band(job, &block, partition_get_band(&bands, i), job->sums + part * job->size,
                      job->accumulate || i > 0))
            return false;
    return true;
}

static void add_floats(float *restrict to, const float *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] += from[i];
}

/* Adds the partial sums, and then adds each group offset's columns to the corresponding kernel taps. */
static void reduce_partial_sums(const Job *job, bool accumulate, float *weights) {
    const Plan *plan = &job->plan;
    const Axis *horizontal = &plan->horizontal;
    int64_t columns = plan_columns(plan), run = horizontal->kernel * plan->channels;
    for (int64_t part = 1; part < job->parts.count; part++)
        add_floats(job->sums, job->sums + part * job->size, job->size);
    if (!accumulate)
        memset(weights, 0, sizeof(float) * plan->vertical.kernel * run * plan->filters);
    for (int64_t r = 0; r < plan->vertical.kernel; r++)
        for (int64_t group_offset = 0; group_offset < horizontal->group; group_offset++) {
            const float *from =
                job->sums + (r * job->taps + group_offset * horizontal->stride) * plan->channels * columns;
            for (int64_t i = 0; i < run; i++)
                add_floats(weights + (r * run + i) * plan->filters, from + i * columns + group_offset * plan->filters,
                           plan->filters);
        }
}

static int64_t choose_block_channels(const Plan *plan) {
    int64_t even_size = round_up(divide_up(plan->channels, CHANNEL_BLOCKS), LANES);
    int64_t limit = min64(max64(even_size, MIN_BLOCK_CHANNELS), MAX_BLOCK_CHANNELS);
    return plan->matrix && plan->channels > limit ? round_up(compute_task_size(plan->channels, limit), 4)
                                                  : plan->channels;
}

static Partition partition_batch(const Job *job) {
    Band full_band = plan_full_band(&job->plan);
    int64_t rows = full_band.example_count * full_band.rows;
    int64_t limit = min64(MAX_TASKS / (job->channel_blocks * job->filter_blocks), MAX_PARTIAL_SUMS / job->size);
    int64_t min_rows = divide_up(PART_PRODUCTS, axis_positions(&job->plan.horizontal, 0) * job->size);
    return partition_band(full_band, max64(min_rows, divide_up(rows, max64(limit, 1))));
}

bool ISA_NAME(conv_weights)(const Conv *conv, bool bfloat16, int64_t count, const float *x, const float *y,
                            bool accumulate, float *weights) {
    Job job = {plan_weights(conv, bfloat16, count, LANES), .x = x, y, weights, accumulate};
    const Plan *plan = &job.plan;
    job.extent = axis_input_extent(&plan->horizontal, axis_positions(&plan->horizontal, 0));
    job.block_channels = choose_block_channels(plan);
    job.channel_blocks = divide_up(plan->channels, job.block_channels);
    job.filter_blocks = divide_up(plan_columns(plan), BLOCK_FILTERS);
    job.taps = axis_window(&plan->horizontal, 0).taps;
    job.size = plan->vertical.kernel * job.taps * plan->channels * plan_columns(plan);
    job.parts = partition_batch(&job);
    bool direct = job.parts.count == 1 && plan->horizontal.group == 1;
    if (!direct) {
        job.sums = thread_scratch(SCRATCH_CALL, sizeof(float) * job.parts.count * job.size);
        job.accumulate = false;
    }
    if (!job.sums || !parallel_for(job.parts.count * job.channel_blocks * job.filter_blocks, sum_block, &job))
        return false;
    if (!direct)
        reduce_partial_sums(&job, accumulate, weights);
    return true;
}
