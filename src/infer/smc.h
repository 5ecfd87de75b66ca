/* Sequential Monte Carlo from the standard normal prior to the posterior, through p(z) = N(z; 0, I) exp(temperature l).
 *
 * A stage raises the temperature until the effective sample size (ESS) falls to its target, resamples, and mutates the
 * particles. As in waste-free SMC (Dau and Chopin, 2022), it stores several snapshots during mutation, and the next
 * stage reweights them all. The particles form groups that share temperatures and adaptation but never exchange
 * particles, so the variation between groups estimates the Monte Carlo error, including that of the mode weights. */
#pragma once

#include "infer/mutation.h"

typedef struct {
    int64_t groups, particles; /* particles in each group */
    int64_t snapshots;
    double target_ess_fraction; /* the ESS after a temperature increment, as a fraction of the pool */
    double effort;              /* see mutation_run */
} SmcSettings;

typedef struct {
    SmcSettings settings;
    Mutation mutation;
    Rng rng;
    int64_t stage;
    Matrix pool;          /* groups x snapshots x particles equally weighted points */
    double *log_evidence; /* each group's estimate of log E exp(temperature l) */
    double *weights;
} Smc;

/* Fills the pool from the prior. The sampler is allocated in the arena, and `smc` must not be moved. */
bool smc_start(Smc *smc, Density *density, const SmcSettings *settings, Rng rng, Arena *arena, Error *error);

/* Runs one stage. At temperature 1 it only mutates the particles, which yields another pool of posterior draws. */
bool smc_step(Smc *smc, Error *error);

void smc_serialize(Smc *smc, State *state);
