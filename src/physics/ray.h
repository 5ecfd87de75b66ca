/* Line integrals through an image, by Joseph's method, with no stored matrix.
 *
 * Pixel (row y, column x) lies at the point (x, y), counted from 0. A view is a pencil of lines: its ray k is where
 *
 *     e = (a + k da) x + (b + k db) y + (c + k dc) = A x + B y + C
 *
 * vanishes. A parallel beam has da = db = 0, and a fan beam on a flat detector does not. A steep ray, with |A| >= |B|,
 * interpolates linearly in each row that it crosses, and any other in each column. So a pixel has the weight
 *
 *     max(0, M - |e|) hypot(A, B) / M^2,    M = max(|A|, |B|).
 *
 * Projection sums these weights ray by ray and its adjoint pixel by pixel, so both only read scattered values. */
#pragma once

#include "core/base.h"
#include "kernels/isa.h"

enum { PENCIL_TERMS = 6, RAY_MAX_SIDE = 1 << 14, RAY_MAX_VIEWS = 1 << 20 };

typedef struct {
    double a, b, c, da, db, dc;
} Pencil;

/* Adjacent rays of one view that are all steep, either in the image or in its transpose, to which the pencil then
 * refers. The pencil's k counts from the bundle's first ray. */
typedef struct {
    Pencil pencil;
    int64_t first; /* index in the sinogram */
    int count;
    bool transposed;
} Bundle;

enum { BUNDLES_PER_VIEW = 3 };

/* Splits the view whose rays start at `first` in the sinogram, and returns the number of bundles. */
int pencil_split(Pencil view, int64_t first, int detectors, Bundle bundles[BUNDLES_PER_VIEW]);

/* The bundles cover the sinogram, in order. */
typedef struct {
    int rows, columns;
    int64_t count;
    const Bundle *bundles;
} Scan;

/* Each fills `out`, and returns false if allocation fails. All accesses are in bounds for any pencil coefficients. */
typedef struct {
    bool (*project)(const Scan *scan, const void *image, void *out);
    bool (*adjoint)(const Scan *scan, const void *sinogram, void *out);

    /* The last step of filtered back-projection, for bundles that are whole views. A pixel interpolates each view at
     * the ray through its center, and divides by the square of its depth, da x + db y + dc. */
    bool (*backproject)(const Scan *scan, const void *sinogram, void *out);
} RayLoops;

ISA_DECLARE(const RayLoops, ray_float32);
ISA_DECLARE(const RayLoops, ray_float64);
