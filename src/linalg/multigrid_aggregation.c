/* The aggregates of multigrid.h.
 *
 * A block's strength is minus the trace of its coupling between the two nodes' translations. A positive coupling is no
 * connection, as between the short sides of a flat element. Aggregation compares strengths in the scaled matrix, where
 * two materials are weakly connected, so that no aggregate joins two stiff inclusions. Interpolation compares them
 * unscaled, where a soft node depends strongly on a stiff neighbor. */
#include "linalg/multigrid.h"

/* Relative to a row's largest. The weak couplings of flat trilinear elements are 1/4 of the strong ones, and more at a
 * boundary. Those of cubes, which must count as strong, are 1/2. */
#define MIN_STRENGTH 0.45F

/* Relative to the diagonal. Smoothing alone solves a node whose couplings sum to less, such as a stiff inclusion that
 * touches a fixed boundary. It would make any aggregate stiff, so it is in none. */
#define MIN_COUPLING 0.2

enum { NONE = -1 };

typedef struct {
    const BlockMatrix *matrix;
    const double *weights;
    float *strengths;  /* by block */
    float *thresholds; /* by node; infinite if it is in no aggregate */
    int32_t *aggregates;
} Connections;

static void measure_strengths(const Connections *connections, int component_count) {
    const BlockMatrix *matrix = connections->matrix;
    int64_t side = matrix->height;
    for (int32_t node = 0; node < matrix->row_count; node++) {
        float maximum = 0;
        double coupling = 0;
        for (int64_t i = matrix->start[node]; i < matrix->start[node + 1]; i++) {
            double trace = matrix->values[i * side * side];
            for (int64_t c = 1; c < component_count; c++)
                trace += matrix->values[(i * side + c) * side + c];
            connections->strengths[i] = (float)-trace;
            maximum = connections->strengths[i] > maximum ? connections->strengths[i] : maximum;
            coupling += trace < 0 ? -trace * connections->weights[matrix->column[i]] : 0;
        }
        bool is_isolated = !(coupling > MIN_COUPLING * component_count * connections->weights[node]);
        connections->thresholds[node] = is_isolated ? INFINITY : MIN_STRENGTH * maximum;
    }
}

static bool is_strong(const Connections *connections, int32_t node, int32_t block) {
    float strength = connections->strengths[block];
    return (strength > connections->thresholds[node]) &
           (strength > connections->thresholds[connections->matrix->column[block]]);
}

static double get_dependence(const Connections *connections, int32_t block) {
    return connections->strengths[block] * connections->weights[connections->matrix->column[block]];
}

/* Makes an aggregate of a node and its strong neighbors, if it has some and they are all free. */
static bool start_aggregate(const Connections *connections, int32_t node, int32_t aggregate) {
    const BlockMatrix *matrix = connections->matrix;
    bool has_neighbor = false;
    for (int32_t i = matrix->start[node]; i < matrix->start[node + 1]; i++)
        if (is_strong(connections, node, i)) {
            if (connections->aggregates[matrix->column[i]] != NONE)
                return false;
            has_neighbor = true;
        }
    for (int32_t i = matrix->start[node]; i < matrix->start[node + 1]; i++)
        if (is_strong(connections, node, i))
            connections->aggregates[node] = connections->aggregates[matrix->column[i]] = aggregate;
    return has_neighbor;
}

static double find_max_dependence(const Connections *connections, int32_t node) {
    double maximum = 0;
    for (int32_t i = connections->matrix->start[node]; i < connections->matrix->start[node + 1]; i++)
        maximum = get_dependence(connections, i) > maximum ? get_dependence(connections, i) : maximum;
    return maximum;
}

/* Returns the aggregate of the neighbor that a node depends on most, among those that it depends on strongly. */
static int32_t find_nearest_aggregate(const Connections *connections, int32_t node) {
    const BlockMatrix *matrix = connections->matrix;
    double maximum = MIN_STRENGTH * find_max_dependence(connections, node);
    int32_t nearest = NONE;
    for (int32_t i = matrix->start[node]; i < matrix->start[node + 1]; i++)
        if (connections->aggregates[matrix->column[i]] != NONE && get_dependence(connections, i) > maximum) {
            maximum = get_dependence(connections, i);
            nearest = connections->aggregates[matrix->column[i]];
        }
    return nearest;
}

static bool needs_aggregate(const Connections *connections, int32_t node) {
    return connections->aggregates[node] == NONE && connections->thresholds[node] < INFINITY;
}

/* `nearest` is scratch memory, so that a node joins only the aggregates of the first pass. */
static int32_t form_aggregates(const Connections *connections, int32_t *nearest) {
    int32_t count = 0, node_count = connections->matrix->row_count, *aggregates = connections->aggregates;
    memset(aggregates, NONE, (size_t)node_count * sizeof *aggregates);
    for (int32_t node = 0; node < node_count; node++)
        count += needs_aggregate(connections, node) && start_aggregate(connections, node, count);
    for (int32_t node = 0; node < node_count; node++)
        nearest[node] =
            needs_aggregate(connections, node) ? find_nearest_aggregate(connections, node) : aggregates[node];
    memcpy(aggregates, nearest, (size_t)node_count * sizeof *aggregates);
    for (int32_t node = 0; node < node_count; node++)
        if (needs_aggregate(connections, node)) {
            int32_t aggregate = find_nearest_aggregate(connections, node);
            aggregates[node] = aggregate == NONE ? count++ : aggregate;
        }
    return count;
}

/* A weak connection goes to the node's own aggregate, which keeps the prolongator sparse and the modes in its range. */
static void choose_targets(const Connections *connections, int32_t *targets) {
    const BlockMatrix *matrix = connections->matrix;
    for (int32_t node = 0; node < matrix->row_count; node++) {
        double threshold = MIN_STRENGTH * find_max_dependence(connections, node);
        for (int32_t i = matrix->start[node]; i < matrix->start[node + 1]; i++) {
            int32_t other = connections->aggregates[matrix->column[i]];
            bool is_kept = get_dependence(connections, i) > threshold;
            targets[i] = is_kept ? other : connections->aggregates[node];
        }
    }
}

int32_t multigrid_aggregate(const BlockMatrix *matrix, int component_count, const double *weights, int32_t *aggregates,
                            int32_t *targets) {
    float *strengths = allocate(((size_t)matrix->block_count + (size_t)matrix->row_count) * sizeof *strengths);
    if (!strengths)
        return -1;
    Connections connections = {matrix, weights, strengths, strengths + matrix->block_count, aggregates};
    measure_strengths(&connections, component_count);
    int32_t count = form_aggregates(&connections, targets);
    choose_targets(&connections, targets);
    free(strengths);
    return count;
}
