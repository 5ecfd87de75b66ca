#include "infer/smc.h"

#include <math.h>

enum { MAX_STAGES = 1000, BISECTION_STEPS = 24 };
#define MIN_LOG_INCREMENT (-700) /* near the logarithm of the smallest normal double */

/* The target autocorrelation of l between snapshots. It decreases with each stage during tempering. */
#define INITIAL_AUTOCORRELATION 0.85
#define AUTOCORRELATION_DECREMENT 0.025
#define MIN_AUTOCORRELATION 0.4
#define POSTERIOR_AUTOCORRELATION 0.7 /* at temperature 1 */

static int64_t get_group_size(const Smc *smc) {
    return smc->settings.snapshots * smc->settings.particles;
}

static double *get_pool_point(const Smc *smc, int64_t group, int64_t index) {
    return matrix_row(smc->pool, group * get_group_size(smc) + index);
}

static Density *get_density(const Smc *smc) {
    return smc->mutation.ensemble.lockstep.density;
}

static void take_snapshot(Smc *smc, Matrix points, int64_t snapshot) {
    int64_t particles = smc->settings.particles;
    for (int64_t group = 0; group < smc->settings.groups; group++)
        vector_copy(particles * points.columns, get_pool_point(smc, group, snapshot * particles),
                    matrix_row(points, group * particles));
}

typedef struct {
    double log_mean, ess_fraction; /* log mean weight; ESS over the number of points of nonzero density */
} WeightSummary;

/* Stores a group's normalized importance weights for a temperature increment in smc->weights. */
static WeightSummary compute_importance_weights(const Smc *smc, int64_t group, double temperature_increment) {
    int64_t size = get_group_size(smc), valid_count = 0;
    double max_log_likelihood = -INFINITY, sum = 0;
    for (int64_t i = 0; i < size; i++) {
        max_log_likelihood = fmax(max_log_likelihood, *get_pool_point(smc, group, i));
        valid_count += *get_pool_point(smc, group, i) > -INFINITY;
    }
    for (int64_t i = 0; i < size; i++)
        sum += smc->weights[i] = exp(temperature_increment * (*get_pool_point(smc, group, i) - max_log_likelihood));
    vector_scale(size, smc->weights, 1 / sum);
    return (WeightSummary){temperature_increment * max_log_likelihood + log(sum / (double)size),
                           1 / vector_dot(size, smc->weights, smc->weights) / (double)valid_count};
}

static bool meets_ess_target(const Smc *smc, double temperature_increment) {
    double ess_fraction = 0;
    for (int64_t group = 0; group < smc->settings.groups; group++)
        ess_fraction +=
            compute_importance_weights(smc, group, temperature_increment).ess_fraction / (double)smc->settings.groups;
    return ess_fraction >= smc->settings.target_ess_fraction;
}

/* Bisects on the logarithm, since the first increment can be as small as 1e-20. */
static double choose_temperature_increment(const Smc *smc, double max_increment) {
    if (meets_ess_target(smc, max_increment))
        return max_increment;
    double low = MIN_LOG_INCREMENT, high = log(max_increment);
    for (int i = 0; i < BISECTION_STEPS; i++) {
        double middle = (low + high) / 2;
        *(meets_ess_target(smc, exp(middle)) ? &low : &high) = middle;
    }
    return exp(low);
}

/* Systematic resampling. The pool is traversed particle by particle, which stratifies the draws by lineage. */
static void resample_group(Smc *smc, int64_t group, Rng *rng) {
    int64_t particles = smc->settings.particles, snapshots = smc->settings.snapshots, visited = 0, chosen = 0;
    double offset = rng_uniform(rng), cumulative_weight = 0;
    for (int64_t i = 0; i < particles; i++) {
        for (; visited < get_group_size(smc) && cumulative_weight * (double)particles < (double)i + offset; visited++) {
            int64_t index = visited % snapshots * particles + visited / snapshots;
            cumulative_weight += smc->weights[index];
            chosen = smc->weights[index] > 0 ? index : chosen;
        }
        Walker *walker = &smc->mutation.ensemble.walkers[group * particles + i];
        point_copy(get_density(smc), walker->point, get_pool_point(smc, group, chosen));
    }
}

