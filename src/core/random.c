#include "core/random.h"

#include "core/threads.h"

#include <math.h>
#include <string.h>

enum { DRAW_DOMAIN, FORK_DOMAIN, DRAWS_PER_TASK = 4096, ROUNDS = 10, BATCH_SIZE = 128, MIN_VECTORIZED_BLOCKS = 16 };

typedef struct {
    uint32_t a, b, c, d;
} Words;

typedef struct {
    uint64_t first, second;
} Block;

static inline Words philox_start(uint64_t position, uint32_t domain) {
    return (Words){(uint32_t)position, (uint32_t)(position >> 32), domain, 0};
}

static inline Words philox_round(Words words, uint64_t key, uint32_t round) {
    const uint32_t first = 0xD2511F53, second = 0xCD9E8D57;
    uint32_t low = (uint32_t)key + round * 0x9E3779B9, high = (uint32_t)(key >> 32) + round * 0xBB67AE85;
    return (Words){(uint32_t)((uint64_t)second * words.c >> 32) ^ words.b ^ low, second * words.c,
                   (uint32_t)((uint64_t)first * words.a >> 32) ^ words.d ^ high, first * words.a};
}

static inline Block philox_end(Words words) {
    return (Block){(uint64_t)words.a << 32 | words.b, (uint64_t)words.c << 32 | words.d};
}

static Block generate_block(uint64_t key, uint64_t position, uint32_t domain) {
    Words words = philox_start(position, domain);
#pragma GCC unroll 10
    for (uint32_t round = 0; round < ROUNDS; round++)
        words = philox_round(words, key, round);
    return philox_end(words);
}

/* Returns (m + 1/2) / 2^52 for the top 52 bits m. It is computed from 1 + m / 2^52, since few instruction sets convert
 * 64-bit integers to double. */
static inline double bits_to_uniform(uint64_t bits) {
    double from_one;
    bits = bits >> 12 | UINT64_C(0x3FF) << 52;
    memcpy(&from_one, &bits, sizeof bits);
    return from_one - (1 - 0x1p-53);
}

/* Each round depends on the previous one, so the rounds are vectorized across blocks. */
MULTIVERSIONED static void fill_blocks(Rng rng, int count, Block *restrict blocks) {
    uint32_t a[BATCH_SIZE], b[BATCH_SIZE], c[BATCH_SIZE], d[BATCH_SIZE];
    for (int i = 0; i < count; i++) {
        Words words = philox_start(rng.counter + (uint64_t)i, DRAW_DOMAIN);
        a[i] = words.a, b[i] = words.b, c[i] = words.c, d[i] = words.d;
    }
    for (uint32_t round = 0; round < ROUNDS; round += 2)
        for (int i = 0; i < count; i++) {
            Words words =
                philox_round(philox_round((Words){a[i], b[i], c[i], d[i]}, rng.key, round), rng.key, round + 1);
            a[i] = words.a, b[i] = words.b, c[i] = words.c, d[i] = words.d;
        }
    for (int i = 0; i < count; i++)
        blocks[i] = philox_end((Words){a[i], b[i], c[i], d[i]});
}

/* Writes the two uniform variates of each of the next `count` <= BATCH_SIZE blocks, without advancing the generator. */
MULTIVERSIONED static void peek_uniforms(Rng rng, int count, double *restrict first, double *restrict second) {
    Block blocks[BATCH_SIZE];
    if (count >= MIN_VECTORIZED_BLOCKS)
        fill_blocks(rng, count, blocks);
    else
        for (int i = 0; i < count; i++)
            blocks[i] = generate_block(rng.key, rng.counter + (uint64_t)i, DRAW_DOMAIN);
    for (int i = 0; i < count; i++) {
        first[i] = bits_to_uniform(blocks[i].first);
        second[i] = bits_to_uniform(blocks[i].second);
    }
}

Rng rng_from_seed(uint64_t seed) {
    return rng_fork(&(Rng){0, 0}, seed);
}

Rng rng_fork(const Rng *parent, uint64_t label) {
    return (Rng){generate_block(parent->key, label, FORK_DOMAIN).first, 0};
}

double rng_uniform(Rng *rng) {
    return bits_to_uniform(generate_block(rng->key, rng->counter++, DRAW_DOMAIN).first);
}

int64_t rng_integer_below(Rng *rng, int64_t limit) {
    return min64((int64_t)(rng_uniform(rng) * (double)limit), limit - 1);
}

typedef struct {
    Rng stream;
    int64_t count;
    char *out;
    DType dtype;
    double low, high;
} FillJob;

static bool fill_uniform_task(void *context, int64_t task) {
    const FillJob *fill = context;
    double uniforms[BATCH_SIZE], unused[BATCH_SIZE];
    for (int64_t done = task * DRAWS_PER_TASK, end = min64(fill->count, done + DRAWS_PER_TASK); done < end;
         done += BATCH_SIZE) {
        int size = (int)min64(BATCH_SIZE, end - done);
        peek_uniforms((Rng){fill->stream.key, fill->stream.counter + (uint64_t)done}, size, uniforms, unused);
        for (int i = 0; i < size; i++)
            uniforms[i] = fill->low + (fill->high - fill->low) * uniforms[i];
        elements_convert(size, uniforms, FLOAT64, fill->out + (size_t)done * dtype_size(fill->dtype), fill->dtype);
    }
    return true;
}

