/* Both kernels keep a tile of accumulators in registers, and pack their inputs so that loads need no bounds check. */
#include "kernels/float64_kernels.h"

#include "core/threads.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

typedef double Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(double)), may_alias));

enum { LANES = VECTOR_BYTES / sizeof(double), TILE_ROWS = 6, VECTORS = LANES == 8 ? 4 : 2, PANEL = VECTORS * LANES };
enum { BLOCK_DEPTH = 128, TASK_ROWS = 64 * TILE_ROWS, TASK_COLUMNS = 128, TASK_PIXELS = 1 << 14, STRIP_VECTORS = 4 };

/* Loads the first `count` lanes. `count` may exceed LANES. */
INLINE Vector load_partial(const double *from, int64_t count) {
    if (count >= LANES)
        return *(const Vector *)from;
    Vector part = {0};
    for (int64_t i = 0; i < count; i++)
        part[i] = from[i];
    return part;
}

INLINE void store_partial(double *to, int64_t count, Vector vector) {
    if (count >= LANES)
        *(Vector *)to = vector;
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = vector[i];
}

/* A range of terms and columns of the product, with the corresponding block of b packed contiguously. */
typedef struct {
    int64_t first_term, terms, first_column, columns;
    Vector (*b)[VECTORS];
} Panel;

static void pack_panel(const Matmul *m, const Panel *panel) {
    int64_t vectors = divide_up(panel->columns, LANES);
    for (int64_t k = 0; k < panel->terms; k++)
        if (m->b_transposed) {
            const double *from = m->b + panel->first_column * m->depth + panel->first_term + k;
            panel->b[k][vectors - 1] = (Vector){0};
            for (int64_t j = 0; j < panel->columns; j++)
                ((double *)panel->b[k])[j] = from[j * m->depth];
        } else {
            const double *from = m->b + (panel->first_term + k) * m->columns + panel->first_column;
            for (int64_t v = 0; v < vectors; v++)
                panel->b[k][v] = load_partial(from + v * LANES, panel->columns - v * LANES);
        }
}

/* A tile that extends past the last row repeats that row, and stores the same sums again. */
INLINE void multiply_tile(const Matmul *m, const Panel *panel, int64_t first_row, int vectors) {
    int64_t row_step = m->a_transposed ? 1 : m->depth, term_step = m->a_transposed ? m->rows : 1;
    int64_t last_lanes = panel->columns - (int64_t)(vectors - 1) * LANES;
    bool accumulates = m->accumulate || panel->first_term > 0;
    const double *a[TILE_ROWS];
    double *c[TILE_ROWS];
    Vector sum[TILE_ROWS][VECTORS];
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
        int64_t row = min64(first_row + i, m->rows - 1);
        a[i] = m->a + row * row_step + panel->first_term * term_step;
        c[i] = m->c + row * m->columns + panel->first_column;
        UNROLLED for (int64_t v = 0; v < vectors; v++) {
            sum[i][v] =
                accumulates ? load_partial(c[i] + v * LANES, v + 1 < vectors ? LANES : last_lanes) : (Vector){0};
        }
    }
    for (int64_t k = 0; k < panel->terms; k++) {
        UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                sum[i][v] += a[i][k * term_step] * panel->b[k][v];
            }
        }
    }
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) {
        UNROLLED for (int64_t v = 0; v < vectors; v++) {
            store_partial(c[i] + v * LANES, v + 1 < vectors ? LANES : last_lanes, sum[i][v]);
        }
    }
}

static void multiply_panel(const Matmul *m, const Panel *panel, int64_t first_row, int64_t end_row) {
    int64_t vectors = divide_up(panel->columns, LANES);
    for (int64_t row = first_row; row < end_row; row += TILE_ROWS) {
        UNROLLED for (int constant_vectors = 1; constant_vectors <= VECTORS; constant_vectors++) {
            if (vectors == constant_vectors)
                multiply_tile(m, panel, row, constant_vectors);
        }
    }
}