static bool raise_temperature(Smc *smc, Rng *rng, Error *error) {
    Density *density = get_density(smc);
    double max_increment = 1 - density->temperature,
           temperature_increment = choose_temperature_increment(smc, max_increment);
    if (smc->stage >= MAX_STAGES)
        return fail(error,
                    "the temperature is only %.1e after %d stages, because the likelihood is too sharp or is "
                    "unbounded; check the noise level and the units of the data",
                    density->temperature, MAX_STAGES);
    for (int64_t group = 0; group < smc->settings.groups; group++) {
        smc->log_evidence[group] += compute_importance_weights(smc, group, temperature_increment).log_mean;
        resample_group(smc, group, rng);
    }
    density->temperature = temperature_increment == max_increment ? 1 : density->temperature + temperature_increment;
    return true;
}

static void draw_from_prior(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    Walker *walker = &ensemble->walkers[index];
    rng_fill_normal(&walker->rng, ensemble->dimension, point_position(walker->proposal), FLOAT64);
}

static Rng begin_stage(Smc *smc) {
    Ensemble *ensemble = &smc->mutation.ensemble;
    Rng stream = rng_fork(&smc->rng, (uint64_t)smc->stage++);
    for (int64_t i = 0; i < ensemble->points.rows; i++)
        ensemble->walkers[i].rng = rng_fork(&stream, (uint64_t)i);
    return stream;
}

bool smc_start(Smc *smc, Density *density, const SmcSettings *settings, Rng rng, Arena *arena, Error *error) {
    int64_t walkers = settings->groups * settings->particles;
    *smc = (Smc){.settings = *settings, .rng = rng};
    smc->pool = matrix_new(arena, walkers * settings->snapshots, point_width(density));
    smc->mutation = mutation_new(density, walkers, settings->groups, arena);
    smc->log_evidence = arena_matrix(arena, settings->groups, 1);
    smc->weights = arena_matrix(arena, get_group_size(smc), 1);
    if (!arena_check(arena, error))
        return false;
    density->temperature = 0;
    begin_stage(smc);
    for (int64_t snapshot = 0; snapshot < settings->snapshots; snapshot++) {
        if (!ensemble_move(&smc->mutation.ensemble, &(Transition){draw_from_prior, NULL}, error))
            return false;
        take_snapshot(smc, smc->mutation.ensemble.lockstep.proposals, snapshot);
    }
    for (int64_t group = 0; group < settings->groups; group++)
        if (!isfinite(compute_importance_weights(smc, group, 1).log_mean))
            return fail(error, "none of %lld draws from the prior has a likelihood, because %s",
                        (long long)get_group_size(smc), density_get_failure_reason(density));
    return true;
}

bool smc_step(Smc *smc, Error *error) {
    Rng stream = begin_stage(smc);
    if (get_density(smc)->temperature < 1 && !raise_temperature(smc, &stream, error))
        return false;
    if (!mutation_prepare(&smc->mutation, error))
        return false;
    /* The bias from incomplete mixing accumulates over the stages, so a long schedule needs a lower autocorrelation. */
    double max_autocorrelation =
        get_density(smc)->temperature < 1
            ? fmax(INITIAL_AUTOCORRELATION - AUTOCORRELATION_DECREMENT * (double)smc->stage, MIN_AUTOCORRELATION)
            : POSTERIOR_AUTOCORRELATION;
    for (int64_t snapshot = 0; snapshot < smc->settings.snapshots; snapshot++) {
        if (!mutation_run(&smc->mutation, smc->settings.effort, max_autocorrelation, error))
            return false;
        take_snapshot(smc, smc->mutation.ensemble.points, snapshot);
    }
    return true;
}

void smc_serialize(Smc *smc, State *state) {
    mutation_serialize(&smc->mutation, state);
    serialize_count(state, &smc->stage, MAX_SERIALIZED_COUNT);
    serialize_matrix(state, smc->pool);
    serialize_array(state, smc->settings.groups, smc->log_evidence);
}
