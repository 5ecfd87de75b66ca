#include "infer/moves.h"

#include <math.h>

Ensemble ensemble_new(Density *density, int64_t walkers, Arena *arena) {
    Ensemble ensemble = {.lockstep = lockstep_new(density, walkers, arena), .dimension = density->dimension};
    ensemble.points = matrix_new(arena, walkers, point_width(density));
    ensemble.walkers = arena_array(arena, walkers, sizeof(Walker));
    Matrix vectors = matrix_new(arena, 2 * walkers, density->dimension);
    for (int64_t i = 0; !arena->failed && i < walkers; i++)
        ensemble.walkers[i] = (Walker){.point = matrix_row(ensemble.points, i),
                                       .proposal = matrix_row(ensemble.lockstep.proposals, i),
                                       .velocity = matrix_row(vectors, 2 * i),
                                       .work = matrix_row(vectors, 2 * i + 1)};
    return ensemble;
}

static void start_move(const Ensemble *ensemble, Walker *walker) {
    point_copy(ensemble->lockstep.density, walker->proposal, walker->point);
    walker->evaluations = 0;
    walker->diverged = false;
}

/* The Metropolis test. Returns false, which ends the transition. */
static bool accept_or_reject(const Ensemble *ensemble, Walker *walker, double log_ratio) {
    walker->acceptance = isnan(log_ratio) ? 0 : exp(fmin(log_ratio, 0));
    if (rng_uniform(&walker->rng) < walker->acceptance)
        point_copy(ensemble->lockstep.density, walker->point, walker->proposal);
    return false;
}

static double compute_proposal_energy(const Ensemble *ensemble, const Walker *walker) {
    const Density *density = ensemble->lockstep.density;
    return vector_dot(density->dimension, walker->velocity, walker->velocity) / 2 -
           density_compute_log(density, walker->proposal);
}

static void apply_half_kick(const Ensemble *ensemble, Walker *walker, double step) {
    density_compute_gradient(ensemble->lockstep.density, walker->proposal, walker->work);
    metric_kick(walker->metric, walker->velocity, step / 2, walker->work);
}

void hmc_begin_trajectory(const Ensemble *ensemble, Walker *walker) {
    start_move(ensemble, walker);
    rng_fill_normal(&walker->rng, ensemble->dimension, walker->velocity, FLOAT64);
    walker->energy = compute_proposal_energy(ensemble, walker);
}

void leapfrog_begin_step(const Ensemble *ensemble, Walker *walker, double step) {
    apply_half_kick(ensemble, walker, step);
    metric_drift(walker->metric, point_position(walker->proposal), step, walker->velocity, walker->work);
}

double leapfrog_end_step(const Ensemble *ensemble, Walker *walker, double step) {
    apply_half_kick(ensemble, walker, step);
    double energy_error = compute_proposal_energy(ensemble, walker) - walker->energy;
    walker->evaluations++;
    /* Leaving the support of the density is a rejection, not a divergence. */
    walker->diverged = walker->proposal[0] > -INFINITY && !(energy_error < MAX_ENERGY_ERROR);
    return energy_error < MAX_ENERGY_ERROR ? energy_error : INFINITY;
}

static void begin_hmc(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    Walker *walker = &ensemble->walkers[index];
    hmc_begin_trajectory(ensemble, walker);
    leapfrog_begin_step(ensemble, walker, walker->step);
}

static bool resume_hmc(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    Walker *walker = &ensemble->walkers[index];
    double energy_error = leapfrog_end_step(ensemble, walker, walker->step);
    if (energy_error == INFINITY || walker->evaluations >= walker->leapfrogs)
        return accept_or_reject(ensemble, walker, -energy_error);
    leapfrog_begin_step(ensemble, walker, walker->step);
    return true;
}

const Transition move_hmc = {begin_hmc, resume_hmc};

static void begin_pcn(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    Walker *walker = &ensemble->walkers[index];
    int64_t dimension = ensemble->dimension;
    double step = fmin(walker->step, 1);
    start_move(ensemble, walker);
    rng_fill_normal(&walker->rng, dimension, walker->work, FLOAT64);
    vector_scale(dimension, point_position(walker->proposal), sqrt(1 - step * step));
    vector_add(dimension, point_position(walker->proposal), step, walker->work);
}

static bool resume_pcn(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    Walker *walker = &ensemble->walkers[index];
    walker->evaluations = 1;
    return accept_or_reject(ensemble, walker,
                            ensemble->lockstep.density->temperature * (walker->proposal[0] - walker->point[0]));
}

const Transition move_pcn = {begin_pcn, resume_pcn};

static void begin_differential_evolution(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    const DonorParticles *donor_particles = ensemble->move_data;
    Walker *walker = &ensemble->walkers[index];
    int64_t size = donor_particles->points.rows / donor_particles->groups;
    int64_t first = (index / size + 1 + rng_integer_below(&walker->rng, donor_particles->groups - 1)) %
                    donor_particles->groups * size;
    start_move(ensemble, walker);
    for (int sign = -1; sign <= 1; sign += 2) {
        double *donor = matrix_row(donor_particles->points, first + rng_integer_below(&walker->rng, size));
        vector_add(ensemble->dimension, point_position(walker->proposal), sign * walker->step, point_position(donor));
    }
}

static bool resume_symmetric(void *context, int64_t index) {
    const Ensemble *ensemble = context;
    const Density *density = ensemble->lockstep.density;
    Walker *walker = &ensemble->walkers[index];
    walker->evaluations = 1;
    return accept_or_reject(
        ensemble, walker, density_compute_log(density, walker->proposal) - density_compute_log(density, walker->point));
}

const Transition move_differential_evolution = {begin_differential_evolution, resume_symmetric};
