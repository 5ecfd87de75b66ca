#include "infer/mutation.h"

#include <math.h>

#define STEP_RANGE 1.0     /* the log step size is uniform within this of its center */
#define LEAPFROG_RANGE 0.7 /* the same for the log trajectory length */
#define MAX_LEAPFROGS 64.0
#define MODE_JUMP_PROBABILITY 0.1 /* of a differential evolution move with step 1 */

/* Adaptation. */
#define INITIAL_STEP_SCALE 0.7 /* times dimension^(-1/4) */
#define INITIAL_LEAPFROGS 2
#define MIN_ACCEPTANCE 0.1 /* below this the step size is divided by STEP_BACKOFF */
#define STEP_BACKOFF 2
#define LEAPFROG_GAIN 2    /* of the update of the log trajectory length */
#define MAX_SQUARED_JUMP 2 /* that of an independent draw, per coordinate and in variances */
#define MIN_VARIANCE 1e-200

/* The ratio of differential evolution's evaluations to those of HMC, and the pseudo-count added to the former. */
#define MIN_DIFFERENTIAL_ODDS 0.02
#define MAX_DIFFERENTIAL_ODDS 4
#define DIFFERENTIAL_PSEUDO_COUNT 0.5

/* The stopping rule of mutation_run. */
#define TARGET_JUMP_PER_EFFORT 0.3
#define MIN_TARGET_AUTOCORRELATION 0.1
#define MAX_EVALUATIONS_PER_EFFORT 3 /* times sqrt(dimension), or times dimension without a gradient */

Mutation mutation_new(Density *density, int64_t walkers, int64_t groups, Arena *arena) {
    double dimension = (double)density->dimension;
    Mutation mutation = {
        .ensemble = ensemble_new(density, walkers, arena),
        .hmc = {.step = INITIAL_STEP_SCALE * pow(dimension, -0.25), .leapfrogs = INITIAL_LEAPFROGS, .efficiency = 1},
        .differential = {.step = 1 / sqrt(dimension), .leapfrogs = 1, .efficiency = 1 / dimension}};
    mutation.donor_particles = (DonorParticles){matrix_new(arena, walkers, point_width(density)), groups};
    for (int half = 0; half < 2; half++)
        mutation.metrics[half] = metric_new(density->dimension, arena);
    mutation.previous_points = matrix_new(arena, walkers, point_width(density));
    mutation.precision = arena_matrix(arena, density->dimension, 1);
    mutation.start_value = arena_matrix(arena, walkers, 1);
    return mutation;
}

/* The covariance of two strided columns, each centered within every group. */
static double compute_pooled_covariance(const Mutation *mutation, const double *a, int64_t a_stride, const double *b,
                                        int64_t b_stride) {
    int64_t count = mutation->previous_points.rows, size = count / mutation->donor_particles.groups;
    double total = 0;
    for (int64_t first = 0; first < count; first += size) {
        double sum_a = 0, sum_b = 0, products = 0;
        for (int64_t i = first; i < first + size; i++) {
            double x = a[i * a_stride] - a[first * a_stride], y = b[i * b_stride] - b[first * b_stride];
            sum_a += x, sum_b += y, products += x * y;
        }
        total += products - sum_a * sum_b / (double)size;
    }
    return total / (double)count;
}

static bool fit_half_metric(Mutation *mutation, int half, Error *error) {
    Ensemble *ensemble = &mutation->ensemble;
    int64_t groups = mutation->donor_particles.groups, size = ensemble->points.rows / groups;
    int64_t first = half * groups / 2, end = (half + 1) * groups / 2;
    for (int64_t i = first * size; i < end * size; i++)
        ensemble->walkers[i].metric = &mutation->metrics[1 - half];
    Matrix points = {(end - first) * size, ensemble->points.columns, matrix_row(ensemble->points, first * size), false};
    return metric_fit(&mutation->metrics[half], ensemble->lockstep.density, points, end - first, error);
}

bool mutation_prepare(Mutation *mutation, Error *error) {
    Ensemble *ensemble = &mutation->ensemble;
    Matrix points = ensemble->points;
    ensemble->move_data = &mutation->donor_particles;
    vector_copy(points.rows * points.columns, mutation->donor_particles.points.at, points.at);
    for (int64_t j = 0; j < ensemble->dimension; j++) {
        const double *column = point_position(points.at) + j;
        mutation->precision[j] =
            1 / fmax(compute_pooled_covariance(mutation, column, points.columns, column, points.columns), MIN_VARIANCE);
    }
    mutation->hmc.evaluations = mutation->differential.evaluations = 0;
    return !ensemble->lockstep.density->has_gradient ||
           (fit_half_metric(mutation, 0, error) && fit_half_metric(mutation, 1, error));
}

/* The expected squared jump distance of a move, per coordinate and in variances. It is capped at that of an independent
 * draw, since longer jumps do not improve mixing. */
static double compute_squared_jump_distance(const Mutation *mutation, int64_t index) {
    const Walker *walker = &mutation->ensemble.walkers[index];
    const double *from = point_position(matrix_row(mutation->previous_points, index)),
                 *to = point_position(walker->proposal);
    int64_t dimension = mutation->ensemble.dimension;
    double sum = 0;
    for (int64_t j = 0; j < dimension; j++)
        sum += mutation->precision[j] * (to[j] - from[j]) * (to[j] - from[j]);
    return walker->acceptance * fmin(sum / (double)dimension, MAX_SQUARED_JUMP);
}

