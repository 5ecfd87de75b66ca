/* The interface of all samplers and optimizers to a model: a function l(z) and its gradient, evaluated over a batch.
 *
 * The target is log p(z) = temperature l(z) - |z|^2 / 2, without the last term unless `normal_prior` is set. A point is
 * a row of doubles: l, z, and the gradient of l. A change of temperature therefore needs no new evaluation. */
#pragma once

#include "linalg/dense.h"

typedef struct {
    int64_t count;
    int64_t *walker; /* the walker index of each row */
    double *position, *value, *gradient;
    const char **failure; /* per row: NULL, or why its evaluation failed */
} Batch;

typedef struct {
    int64_t dimension;
    bool normal_prior;
    bool has_gradient; /* if false, a point's gradient is zero */
    double temperature;
    bool (*evaluate)(void *context, const Batch *batch, Error *error);
    void *context;
    int64_t evaluations, failures;
    char reason[160]; /* for the first failure */
} Density;

static inline int64_t point_width(const Density *density) {
    return 1 + 2 * density->dimension;
}

static inline double *point_position(double *point) {
    return point + 1;
}

static inline double *point_gradient(const Density *density, double *point) {
    return point + 1 + density->dimension;
}

static inline void point_copy(const Density *density, double *to, const double *from) {
    vector_copy(point_width(density), to, from);
}

/* log p, and its gradient, at an evaluated point. */
double density_compute_log(const Density *density, const double *point);
void density_compute_gradient(const Density *density, const double *point, double *gradient);

/* Returns why points have zero density, for error messages. */
const char *density_get_failure_reason(const Density *density);

/* Walkers (chains, particles or optimizer starts) that advance in lockstep, so that each round of evaluations is one
 * batch. */
typedef struct {
    Density *density;
    Matrix proposals; /* row i is the next point to evaluate for walker i */
    Batch batch;
    bool *active;
} Lockstep;

/* A transition as a coroutine. `begin` writes a walker's proposal. `resume` is called once that is evaluated, and
 * returns whether it has written another. Either may be NULL, and both may run on any thread. */
typedef struct {
    void (*begin)(void *context, int64_t walker);
    bool (*resume)(void *context, int64_t walker);
} Transition;

Lockstep lockstep_new(Density *density, int64_t walkers, Arena *arena);

/* Runs until every walker is done. A failed evaluation, or a NaN, is counted and has l = -infinity. */
bool lockstep_run(Lockstep *lockstep, const Transition *transition, void *context, Error *error);
