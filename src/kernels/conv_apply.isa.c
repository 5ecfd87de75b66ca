/* The forward and transposed products. A task copies one band of the input into scratch memory, zero-padded and
 * converted to words, and computes each phase as one matrix product whose rows are the phase's output positions. */
#include "core/threads.h"
#include "kernels/conv_kernels.h"
#include "kernels/conv_plan.h"
#include "kernels/conv_product.h"

/* A band and its offset tables fit the L2 cache, and take some tens of microseconds. The minimum sizes amortize the
 * halo rows and the loads of the weights. */
enum {
    MAX_BAND_WORDS = 1 << 15,
    MAX_BAND_POSITIONS = 1 << 10,
    BAND_PRODUCTS = 1 << 22,
    MIN_BAND_POSITIONS = 48,
    MIN_BAND_ROWS = 8
};

typedef struct {
    Plan plan;
    Partition partition;
    Window extent; /* the input columns held by a scratch row */
    int64_t pitch, max_steps;
    const float *in, *packed;
    Epilogue epilogue;
    float *out;
} Job;

/* Stores are whole vectors, from left to right, so each segment overwrites the overrun of the previous one. */
INLINE void copy_row(float *to, int64_t pitch, int64_t before, const float *from, int64_t count, bool bfloat16_words) {
    int64_t per_vector = LANES << bfloat16_words, size = sizeof(float) >> bfloat16_words, i = 0;
    char *body = (char *)to + before * size, *after = body + count * size;
    clear_bytes(to, before * size);
    for (; i + per_vector <= count; i += per_vector)
        store(body + i * size, load_words(from + i, per_vector, bfloat16_words));
    if (i < count)
        store(body + i * size, load_words(from + i, count - i, bfloat16_words));
    clear_bytes(after, (char *)(to + pitch) - after);
}

static void copy_band(const Job *job, Band band, Window rows, float *to) {
    const Plan *plan = &job->plan;
    Margins margins = axis_margins(&plan->horizontal, job->extent);
    int64_t before = margins.before * plan->channels, count = margins.inside * plan->channels, pitch = job->pitch;
    int64_t first = band.row * plan->vertical.advance + rows.first, in_pitch = plan->horizontal.in * plan->channels;
    const float *in = job->in + margins.skipped * plan->channels;
    for (int64_t example = band.example; example < band.example + band.example_count; example++)
        for (int64_t row = first; row < first + rows.taps; row++, to += pitch) {
            if (row < 0 || row >= plan->vertical.in)
                clear_words(to, pitch);
            else if (HAS_BFLOAT16_WORDS && plan->bfloat16_words)
                copy_row(to, pitch, before, in + (example * plan->vertical.in + row) * in_pitch, count, true);
            else
                copy_row(to, pitch, before, in + (example * plan->vertical.in + row) * in_pitch, count, false);
        }
}

static int64_t fill_step_offsets(const Job *job, int64_t vertical_phase, int64_t horizontal_phase, int64_t *table) {
    const Plan *plan = &job->plan;
    Window vertical = axis_window(&plan->vertical, vertical_phase),
           horizontal = axis_window(&plan->horizontal, horizontal_phase);
    int64_t spacing = plan->dot_product ? LANES : 1, run = divide_up(plan_words(plan, horizontal.taps), spacing);
    int64_t origin = (vertical.first - axis_window(&plan->vertical, 0).first) * job->pitch +
                     plan_words(plan, horizontal.first - job->extent.first);
    for (int64_t tap = 0; tap < vertical.taps; tap++)
        table = table_append(table, run, origin + tap * job->pitch, spacing);
    return vertical.taps * run;
}

static void fill_row_offsets(const Job *job, Band band, int64_t vertical_phase, int64_t horizontal_phase,
                             Product *product) {
    const Plan *plan = &job->plan;
    const Axis *vertical = &plan->vertical, *horizontal = &plan->horizontal;
    int64_t rows = min64(band.rows, axis_positions(vertical, vertical_phase) - band.row);
    int64_t columns = axis_positions(horizontal, horizontal_phase),
            height = axis_input_extent(vertical, band.rows).taps;
    int64_t *in = product->row_in, *out = product->row_out;
    product->rows = band.example_count * rows * columns;
    if (plan->matrix) {
        table_append(in, rows, 0, job->pitch);
        table_append(out, rows, band.row * plan->filters, plan->filters);
        return;
    }
    int64_t in_spacing = plan_words(plan, horizontal->advance), out_spacing = horizontal->period * plan->filters;
    for (int64_t e = 0; e < band.example_count; e++)
        for (int64_t r = 0; r < rows; r++) {
            int64_t out_row = (band.example + e) * vertical->out + (band.row + r) * vertical->period + vertical_phase;
            in = table_append(in, columns, (e * height + r * vertical->advance) * job->pitch, in_spacing);
            out =
                table_append(out, columns, (out_row * horizontal->out + horizontal_phase) * plan->filters, out_spacing);
        }
}

