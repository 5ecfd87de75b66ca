/* Inverse transform sampling of an arrival map. If a cell's threshold has the logistic distribution, the time at which
 * its logit reaches the threshold has the cell's marginal distribution. */
#include "physics/fire.h"

typedef struct {
    int index;
    double fraction;
} Interpolation;

static Interpolation locate_cell(int cell, int size, int threshold_size) {
    double coordinate = (cell + 0.5) / size * (threshold_size - 1);
    return (Interpolation){(int)coordinate, coordinate - (int)coordinate};
}

static double interpolate_pair(const double *pair, double fraction) {
    return pair[0] + fraction * (pair[1] - pair[0]);
}

/* Adjacent cells have similar times, so the search starts at `*knot`, the previous cell's. */
static double find_crossing_time(const FireMarginals *marginals, const float *logits, double threshold, int *knot) {
    size_t stride = (size_t)marginals->size * marginals->size;
    if (!(logits[(marginals->time_count - 1) * stride] >= threshold))
        return marginals->unburned_hours;
    while (logits[*knot * stride] < threshold)
        ++*knot;
    while (*knot > 0 && logits[(*knot - 1) * stride] >= threshold)
        --*knot;
    if (*knot == 0)
        return marginals->hours[0];
    double before = logits[(*knot - 1) * stride], after = logits[*knot * stride];
    return interpolate_pair(marginals->hours + *knot - 1, (threshold - before) / (after - before));
}

void fire_invert_marginals(const FireMarginals *marginals, int threshold_size, const double *thresholds,
                           float *arrival) {
    Interpolation columns[FIRE_MAX_SIDE];
    double row_thresholds[FIRE_MAX_SIDE];
    for (int column = 0; column < marginals->size; column++)
        columns[column] = locate_cell(column, marginals->size, threshold_size);
    for (int row = 0, cell = 0, knot = 0; row < marginals->size; row++) {
        Interpolation vertical = locate_cell(row, marginals->size, threshold_size);
        const double *above = thresholds + (size_t)vertical.index * threshold_size, *below = above + threshold_size;
        for (int i = 0; i < threshold_size; i++)
            row_thresholds[i] = above[i] + vertical.fraction * (below[i] - above[i]);
        for (int column = 0; column < marginals->size; column++, cell++) {
            double threshold = interpolate_pair(row_thresholds + columns[column].index, columns[column].fraction);
            arrival[cell] = (float)find_crossing_time(marginals, marginals->logits + cell, threshold, &knot);
        }
    }
}
