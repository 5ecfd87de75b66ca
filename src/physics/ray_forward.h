/* Projection: a vector of adjacent rays is integrated row by row through the image or its transpose. */
#pragma once

#include "core/threads.h"
#include "physics/ray_windows.h"

/* An image whose rows are zero-padded as a Table. */
typedef struct {
    Real *pixels;
    int64_t rows, columns, stride;
} PaddedImage;

typedef struct {
    const Scan *scan;
    PaddedImage images[2]; /* the image and its transpose */
    Real *sinogram;
} Projection;

/* Rays that cross row y at start + y slope, and may touch the image in rows first to end - 1. */
typedef struct {
    Vector start, slope;
    int64_t first, end;
} Rays;

/* An odd number of vectors per row avoids cache set conflicts along a column. */
static PaddedImage make_padded_layout(int64_t rows, int64_t columns) {
    return (PaddedImage){NULL, rows, columns, round_up(columns + WINDOW, LANES) | LANES};
}

static bool pad_images(const Scan *scan, const Real *image, PaddedImage images[2]) {
    PaddedImage original = make_padded_layout(scan->rows, scan->columns),
                transposed = make_padded_layout(scan->columns, scan->rows);
    size_t bytes =
        (size_t)(WINDOW + original.rows * original.stride + transposed.rows * transposed.stride) * sizeof(Real);
    Real *memory = thread_scratch(SCRATCH_CALL, bytes);
    if (!memory)
        return false;
    original.pixels = (Real *)memset(memory, 0, bytes) + WINDOW;
    transposed.pixels = original.pixels + original.rows * original.stride;
    for (int64_t y = 0; y < original.rows; y++)
        memcpy(original.pixels + y * original.stride, image + y * original.columns,
               (size_t)original.columns * sizeof(Real));
    for (int64_t x = 0; x < original.columns; x++)
        for (int64_t y = 0; y < original.rows; y++)
            transposed.pixels[x * transposed.stride + y] = original.pixels[y * original.stride + x];
    images[0] = original, images[1] = transposed;
    return true;
}

/* Excludes the rows in which start + y slope <= 0 for both outer rays, and therefore for all rays. */
INLINE void clip_row_range(Rays *rays, Vector start, Vector slope) {
    double first = (double)rays->end, last = (double)rays->first - 1;
    for (int lane = 0; lane < LANES; lane += LANES - 1) {
        double root = -start[lane] / slope[lane];
        bool intersects = slope[lane] != 0 || start[lane] > 0;
        first = intersects ? min_double(slope[lane] > 0 ? root : 0, first) : first;
        last = intersects ? max_double(slope[lane] < 0 ? root : RAY_MAX_SIDE, last) : last;
    }
    rays->first = (int64_t)max_double(first, (double)rays->first);
    rays->end = (int64_t)min_double(last + 1, (double)rays->end);
}

/* The maximum distance of the outer rays from the middle ray. It is convex in y, so its maximum is at an end row. */
INLINE double compute_ray_spread(const Rays *rays, int64_t y) {
    Vector x = rays->start + (Real)y * rays->slope;
    Vector distance = magnitude(x - x[MIDDLE]);
    return max_double(distance[0], distance[LANES - 1]);
}

/* Chooses the window for `count` rays. It may reduce `count` so that a single vector suffices. */
INLINE Window choose_window(const Rays *rays, int *count) {
    for (int last = *count - 1; last >= 1 && HAS_WINDOW_LOOPS; last--) {
        double distance = rays->start[last] - rays->start[0], divergence = rays->slope[last] - rays->slope[0];
        double first_offset = distance + (double)rays->first * divergence,
               last_offset = distance + (double)(rays->end - 1) * divergence;
        Window window =
            choose_monotone_window(first_offset, last_offset, max_double(fabs(first_offset), fabs(last_offset)));
        if (window.span == SINGLE) {
            *count = last + 1;
            return window;
        }
    }
    return choose_centered_window(
        max_double(compute_ray_spread(rays, rays->first), compute_ray_spread(rays, rays->end - 1)), 2);
}

INLINE Vector integrate_rays(const PaddedImage *image, const Rays *rays, Span span, int lead) {
    Vector sum = {0}, y = splat((double)rays->first), start = rays->start - (Real)0.5;
    Table row = {image->pixels + rays->first * image->stride, image->columns};
    for (int64_t i = rays->first; i < rays->end; i++, y += 1, row.values += image->stride) {
        Vector x = start + y * rays->slope;
        Rounded pixel = round_to_nearest(x);
        Cursor cursor = cursor_new(row, pixel.index, span, lead);
        Vector left = cursor_next(&cursor), right = cursor_next(&cursor);
        sum += left + (x - pixel.value + (Real)0.5) * (right - left);
    }
    return sum;
}

INLINE Vector dispatch_integrate_rays(const PaddedImage *image, const Rays *rays, Window window,
                                      __attribute__((unused)) int count) {
#if HAS_WINDOW_LOOPS
    if (window.span == SINGLE)
        return integrate_in_windows((Table){image->pixels, image->columns}, image->stride, rays->start, rays->slope,
                                    window.lead == 0 ? 0 : count - 1, rays->first, rays->end);
#endif
    return window.span == DOUBLE ? integrate_rays(image, rays, DOUBLE, window.lead)
                                 : integrate_rays(image, rays, SCATTERED, 0);
}

/* Projects up to `count` rays from index `first`, and returns how many. Unused lanes repeat the last ray, since the
 * next one may not be steep. */
static int project_rays(const PaddedImage *image, const Pencil *pencil, int first, int count, Real *out) {
    Vector k = (Real)(first + count - 1) - positive_part((Real)(count - 1) - get_lane_indices());
    Vector scale = -1 / ((Real)pencil->a + k * (Real)pencil->da);
    Rays rays = {((Real)pencil->c + k * (Real)pencil->dc) * scale, ((Real)pencil->b + k * (Real)pencil->db) * scale, 0,
                 image->rows};
    clip_row_range(&rays, rays.start + 1, rays.slope);
    clip_row_range(&rays, (Real)image->columns - rays.start, -rays.slope);
    Window window = choose_window(&rays, &count);
    Vector sum = dispatch_integrate_rays(image, &rays, window, count);
    Vector squared_step = 1 + rays.slope * rays.slope;
    for (int lane = 0; lane < count; lane++)
        out[lane] = sum[lane] * (Real)sqrt(squared_step[lane]);
    return count;
}

static bool project_bundle(void *context, int64_t index) {
    const Projection *job = context;
    const Bundle *bundle = &job->scan->bundles[index];
    for (int k = 0; k < bundle->count && !interrupted;)
        k += project_rays(&job->images[bundle->transposed], &bundle->pencil, k, (int)min64(LANES, bundle->count - k),
                          job->sinogram + bundle->first + k);
    return true;
}

static bool project(const Scan *scan, const void *image, void *out) {
    Projection job = {.scan = scan, .sinogram = out};
    return pad_images(scan, image, job.images) && parallel_for(scan->count, project_bundle, &job);
}