/* Updates the step size and the trajectory length. Returns the mean squared jump distance. */
static double adapt_move(const Mutation *mutation, MoveAdaptation *adaptation) {
    double count = (double)mutation->previous_points.rows, distance = 0, evaluations = 0, acceptance = 0;
    double weights = 0, step_sum = 0, weighted_step_sum = 0, length_sum = 0, weighted_length_sum = 0;
    for (int64_t i = 0; i < mutation->previous_points.rows; i++) {
        const Walker *walker = &mutation->ensemble.walkers[i];
        double squared_jump_distance = compute_squared_jump_distance(mutation, i),
               weight = squared_jump_distance / walker->leapfrogs;
        double step = fmin(log(walker->step / adaptation->step), STEP_RANGE), length = log(walker->leapfrogs);
        distance += squared_jump_distance, evaluations += walker->evaluations, acceptance += walker->acceptance;
        weights += weight;
        step_sum += step, weighted_step_sum += weight * step;
        length_sum += length, weighted_length_sum += weight * length;
    }
    adaptation->acceptance = acceptance / count;
    adaptation->efficiency = distance / evaluations;
    adaptation->evaluations += evaluations / count;
    if (adaptation->acceptance < MIN_ACCEPTANCE || !(weights > 0)) { /* too few accepted moves to adapt from */
        adaptation->step /= STEP_BACKOFF;
    } else {
        adaptation->step *= exp(weighted_step_sum / weights - step_sum / count);
        adaptation->leapfrogs *= exp(LEAPFROG_GAIN * (weighted_length_sum / weights - length_sum / count));
        adaptation->leapfrogs = fmin(fmax(adaptation->leapfrogs, 1), MAX_LEAPFROGS);
    }
    return distance / count;
}

static double draw_log_uniform(Rng *rng, double center, double range) {
    return center * exp(range * (2 * rng_uniform(rng) - 1));
}

static bool run_transition(Mutation *mutation, double *distance, Error *error) {
    Ensemble *ensemble = &mutation->ensemble;
    /* The more efficient move gets most evaluations. The other gets enough to keep its efficiency estimate current. */
    double ratio = mutation->differential.efficiency / mutation->hmc.efficiency,
           odds = fmin(fmax(ratio * ratio, MIN_DIFFERENTIAL_ODDS), MAX_DIFFERENTIAL_ODDS);
    bool hmc = (mutation->differential.evaluations + DIFFERENTIAL_PSEUDO_COUNT) >=
               odds * (mutation->hmc.evaluations + mutation->hmc.leapfrogs / 2);
    bool has_gradient = ensemble->lockstep.density->has_gradient;
    MoveAdaptation *adaptation = hmc ? &mutation->hmc : &mutation->differential;
    for (int64_t i = 0; i < ensemble->points.rows; i++) {
        Walker *walker = &ensemble->walkers[i];
        walker->step = draw_log_uniform(&walker->rng, adaptation->step, STEP_RANGE);
        walker->leapfrogs = 1;
        if (hmc && has_gradient)
            walker->leapfrogs =
                (int)fmax(1, round(draw_log_uniform(&walker->rng, adaptation->leapfrogs, LEAPFROG_RANGE)));
        if (!hmc && rng_uniform(&walker->rng) < MODE_JUMP_PROBABILITY)
            walker->step = 1;
    }
    vector_copy(ensemble->points.rows * ensemble->points.columns, mutation->previous_points.at, ensemble->points.at);
    if (!ensemble_move(ensemble, !hmc ? &move_differential_evolution : has_gradient ? &move_hmc : &move_pcn, error))
        return false;
    *distance += adapt_move(mutation, adaptation);
    return true;
}

/* The correlation of l with its value at the start of the run. */
static double compute_autocorrelation(const Mutation *mutation) {
    const double *initial = mutation->start_value, *current = mutation->ensemble.points.at;
    int64_t width = mutation->ensemble.points.columns;
    double scale = sqrt(compute_pooled_covariance(mutation, initial, 1, initial, 1) *
                        compute_pooled_covariance(mutation, current, width, current, width));
    return scale > 0 ? compute_pooled_covariance(mutation, initial, 1, current, width) / scale : 0;
}

bool mutation_run(Mutation *mutation, double effort, double max_autocorrelation, Error *error) {
    const Ensemble *ensemble = &mutation->ensemble;
    double distance = 0, limit = mutation->hmc.evaluations + mutation->differential.evaluations;
    limit += MAX_EVALUATIONS_PER_EFFORT * effort *
             pow((double)ensemble->dimension, ensemble->lockstep.density->has_gradient ? 0.5 : 1);
    for (int64_t i = 0; i < ensemble->points.rows; i++)
        mutation->start_value[i] = ensemble->walkers[i].point[0];
    do {
        if (!run_transition(mutation, &distance, error))
            return false;
    } while (mutation->hmc.evaluations + mutation->differential.evaluations < limit &&
             (distance < TARGET_JUMP_PER_EFFORT * effort ||
              compute_autocorrelation(mutation) > fmax(pow(max_autocorrelation, effort), MIN_TARGET_AUTOCORRELATION)));
    return true;
}

static void serialize_adaptation(MoveAdaptation *adaptation, State *state) {
    serialize_array(state, 1, &adaptation->step);
    serialize_scalar(state, &adaptation->leapfrogs, 1, MAX_LEAPFROGS);
    serialize_array(state, 1, &adaptation->efficiency);
    serialize_array(state, 1, &adaptation->acceptance);
}

void mutation_serialize(Mutation *mutation, State *state) {
    serialize_density(state, mutation->ensemble.lockstep.density);
    serialize_matrix(state, mutation->ensemble.points);
    serialize_adaptation(&mutation->hmc, state);
    serialize_adaptation(&mutation->differential, state);
}
