#include "infer/chains.h"

#include "infer/nuts.h"

#include <math.h>

/* Dual averaging, with the symbols of Hoffman and Gelman (2014, section 3.2). */
#define SHRINKAGE_TARGET_FACTOR 2 /* mu = log(this * the initial step size) */
#define SHRINKAGE_GAMMA 0.1
#define ITERATION_OFFSET_T0 10
#define AVERAGING_DECAY_KAPPA 0.75

/* Metric adaptation. The buffers and the first window are the warm-up length over these divisors. */
enum { INITIAL_BUFFER_DIVISOR = 20, FIRST_WINDOW_DIVISOR = 40, FINAL_BUFFER_DIVISOR = 7 };
enum { WINDOW_GROWTH = 2, MIN_WINDOW_LENGTH = 10, MAX_WINDOW_POINTS = 256 };
#define RESTART_STEP_SCALE 0.5 /* the step size after a metric update, times dimension^(-1/4) */

#define MIN_STEP_JITTER 0.5 /* HMC scales its step size by this plus a uniform variate */

/* Limits of the step size. The minimum is relative to the RMS position, or to MIN_POSITION_SCALE if that is larger. */
#define MIN_RELATIVE_STEP 1e-15
#define MIN_POSITION_SCALE 1e-6
#define MAX_STEP 1e100
#define MAX_COLLAPSED_STEP 1e-3 /* a larger invalid step size means that the chain has diverged */

static DualAveraging dual_averaging_new(double step) {
    return (DualAveraging){
        .center = log(SHRINKAGE_TARGET_FACTOR * step), .log_step = log(step), .log_average = log(step)};
}

static void dual_averaging_update(DualAveraging *averaging, double acceptance_error, double max_step) {
    double count = ++averaging->count;
    averaging->mean_error += (acceptance_error - averaging->mean_error) / (count + ITERATION_OFFSET_T0);
    averaging->log_step =
        fmin(averaging->center - sqrt(count) / SHRINKAGE_GAMMA * averaging->mean_error, log(max_step));
    averaging->log_average += pow(count, -AVERAGING_DECAY_KAPPA) * (averaging->log_step - averaging->log_average);
}

/* The initial buffer of the warm-up finds the typical set, and the final buffer adapts the step size alone. A window is
 * extended to the final buffer if the next window would not fit. */
static void open_window(Chains *chains, int64_t start, int64_t length) {
    int64_t last = chains->settings.warmup - chains->settings.warmup / FINAL_BUFFER_DIVISOR;
    chains->window_start = start;
    chains->window_end = start + (1 + WINDOW_GROWTH) * length > last ? last : start + length;
}

bool chains_start(Chains *chains, Density *density, const ChainSettings *settings, const double *starts, Rng rng,
                  Arena *arena, Error *error) {
    int64_t count = settings->chains;
    *chains = (Chains){.settings = *settings, .ensemble = ensemble_new(density, count, arena), .rng = rng};
    Ensemble *ensemble = &chains->ensemble;
    chains->metric = metric_new(density->dimension, arena);
    chains->dual_averaging = arena_array(arena, count, sizeof(DualAveraging));
    if (settings->adapt_metric)
        chains->window = matrix_new(arena, count * MAX_WINDOW_POINTS, point_width(density));
    if (settings->method == CHAINS_NUTS)
        ensemble->move_data = nuts_allocate_trees(ensemble, settings->depth, arena);
    if (!arena_check(arena, error))
        return false;
    open_window(chains, settings->warmup / INITIAL_BUFFER_DIVISOR,
                max64(settings->warmup / FIRST_WINDOW_DIVISOR, MIN_WINDOW_LENGTH));
    for (int64_t i = 0; i < count; i++)
        vector_copy(density->dimension, point_position(ensemble->walkers[i].proposal), starts + i * density->dimension);
    if (!ensemble_move(ensemble, &(Transition){NULL, NULL}, error))
        return false;
    for (int64_t i = 0; i < count; i++) {
        Walker *walker = &ensemble->walkers[i];
        if (walker->proposal[0] == -INFINITY)
            return fail(error, "chain %lld cannot start, because %s there", (long long)i + 1,
                        density_get_failure_reason(density));
        point_copy(density, walker->point, walker->proposal);
        chains->dual_averaging[i] = dual_averaging_new(settings->step);
    }
    return true;
}

/* Stores the window's last points, and fits the metric to them when the window ends. */
static bool adapt_metric(Chains *chains, Error *error) {
    Ensemble *ensemble = &chains->ensemble;
    int64_t count = chains->settings.chains, length = chains->window_end - chains->window_start;
    int64_t retained_count = min64(length, MAX_WINDOW_POINTS),
            slot = chains->iteration - (chains->window_end - retained_count);
    if (length < MIN_WINDOW_LENGTH || slot < 0 || slot >= retained_count)
        return true;
    for (int64_t i = 0; i < count; i++)
        point_copy(ensemble->lockstep.density, matrix_row(chains->window, i * retained_count + slot),
                   ensemble->walkers[i].point);
    if (slot + 1 < retained_count)
        return true;
    for (int64_t i = 0; i < count; i++)
        chains->dual_averaging[i] = dual_averaging_new(RESTART_STEP_SCALE * pow((double)ensemble->dimension, -0.25));
    open_window(chains, chains->window_end, WINDOW_GROWTH * length);
    Matrix points = {count * retained_count, chains->window.columns, chains->window.at, false};
    return metric_fit(&chains->metric, ensemble->lockstep.density, points, count, error);
}

