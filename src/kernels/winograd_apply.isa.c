/* The forward and transposed products of winograd.h. A task transforms a block of tiles, multiplies each of the 36
 * planes by its packed weights, and transforms back, so that only the images leave the cache. */
#include "core/threads.h"
#include "kernels/winograd.h"
#include "kernels/winograd_transforms.h"

enum {
    MIN_CHANNELS = 16,          /* below this the transforms cost more than they save */
    MIN_BFLOAT16_CHANNELS = 32, /* the direct product is about twice as fast in bfloat16 */
    MIN_PIXELS = 48,            /* the packed weights are four times as large, and few tiles do not amortize that */
    BLOCK_UNIT = 12,            /* tiles: a multiple of every register tile's height */
    MAX_BLOCK_TILES = 48,
    BLOCK_WORDS = 1 << 16, /* of the planes on both sides, for the L2 cache */
};

typedef struct {
    Tiling tiling;
    int64_t tile_count, block_tiles;
    const float *in, *packed;
    Epilogue epilogue;
    float *out;
} Job;

bool ISA_NAME(winograd_is_faster)(const Conv *conv, bool bfloat16) {
    int64_t height = min64(conv->height, conv->out_height), width = min64(conv->width, conv->out_width);
    return conv->kernel_height == 3 && conv->kernel_width == 3 && conv->stride == 1 && conv->channels % LANES == 0 &&
           conv->filters % LANES == 0 &&
           min64(conv->channels, conv->filters) >= (bfloat16 ? MIN_BFLOAT16_CHANNELS : MIN_CHANNELS) &&
           height * width >= MIN_PIXELS && 2 * height * width >= round_up(height, TILE_OUT) * round_up(width, TILE_OUT);
}

size_t ISA_NAME(winograd_packed_bytes)(const Conv *conv, ConvRole role, bool bfloat16) {
    (void)role, (void)bfloat16;
    return sizeof(float) * PLANE_COUNT * conv->channels * conv->filters;
}

/* Returns the weights of tap (i, j) from one input channel to a vector of output channels. */
INLINE Vector load_taps(const Conv *conv, ConvRole role, const float *weights, int64_t tap, int64_t input,
                        int64_t output) {
    if (role == CONV_FORWARD)
        return load(weights + (tap * conv->channels + input) * conv->filters + output);
    Vector taps = {0};
    UNROLL for (int64_t lane = 0; lane < LANES; lane++) {
        taps[lane] = weights[((8 - tap) * conv->channels + output + lane) * conv->filters + input];
    }
    return taps;
}

bool ISA_NAME(winograd_pack)(const Conv *conv, ConvRole role, bool bfloat16, const float *weights, float *packed) {
    (void)bfloat16;
    Tiling tiling = make_tiling(conv, role);
    int64_t inputs = tiling.in.channels, outputs = tiling.out.channels;
    for (int64_t output = 0; output < outputs; output += LANES)
        for (int64_t input = 0; input < inputs; input++) {
            float *to = packed + get_panel_offset(input, output, inputs, outputs);
            TRANSFORM_TILE(transform_weights, 3, TILE_IN, load_taps(conv, role, weights, 3 * i + j, input, output),
                           (store(to, value), to += inputs * outputs));
        }
    return true;
}

INLINE void finish_vector(const Epilogue *epilogue, Vector value, float *out, int64_t offset, bool leaky) {
    if (leaky)
        value =
            apply_leaky_relu(value, epilogue->gate ? load(epilogue->gate + offset) : value, broadcast(epilogue->slope));
    store(out + offset, value);
}

INLINE void transform_output_tiles(const Job *job, int64_t first_tile, int64_t tile_count, const float *planes,
                                   int64_t plane_pitch, bool leaky) {
    const Epilogue epilogue = job->epilogue;
    int64_t filters = job->tiling.out.channels;
    float *out = job->out;
    for (int64_t tile = 0; tile < tile_count; tile++) {
        int64_t offsets[TILE_OUT * TILE_OUT];
        find_window(&job->tiling, &job->tiling.out, first_tile + tile, TILE_OUT, offsets);
        for (int64_t filter = 0; filter < filters; filter += LANES) {
            const float *from = planes + tile * filters + filter;
            Vector bias = epilogue.bias ? load(epilogue.bias + filter) : (Vector){0};
            TRANSFORM_TILE(transform_output, TILE_IN, TILE_OUT, load(from + (i * TILE_IN + j) * plane_pitch),
                           if (offsets[i * TILE_OUT + j] >= 0)
                               finish_vector(&epilogue, value + bias, out, offsets[i * TILE_OUT + j] + filter, leaky));
        }
    }
}

static bool apply_block(void *context, int64_t index) {
    const Job *job = context;
    int64_t channels = job->tiling.in.channels, filters = job->tiling.out.channels;
    int64_t first_tile = index * job->block_tiles, tile_count = min64(job->block_tiles, job->tile_count - first_tile);
    int64_t in_pitch = tile_count * channels + PLANE_PADDING, out_pitch = tile_count * filters + PLANE_PADDING;
    int64_t word_count = channels + PLANE_COUNT * (in_pitch + out_pitch);
    float *zeros =
        thread_scratch(SCRATCH_TASK, sizeof(float) * word_count + sizeof(int64_t) * (channels + TABLE_PADDING));
    if (!zeros)
        return false;
    float *in_planes = zeros + channels, *out_planes = in_planes + PLANE_COUNT * in_pitch;
    int64_t row_in[MAX_BLOCK_TILES + TABLE_PADDING], row_out[MAX_BLOCK_TILES + TABLE_PADDING];
    int64_t *steps = (int64_t *)(zeros + word_count);
    clear_words(zeros, channels);
    table_append(row_in, tile_count, 0, channels);
    table_append(row_out, tile_count, 0, filters);
    table_append(steps, channels, 0, 1);
    transform_input_tiles(&job->tiling, first_tile, tile_count, job->in, zeros, in_planes, in_pitch);
    for (int64_t plane = 0; plane < PLANE_COUNT; plane++)
        multiply_panels(&(Product){tile_count, channels, filters, row_in, row_out, steps,
                                   .a = in_planes + plane * in_pitch, .b = job->packed + plane * channels * filters,
                                   .out = out_planes + plane * out_pitch});
    if (job->epilogue.leaky)
        transform_output_tiles(job, first_tile, tile_count, out_planes, out_pitch, true);
    else
        transform_output_tiles(job, first_tile, tile_count, out_planes, out_pitch, false);
    return true;
}

bool ISA_NAME(winograd_apply)(const Conv *conv, ConvRole role, bool bfloat16, int64_t count, const float *in,
                              const float *packed, const Epilogue *epilogue, float *out) {
    (void)bfloat16;
    Job job = {make_tiling(conv, role), .in = in, packed, *epilogue, out};
    int64_t units = BLOCK_WORDS / (BLOCK_UNIT * PLANE_COUNT * ((int64_t)conv->channels + conv->filters));
    job.tile_count = count * job.tiling.tile_rows * job.tiling.tile_columns;
    job.block_tiles = min64(BLOCK_UNIT * max64(units, 2), MAX_BLOCK_TILES);
    return parallel_for(divide_up(job.tile_count, job.block_tiles), apply_block, &job);
}
