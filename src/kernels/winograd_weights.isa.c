/* The weight gradient of winograd.h. Each task sums the 36 planes over its own range of tiles, block by block. The
 * partial sums are added in a fixed order and transformed back once. */
#include "core/threads.h"
#include "kernels/winograd.h"
#include "kernels/winograd_transforms.h"

enum {
    BLOCK_TILES = 32,     /* the steps of one product */
    MIN_PART_TILES = 256, /* so that adding the partial sums costs little */
    MAX_PARTS = 16,
    MAX_PARTIAL_SUMS = 1 << 22,
};

typedef struct {
    Tiling tiling;
    int64_t tile_count, part_tiles, sum_pitch;
    const float *x, *y;
    float *sums; /* [part][36][channel][filter], with sum_pitch between planes */
} Job;

/* Writes A y A' of consecutive tiles, with each plane in the panel layout of conv_product.h. */
static void transform_response_tiles(const Job *job, int64_t first_tile, int64_t tile_count, const float *zeros,
                                     float *planes, int64_t plane_pitch) {
    int64_t filters = job->tiling.out.channels;
    for (int64_t tile = 0; tile < tile_count; tile++) {
        const float *pixels[TILE_OUT * TILE_OUT];
        find_pixels(&job->tiling, &job->tiling.out, first_tile + tile, TILE_OUT, job->y, zeros, pixels);
        for (int64_t filter = 0; filter < filters; filter += LANES) {
            float *to = planes + get_panel_offset(tile, filter, tile_count, filters);
            TRANSFORM_TILE(transform_output_adjoint, TILE_OUT, TILE_IN, load(pixels[i * TILE_OUT + j] + filter),
                           (store(to, value), to += plane_pitch));
        }
    }
}

static bool sum_part(void *context, int64_t part) {
    const Job *job = context;
    int64_t channels = job->tiling.in.channels, filters = job->tiling.out.channels,
            zero_count = max64(channels, filters);
    int64_t x_pitch = BLOCK_TILES * channels + PLANE_PADDING, y_pitch = BLOCK_TILES * filters + PLANE_PADDING;
    int64_t word_count = zero_count + PLANE_COUNT * (x_pitch + y_pitch), table_size = channels + TABLE_PADDING;
    float *zeros = thread_scratch(SCRATCH_TASK, sizeof(float) * word_count + sizeof(int64_t) * 2 * table_size);
    if (!zeros)
        return false;
    float *x_planes = zeros + zero_count, *y_planes = x_planes + PLANE_COUNT * x_pitch;
    int64_t *row_in = (int64_t *)(zeros + word_count), *row_out = row_in + table_size;
    int64_t steps[BLOCK_TILES + TABLE_PADDING];
    clear_words(zeros, zero_count);
    table_append(row_in, channels, 0, 1);
    table_append(row_out, channels, 0, filters);
    table_append(steps, BLOCK_TILES, 0, channels);
    int64_t begin = part * job->part_tiles, end = min64(begin + job->part_tiles, job->tile_count);
    for (int64_t first_tile = begin; first_tile < end; first_tile += BLOCK_TILES) {
        int64_t tile_count = min64(BLOCK_TILES, end - first_tile);
        transform_input_tiles(&job->tiling, first_tile, tile_count, job->x, zeros, x_planes, x_pitch);
        transform_response_tiles(job, first_tile, tile_count, zeros, y_planes, y_pitch);
        for (int64_t plane = 0; plane < PLANE_COUNT; plane++)
            multiply_panels(&(Product){channels, tile_count, filters, row_in, row_out, steps,
                                       .a = x_planes + plane * x_pitch, .b = y_planes + plane * y_pitch,
                                       .out = job->sums + (part * PLANE_COUNT + plane) * job->sum_pitch,
                                       .accumulate = first_tile > begin, .paired_loads = PAIRED_LOADS_ROWS});
    }
    return true;
}

bool ISA_NAME(winograd_weights)(const Conv *conv, bool bfloat16, int64_t count, const float *x, const float *y,
                                bool accumulate, float *weights) {
    (void)bfloat16;
    Job job = {make_tiling(conv, CONV_FORWARD), .x = x, y};
    int64_t pair_count = (int64_t)conv->channels * conv->filters;
    job.tile_count = count * job.tiling.tile_rows * job.tiling.tile_columns;
    job.sum_pitch = pair_count + PLANE_PADDING;
    int64_t part_size = PLANE_COUNT * job.sum_pitch;
    int64_t max_parts = max64(min64(MAX_PARTS, MAX_PARTIAL_SUMS / part_size), 1);
    job.part_tiles = max64(round_up(divide_up(job.tile_count, max_parts), BLOCK_TILES), MIN_PART_TILES);
    int64_t part_count = divide_up(job.tile_count, job.part_tiles);
    float *sums = job.sums = thread_scratch(SCRATCH_CALL, sizeof(float) * part_count * part_size);
    if (!sums || !parallel_for(part_count, sum_part, &job))
        return false;
    for (int64_t part = 1; part < part_count; part++)
        for (int64_t plane = 0; plane < PLANE_COUNT; plane++)
            for (int64_t at = plane * job.sum_pitch; at < plane * job.sum_pitch + pair_count; at += LANES)
                store(sums + at, load(sums + at) + load(sums + part * part_size + at));
    for (int64_t pair = 0; pair < pair_count; pair += LANES) {
        float *to = weights + pair;
        TRANSFORM_TILE(transform_weights_adjoint, TILE_IN, 3, load(sums + (i * TILE_IN + j) * job.sum_pitch + pair),
                       (store(to, accumulate ? load(to) + value : value), to += pair_count));
    }
    return true;
}