/* A step below the rounding error of the position would be accepted without moving the chain. */
static bool check_step_size(const Chains *chains, int64_t chain, Error *error) {
    const Ensemble *ensemble = &chains->ensemble;
    const Density *density = ensemble->lockstep.density;
    const double *position = point_position(ensemble->walkers[chain].point);
    double rms_position = sqrt(vector_dot(density->dimension, position, position) / (double)density->dimension);
    double step = exp(chains->dual_averaging[chain].log_step) * metric_get_min_scale(&chains->metric);
    if (step > MIN_RELATIVE_STEP * fmax(rms_position, MIN_POSITION_SCALE) && step < MAX_STEP)
        return true;
    long long chain_number = (long long)chain + 1, iteration = (long long)chains->iteration + 1;
    if (step > MAX_COLLAPSED_STEP)
        return fail(error,
                    "chain %lld diverged to %.1e by iteration %lld, so the density cannot be normalized; check its "
                    "sign, and give each parameter a proper prior",
                    chain_number, rms_position, iteration);
    return fail(error,
                "the step size of chain %lld collapsed to %.1e at iteration %lld, because %s near it; check the "
                "model there, or reparameterize it",
                chain_number, step, iteration,
                density->failures > 0 ? density->reason : "the density is singular or not smooth");
}

static bool adapt_chains(Chains *chains, Error *error) {
    const ChainSettings *settings = &chains->settings;
    for (int64_t i = 0; i < settings->chains; i++) {
        double acceptance_error = settings->acceptance - chains->ensemble.walkers[i].acceptance;
        dual_averaging_update(&chains->dual_averaging[i], acceptance_error,
                              settings->method == CHAINS_PCN ? 1 : INFINITY);
        if (!check_step_size(chains, i, error))
            return false;
    }
    return !settings->adapt_metric || adapt_metric(chains, error);
}

static void accumulate_statistics(Chains *chains) {
    for (int64_t i = 0; i < chains->settings.chains; i++) {
        const Walker *walker = &chains->ensemble.walkers[i];
        chains->acceptance += walker->acceptance;
        chains->divergences += walker->diverged;
        if (chains->settings.method == CHAINS_NUTS)
            chains->max_depth_count += walker->evaluations == (1 << chains->settings.depth) - 1;
    }
}

bool chains_step(Chains *chains, Error *error) {
    static const Transition *const MOVES[] = {
        [CHAINS_NUTS] = &move_nuts, [CHAINS_HMC] = &move_hmc, [CHAINS_PCN] = &move_pcn};
    const ChainSettings *settings = &chains->settings;
    bool in_warmup = chains->iteration < settings->warmup;
    Rng stream = rng_fork(&chains->rng, (uint64_t)chains->iteration);
    for (int64_t i = 0; i < settings->chains; i++) {
        Walker *walker = &chains->ensemble.walkers[i];
        walker->rng = rng_fork(&stream, (uint64_t)i);
        walker->step = exp(in_warmup ? chains->dual_averaging[i].log_step : chains->dual_averaging[i].log_average);
        walker->leapfrogs = settings->leapfrogs;
        walker->metric = &chains->metric;
        if (settings->method == CHAINS_HMC) /* jitter avoids periodic trajectories */
            walker->step *= MIN_STEP_JITTER + rng_uniform(&walker->rng);
    }
    if (!ensemble_move(&chains->ensemble, MOVES[settings->method], error) ||
        (in_warmup && !adapt_chains(chains, error)))
        return false;
    if (!in_warmup)
        accumulate_statistics(chains);
    chains->iteration++;
    return true;
}

void chains_serialize(Chains *chains, State *state) {
    serialize_density(state, chains->ensemble.lockstep.density);
    serialize_matrix(state, chains->ensemble.points);
    serialize_matrix(state, chains->window);
    metric_serialize(&chains->metric, state);
    for (DualAveraging *averaging = chains->dual_averaging;
         averaging < chains->dual_averaging + chains->settings.chains; averaging++) {
        double *fields[] = {&averaging->center, &averaging->log_step, &averaging->log_average, &averaging->mean_error,
                            &averaging->count};
        for (int i = 0; i < LENGTH(fields); i++)
            serialize_array(state, 1, fields[i]);
    }
    int64_t *counts[] = {&chains->iteration, &chains->window_start, &chains->window_end, &chains->divergences,
                         &chains->max_depth_count};
    for (int i = 0; i < LENGTH(counts); i++)
        serialize_count(state, counts[i], MAX_SERIALIZED_COUNT);
    serialize_array(state, 1, &chains->acceptance);
}