static bool apply_band(void *context, int64_t index) {
    const Job *job = context;
    const Plan *plan = &job->plan;
    Band band = partition_get_band(&job->partition, index);
    Window rows = axis_input_extent(&plan->vertical, band.rows);
    bool in_place = reads_in_place(plan);
    int64_t words = in_place ? 0 : band.example_count * rows.taps * job->pitch + LANES;
    int64_t table = band.example_count * band.rows * axis_positions(&plan->horizontal, 0) + TABLE_PADDING;
    float *image = thread_scratch(SCRATCH_TASK, sizeof(float) * words +
                                                    sizeof(int64_t) * (2 * table + job->max_steps + TABLE_PADDING));
    if (!image)
        return false;
    if (!in_place)
        copy_band(job, band, rows, image);
    int64_t *tables = (int64_t *)(image + words), *steps = tables + 2 * table;
    Product product = {.columns = plan_columns(plan),
                       .row_in = tables,
                       .row_out = tables + table,
                       .step = steps,
                       .a = in_place ? job->in + band.row * job->pitch : image,
                       .b = job->packed,
                       .out = job->out,
                       .epilogue = job->epilogue,
                       .bfloat16_words = plan->bfloat16_words,
                       .paired_loads = plan->paired_loads ? PAIRED_LOADS_STEPS : PAIRED_LOADS_NONE};
    for (int64_t vertical = 0; vertical < plan->vertical.phase_count; vertical++)
        for (int64_t horizontal = 0; horizontal < plan->horizontal.phase_count; horizontal++) {
            product.step_count = fill_step_offsets(job, vertical, horizontal, steps);
            fill_row_offsets(job, band, vertical, horizontal, &product);
            if (product.rows > 0)
                (plan->dot_product ? multiply_dot_products : multiply_panels)(&product);
            product.b += product.step_count * round_up(product.columns, LANES);
        }
    return true;
}

static int64_t choose_band_rows(const Job *job) {
    const Plan *plan = &job->plan;
    int64_t positions = axis_positions(&plan->horizontal, 0);
    int64_t rows_in_cache =
        min64(MAX_BAND_WORDS / (job->pitch * plan->vertical.advance), MAX_BAND_POSITIONS / positions);
    int64_t rows_per_task = BAND_PRODUCTS / (positions * job->max_steps * plan_columns(plan) + 1);
    return max64(min64(rows_in_cache, rows_per_task), max64(MIN_BAND_ROWS, MIN_BAND_POSITIONS / positions));
}

bool ISA_NAME(conv_apply)(const Conv *conv, ConvRole role, bool bfloat16, int64_t count, const float *in,
                          const float *packed, const Epilogue *epilogue, float *out) {
    Job job = {plan_apply(conv, role, bfloat16, count, LANES), .in = in, packed, *epilogue, out};
    const Plan *plan = &job.plan;
    job.extent = axis_input_extent(&plan->horizontal, axis_positions(&plan->horizontal, 0));
    /* A dot-product step may read to the end of a vector, where it must find elements of this row or zeros. */
    job.pitch = choose_row_pitch(plan_words(plan, job.extent.taps) + (plan->dot_product ? LANES : 0));
    job.max_steps =
        axis_input_extent(&plan->vertical, 1).taps * plan_words(plan, axis_input_extent(&plan->horizontal, 1).taps);
    job.pitch = reads_in_place(plan) ? plan->channels : job.pitch;
    job.partition = partition_band(plan_full_band(plan), choose_band_rows(&job));
    float group_bias[MAX_GROUP_VECTORS * LANES];
    if (epilogue->bias && plan->horizontal.group > 1) {
        for (int64_t i = 0; i < plan_columns(plan); i++)
            group_bias[i] = epilogue->bias[i % plan->filters];
        job.epilogue.bias = group_bias;
    }
    return parallel_for(job.partition.count, apply_band, &job);
}