static bool multiply_block(void *context, int64_t task) {
    const Matmul *m = context;
    int64_t column_blocks = divide_up(m->columns, TASK_COLUMNS);
    int64_t top = task / column_blocks * TASK_ROWS, left = task % column_blocks * TASK_COLUMNS;
    _Alignas(ALIGNMENT) Vector packed[BLOCK_DEPTH][VECTORS];
    for (int64_t k = 0; k < m->depth; k += BLOCK_DEPTH)
        for (int64_t j = left; j < min64(m->columns, left + TASK_COLUMNS); j += PANEL) {
            Panel panel = {k, min64(BLOCK_DEPTH, m->depth - k), j, min64(PANEL, m->columns - j), packed};
            pack_panel(m, &panel);
            multiply_panel(m, &panel, top, min64(m->rows, top + TASK_ROWS));
        }
    return true;
}

static bool multiply_matrices(const Matmul *m) {
    return parallel_for(divide_up(m->rows, TASK_ROWS) * divide_up(m->columns, TASK_COLUMNS), multiply_block, (void *)m);
}

typedef struct {
    int64_t offset;
    double weight;
} Tap;

typedef struct {
    const Correlation *correlation;
    int64_t band_rows, bands, pitch, taps;
    Tap *tap;
} CorrelationJob;

/* Copies the zero-padded input rows that a band of the result reads. */
static void copy_band(const CorrelationJob *job, const double *image, int64_t first_row, int64_t rows, double *band) {
    const Correlation *c = job->correlation;
    int64_t skipped = max64(-c->left, 0), start = max64(c->left, 0);
    int64_t length = min64(c->width - skipped, job->pitch - start);
    memset(band, 0, (size_t)(rows * job->pitch) * sizeof *band);
    for (int64_t i = max64(c->top - first_row, 0); length > 0 && i < min64(rows, c->height + c->top - first_row); i++)
        memcpy(band + i * job->pitch + start, image + (first_row + i - c->top) * c->width + skipped,
               (size_t)length * sizeof *band);
}

INLINE void correlate_strip(const CorrelationJob *job, const double *from, double *to, int64_t columns, int vectors) {
    Vector sum[STRIP_VECTORS] = {{0}};
    for (const Tap *tap = job->tap; tap < job->tap + job->taps; tap++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sum[v] += tap->weight * ((const Vector *)(from + tap->offset))[v];
        }
    }
    UNROLLED for (int64_t v = 0; v < vectors; v++) {
        store_partial(to + v * LANES, columns - v * LANES, sum[v]);
    }
}

static bool correlate_band(void *context, int64_t task) {
    const CorrelationJob *job = context;
    const Correlation *c = job->correlation;
    int64_t image = task / job->bands, first = task % job->bands * job->band_rows;
    int64_t rows = min64(job->band_rows, c->out_height - first), read = rows + c->kernel_height - 1;
    double *band = thread_scratch(SCRATCH_TASK, (size_t)(read * job->pitch) * sizeof *band);
    if (!band)
        return false;
    copy_band(job, c->in + image * c->height * c->width, first, read, band);
    double *out = c->out + (image * c->out_height + first) * c->out_width;
    for (int64_t row = 0; row < rows; row++, out += c->out_width, band += job->pitch)
        for (int64_t j = 0; j < c->out_width; j += (int64_t)STRIP_VECTORS * LANES)
            if (c->out_width - j > (int64_t)2 * LANES)
                correlate_strip(job, band + j, out + j, c->out_width - j, STRIP_VECTORS);
            else
                correlate_strip(job, band + j, out + j, c->out_width - j, 2);
    return true;
}

static bool correlate_images(const Correlation *c) {
    int64_t weights = c->kernel_height * c->kernel_width;
    int64_t read = round_up(c->out_width, (int64_t)2 * LANES) + c->kernel_width - 1;
    CorrelationJob job = {c, max64(divide_up(TASK_PIXELS, c->out_width), c->kernel_height),
                          .pitch = round_up(read, LANES),
                          .tap = thread_scratch(SCRATCH_CALL, (size_t)weights * sizeof(Tap))};
    job.bands = divide_up(c->out_height, job.band_rows);
    for (int64_t i = 0, index = 0; job.tap && i < c->kernel_height; i++)
        for (int64_t j = 0; j < c->kernel_width; j++, index++) {
            job.tap[job.taps] = (Tap){i * job.pitch + j, c->weights[c->flipped ? weights - 1 - index : index]};
            job.taps += job.tap[job.taps].weight != 0;
        }
    return job.tap && parallel_for(c->count * job.bands, correlate_band, &job);
}

const Float64Kernels ISA_NAME(float64_kernels) = {multiply_matrices, correlate_images};
