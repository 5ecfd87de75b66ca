/* Back-projection: a tile of pixels, one vector wide, accumulates the contributions of every bundle.
 *
 * At a pixel, e = level + k depth, so the ray through it is u = -level / depth. Since |A| changes by at most |da| from
 * ray to ray, the rays with nonzero weight lie within radius = |A(u)| / (|depth| - |da|) of u. This also bounds the
 * change of u between adjacent pixels of a row. */
#pragma once

#include "core/threads.h"
#include "physics/ray_windows.h"

enum { TILE_ROWS = WINDOW_ROWS };

typedef enum { WEIGHTS_PARALLEL, WEIGHTS_FAN, WEIGHTS_FBP } Weights;

typedef struct {
    const Scan *scan;
    Real *tables; /* the bundles' tables, concatenated */
    Real *image;
    bool filtered, transposed;
    int64_t rows, columns; /* of the image or of its transpose */
} Backprojection;

/* A bundle relative to one tile. The pencil's origin is the tile's first pixel. */
typedef struct {
    Pencil pencil;
    Table table;
    double radius;
    int taps;
    Window window;
} Footprint;

static Real *get_table_values(const Backprojection *job, int64_t index) {
    return job->tables + job->scan->bundles[index].first + (index + 1) * WINDOW;
}

/* The tables are premultiplied by the factor of the weights that is constant along a ray. */
static bool fill_tables(Backprojection *job, const Real *sinogram) {
    const Scan *scan = job->scan;
    const Bundle *last = &scan->bundles[scan->count - 1];
    size_t bytes = (size_t)(last->first + last->count + (scan->count + 1) * WINDOW) * sizeof(Real);
    job->tables = thread_scratch(SCRATCH_CALL, bytes);
    if (!job->tables)
        return false;
    memset(job->tables, 0, bytes);
    for (int64_t i = 0; i < scan->count; i++) {
        const Bundle bundle = scan->bundles[i];
        Real *values = memcpy(get_table_values(job, i), sinogram + bundle.first, (size_t)bundle.count * sizeof(Real));
        for (int k = 0; k < (job->filtered ? 0 : bundle.count); k++) {
            double a = bundle.pencil.a + k * bundle.pencil.da, b = bundle.pencil.b + k * bundle.pencil.db;
            values[k] *= (Real)(sqrt(a * a + b * b) / (a * a));
        }
    }
    return true;
}

/* Bounds the rays that intersect a tile from its corners, and returns false if there are certainly none. */
INLINE bool bound_footprint(Footprint *footprint, int rows, bool filtered) {
    const Pencil *p = &footprint->pencil;
    double low = INFINITY, high = -INFINITY, min_depth = INFINITY, side = copysign(1, p->dc), u[4];
    for (int corner = 0; corner < 4; corner++) {
        double x = corner & 1 ? LANES - 1 : 0, y = corner & 2 ? rows - 1 : 0;
        double depth = p->da * x + p->db * y + p->dc;
        u[corner] = -(p->a * x + p->b * y + p->c) / depth;
        low = min_double(u[corner], low), high = max_double(u[corner], high),
        min_depth = min_double(depth * side, min_depth);
    }
    /* Lanes outside the image may lie behind the source, in which case there is no bound. */
    double margin = min_depth - fabs(p->da), size = (double)footprint->table.size;
    double change = margin > 0 ? max_double(fabs(p->a + low * p->da), fabs(p->a + high * p->da)) / margin : INFINITY;
    footprint->radius = filtered ? 1 : change;
    footprint->taps = (int)ceil(max_double(min_double(2 * footprint->radius, size + 1), 2));
    footprint->window = choose_monotone_window(u[1] - u[0], u[3] - u[2], (LANES - 1) * change);
    if (!PREFERS_SINGLE || footprint->window.span == SCATTERED || footprint->taps > 2)
        footprint->window = choose_centered_window(MIDDLE * change, footprint->taps);
    if (2 * footprint->radius > footprint->taps)
        footprint->window.span = SCATTERED;
    return margin <= 0 || (high + footprint->radius > 0 && low - footprint->radius < size - 1);
}