void rng_fill_uniform(Rng *rng, int64_t count, double low, double high, void *out, DType dtype) {
    parallel_for(divide_up(count, DRAWS_PER_TASK), fill_uniform_task, &(FillJob){*rng, count, out, dtype, low, high});
    rng->counter += (uint64_t)count;
}

/* Marsaglia's polar method on the next `attempts` blocks. Returns the number of variates, two per accepted attempt. */
static int draw_normal_pairs(Rng *rng, int attempts, double *normals) {
    double u[BATCH_SIZE], v[BATCH_SIZE], square[BATCH_SIZE], logarithm[BATCH_SIZE];
    peek_uniforms(*rng, attempts, u, v);
    rng->counter += (uint64_t)attempts;
    int64_t accepted_count = 0;
    for (int i = 0; i < attempts; i++) {
        double x = 2 * u[i] - 1, y = 2 * v[i] - 1;
        u[accepted_count] = x, v[accepted_count] = y, square[accepted_count] = x * x + y * y;
        accepted_count += square[accepted_count] < 1;
    }
    for (int64_t i = 0; i < accepted_count; i++)
        logarithm[i] = log(square[i]); /* NOLINT(clang-analyzer-core.CallAndMessage): accepted entries are set */
    for (int64_t i = 0; i < accepted_count; i++) {
        double scale = sqrt(-2 * logarithm[i] / square[i]);
        normals[2 * i] = u[i] * scale;
        normals[2 * i + 1] = v[i] * scale;
    }
    return (int)(2 * accepted_count);
}

double rng_normal(Rng *rng) {
    double pair[2] = {0};
    while (draw_normal_pairs(rng, 1, pair) == 0)
        continue;
    return pair[0];
}

static bool fill_normal_task(void *context, int64_t task) {
    const FillJob *fill = context;
    Rng rng = rng_fork(&fill->stream, (uint64_t)task);
    double normals[2 * BATCH_SIZE];
    for (int64_t done = task * DRAWS_PER_TASK, end = min64(fill->count, done + DRAWS_PER_TASK); done < end;) {
        int64_t generated_count =
            min64(end - done, draw_normal_pairs(&rng, (int)min64(BATCH_SIZE, (end - done) * 2 / 3 + 1), normals));
        elements_convert(generated_count, normals, FLOAT64, fill->out + (size_t)done * dtype_size(fill->dtype),
                         fill->dtype);
        done += generated_count;
    }
    return true;
}

void rng_fill_normal(Rng *rng, int64_t count, void *out, DType dtype) {
    FillJob fill = {{generate_block(rng->key, rng->counter++, DRAW_DOMAIN).first, 0}, count, out, .dtype = dtype};
    parallel_for(divide_up(count, DRAWS_PER_TASK), fill_normal_task, &fill);
}

/* Marsaglia and Tsang (2000), for shape >= 1. */
static double draw_gamma_by_rejection(Rng *rng, double shape) {
    double d = shape - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        double x = rng_normal(rng), v = pow(1 + c * x, 3);
        if (v > 0 && log(rng_uniform(rng)) < x * x / 2 + d * (1 - v + log(v)))
            return d * v;
    }
}

double rng_gamma(Rng *rng, double shape) {
    if (shape >= 1)
        return draw_gamma_by_rejection(rng, shape);
    double boost = pow(rng_uniform(rng), 1 / shape);
    return boost * draw_gamma_by_rejection(rng, shape + 1);
}

/* Uniform variates of a generator, buffered so that they are generated in batches. */
typedef struct {
    Rng *rng;
    int batch, used;
    double values[BATCH_SIZE];
} UniformBuffer;

static inline double draw_buffered_uniform(UniformBuffer *uniforms) {
    if (uniforms->used == uniforms->batch) {
        double unused[BATCH_SIZE];
        peek_uniforms(*uniforms->rng, uniforms->batch, uniforms->values, unused);
        uniforms->used = 0;
    }
    uniforms->rng->counter++;
    return uniforms->values[uniforms->used++];
}

/* Knuth's product of uniforms for mean < 10, and otherwise Hörmann's transformed rejection (1993). */
static double draw_poisson(UniformBuffer *uniforms, double mean) {
    if (mean < 10) {
        double count = 0, limit = exp(-mean), product = draw_buffered_uniform(uniforms);
        for (; product > limit; count++)
            product *= draw_buffered_uniform(uniforms);
        return count;
    }
    double b = 0.931 + 2.53 * sqrt(mean), a = -0.059 + 0.02483 * b;
    for (;;) {
        double u = draw_buffered_uniform(uniforms) - 0.5, v = draw_buffered_uniform(uniforms), edge = 0.5 - fabs(u);
        double k = floor((2 * a / edge + b) * u + mean + 0.43);
        if (edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2))
            return k;
        double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b);
        if (k >= 0 && log(height) <= k * log(mean) - mean - lgamma(k + 1))
            return k;
    }
}

void rng_fill_poisson(Rng *rng, int64_t count, const void *means, void *out, DType dtype) {
    int batch = (int)min64(BATCH_SIZE, 2 * count);
    UniformBuffer uniforms = {rng, batch, .used = batch};
    for (int64_t i = 0; i < count; i++)
        element_set(out, dtype, i, draw_poisson(&uniforms, element_get(means, dtype, i)));
}
