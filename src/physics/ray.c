/* Splits a view into bundles. Steepness changes only where A = B or A = -B, so there are at most three. */
#include "physics/ray.h"

#include <math.h>

/* Returns the first ray k after the root of value + k change, clamped to the view. */
static int find_ray_after_root(double value, double change, int detectors) {
    return (int)fmin(fmax(ceil(-value / change), 0), detectors);
}

static Bundle make_bundle(Pencil view, int64_t first, int from, int count) {
    double a = view.a + from * view.da, b = view.b + from * view.db, c = view.c + from * view.dc;
    double middle = (count - 1) / 2.0;
    bool transposed = fabs(a + middle * view.da) < fabs(b + middle * view.db);
    Pencil pencil =
        transposed ? (Pencil){b, a, c, view.db, view.da, view.dc} : (Pencil){a, b, c, view.da, view.db, view.dc};
    return (Bundle){pencil, first + from, count, transposed};
}

int pencil_split(Pencil view, int64_t first, int detectors, Bundle bundles[BUNDLES_PER_VIEW]) {
    int first_root = find_ray_after_root(view.a - view.b, view.da - view.db, detectors);
    int second_root = find_ray_after_root(view.a + view.b, view.da + view.db, detectors);
    int bounds[] = {0, (int)min64(first_root, second_root), (int)max64(first_root, second_root), detectors}, count = 0;
    for (int i = 0; i < BUNDLES_PER_VIEW; i++)
        if (bounds[i] < bounds[i + 1])
            bundles[count++] = make_bundle(view, first, bounds[i], bounds[i + 1] - bounds[i]);
    return count;
}