INLINE void accumulate_tile(const Footprint *footprint, Vector *tile, int rows, Weights weights, Span span, int taps) {
    const Footprint f = *footprint;
    const Real b = (Real)f.pencil.b, da = (Real)f.pencil.da, db = (Real)f.pencil.db, before = (Real)(f.radius - 0.5);
    const Vector top_level = (Real)f.pencil.c + get_lane_indices() * (Real)f.pencil.a;
    const Vector top_depth = (Real)f.pencil.dc + get_lane_indices() * da, top_inverse = 1 / top_depth;
    const bool parallel = weights == WEIGHTS_PARALLEL;
    Vector y = {0};
    for (int row = 0; row < rows; row++, y += 1) {
        Vector level = top_level + y * b, depth = parallel ? top_depth : top_depth + y * db;
        Vector inverse = parallel ? top_inverse : 1 / depth, from = -level * inverse - before;
        /* If the radius exceeds the table, the taps cover only the table, so they must not start before it. */
        Rounded ray = round_to_nearest(span == SCATTERED ? positive_part(from) : from);
        Cursor cursor = cursor_new(f.table, ray.index, span, f.window.lead);
        Vector e = level + ray.value * depth, sum = {0};
        Vector a = parallel ? splat(f.pencil.a) : (Real)f.pencil.a + ray.value * da;
        for (int tap = 0; tap < taps; tap++, e += depth, a = parallel ? a : a + da)
            sum += cursor_next(&cursor) * positive_part(magnitude(weights == WEIGHTS_FBP ? depth : a) - magnitude(e));
        tile[row] += weights == WEIGHTS_FBP ? sum * magnitude(inverse * inverse * inverse) : sum;
    }
}

/* Specializes the common cases. */
INLINE void dispatch_accumulate_tile(const Footprint *footprint, Vector *tile, int rows, Weights weights) {
    Span span = footprint->window.span;
    if (span == SCATTERED)
        accumulate_tile(footprint, tile, rows, weights, SCATTERED, footprint->taps);
    else if (PREFERS_SINGLE && span == SINGLE)
        accumulate_tile(footprint, tile, rows, weights, SINGLE, 2);
    else if (footprint->taps == 2)
        accumulate_tile(footprint, tile, rows, weights, DOUBLE, 2);
    else
        accumulate_tile(footprint, tile, rows, weights, DOUBLE, footprint->taps);
}

static void accumulate_bundle(const Backprojection *job, int64_t index, int64_t x, int64_t y, Vector *tile, int rows) {
    const Bundle *bundle = &job->scan->bundles[index];
    Footprint footprint = {.pencil = bundle->pencil, .table = {get_table_values(job, index), bundle->count}};
    Pencil *p = &footprint.pencil;
    p->c += p->a * (double)x + p->b * (double)y;
    p->dc += p->da * (double)x + p->db * (double)y;
    bool is_parallel = p->da == 0 && p->db == 0;
#if HAS_WINDOW_LOOPS
    if (is_parallel && !job->filtered && accumulate_in_windows(p, footprint.table, tile, rows))
        return;
#endif
    if (!bound_footprint(&footprint, rows, job->filtered))
        return;
    if (job->filtered)
        dispatch_accumulate_tile(&footprint, tile, rows, WEIGHTS_FBP);
    else if (is_parallel)
        dispatch_accumulate_tile(&footprint, tile, rows, WEIGHTS_PARALLEL);
    else
        dispatch_accumulate_tile(&footprint, tile, rows, WEIGHTS_FAN);
}

static bool add_tile(void *context, int64_t index) {
    const Backprojection *job = context;
    int64_t tile_columns = divide_up(job->columns, LANES), x = index % tile_columns * LANES,
            y = index / tile_columns * TILE_ROWS;
    int rows = (int)min64(TILE_ROWS, job->rows - y), lanes = (int)min64(LANES, job->columns - x);
    _Alignas(VECTOR_BYTES) Vector tile[TILE_ROWS] = {0};
    for (int64_t i = 0; i < job->scan->count && !interrupted; i++)
        if (job->scan->bundles[i].transposed == job->transposed)
            accumulate_bundle(job, i, x, y, tile, rows);
    int64_t row_stride = job->transposed ? 1 : job->columns, column_stride = job->transposed ? job->rows : 1;
    for (int row = 0; row < rows; row++)
        for (int lane = 0; lane < lanes; lane++)
            job->image[(y + row) * row_stride + (x + lane) * column_stride] += tile[row][lane];
    return true;
}

static bool add_tiles(Backprojection job, bool transposed) {
    job.transposed = transposed;
    job.rows = transposed ? job.scan->columns : job.scan->rows;
    job.columns = transposed ? job.scan->rows : job.scan->columns;
    return parallel_for(divide_up(job.rows, TILE_ROWS) * divide_up(job.columns, LANES), add_tile, &job);
}

static bool run_backprojection(const Scan *scan, const Real *sinogram, Real *out, bool filtered) {
    Backprojection job = {.scan = scan, .image = out, .filtered = filtered};
    memset(out, 0, (size_t)scan->rows * (size_t)scan->columns * sizeof(Real));
    return fill_tables(&job, sinogram) && add_tiles(job, false) && (filtered || add_tiles(job, true));
}

static bool adjoint(const Scan *scan, const void *sinogram, void *out) {
    return run_backprojection(scan, sinogram, out, false);
}

static bool backproject(const Scan *scan, const void *sinogram, void *out) {
    return run_backprojection(scan, sinogram, out, true);
}
