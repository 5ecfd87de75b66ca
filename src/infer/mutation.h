/* The adaptive mutation step of SMC.
 *
 * Each particle draws its step size and trajectory length from a wide log-uniform range, which suits regions of both
 * high and low curvature. After each transition the ranges shift toward the values with the largest expected squared
 * jump distance per evaluation (after Fearnhead and Taylor, 2013). The same measure allocates transitions between HMC
 * and differential evolution. Without a gradient, pCN replaces HMC.
 *
 * A move that is adapted to the particle that it moves is biased, by several units of log evidence in 300 dimensions.
 * Each particle therefore takes its metric and its donor particles from other groups, so there must be at least two. */
#pragma once

#include "infer/moves.h"

typedef struct {
    double step, leapfrogs; /* the centers of their ranges */
    double efficiency;      /* squared jump distance per evaluation, in posterior variances */
    double evaluations;     /* per particle, in this stage */
    double acceptance;
} MoveAdaptation;

typedef struct {
    Ensemble ensemble;
    DonorParticles donor_particles;
    Metric metrics[2]; /* fitted to each half of the groups */
    MoveAdaptation hmc, differential;
    Matrix previous_points;          /* the points before the current transition */
    double *precision, *start_value; /* per coordinate; l of each particle at the start of mutation_run */
} Mutation;

Mutation mutation_new(Density *density, int64_t walkers, int64_t groups, Arena *arena);

/* Fits the moves to the current particles. */
bool mutation_prepare(Mutation *mutation, Error *error);

/* Moves the particles until their cumulative squared jump distance reaches a target, and the correlation of l with its
 * initial value is at most max_autocorrelation^effort. The number of transitions is roughly proportional to `effort`,
 * up to a limit that grows with `effort` and the dimension. */
bool mutation_run(Mutation *mutation, double effort, double max_autocorrelation, Error *error);

/* Serializes the state that mutation_prepare does not recompute. */
void mutation_serialize(Mutation *mutation, State *state);
