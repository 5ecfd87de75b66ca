/* Markov moves that leave the target invariant, for an ensemble of walkers: the chains of MCMC, or the particles of
 * SMC. Each move is a Transition whose context is the Ensemble. Set a walker's rng, step, leapfrogs and metric before
 * each move. */
#pragma once

#include "core/random.h"
#include "infer/metric.h"

#define MAX_ENERGY_ERROR 1000.0 /* a trajectory with a larger error is divergent */

typedef struct {
    Rng rng;
    double step;
    int leapfrogs;
    const Metric *metric;

    /* Statistics of the last move. */
    double acceptance; /* the acceptance probability */
    int evaluations;
    bool diverged;

    double *point, *proposal; /* the current point, and the latest proposal */
    double *velocity, *work;
    double energy; /* at the start of the move */
} Walker;

typedef struct {
    Lockstep lockstep;
    int64_t dimension;
    Matrix points;
    Walker *walkers;
    void *move_data; /* specific to the move; see each declaration */
} Ensemble;

Ensemble ensemble_new(Density *density, int64_t walkers, Arena *arena);

static inline bool ensemble_move(Ensemble *ensemble, const Transition *move, Error *error) {
    return lockstep_run(&ensemble->lockstep, move, ensemble, error);
}

/* Hamiltonian Monte Carlo with `leapfrogs` steps of size `step`. */
extern const Transition move_hmc;

/* Preconditioned Crank-Nicolson, z' = sqrt(1 - step^2) z + step N(0, I), which needs a normal prior and no gradient. */
extern const Transition move_pcn;

/* Differential evolution (ter Braak, 2006): z' = z + step (a - b), for two fixed donor points a and b. It needs no
 * gradient and tolerates discontinuities, and with step 1 it jumps between modes. move_data is a DonorParticles. */
extern const Transition move_differential_evolution;

typedef struct {
    Matrix points;
    int64_t groups; /* walkers and points form this many equal blocks; a walker uses any block but its own */
} DonorParticles;

/* The parts of a Hamiltonian move. hmc_begin_trajectory draws a velocity and copies the current point to the proposal.
 * leapfrog_begin_step is a half kick and a drift. leapfrog_end_step, called once the proposal is evaluated, is the
 * second half kick, and returns the energy error. */
void hmc_begin_trajectory(const Ensemble *ensemble, Walker *walker);
void leapfrog_begin_step(const Ensemble *ensemble, Walker *walker, double step);
double leapfrog_end_step(const Ensemble *ensemble, Walker *walker, double step);
