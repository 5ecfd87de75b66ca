#include "infer/density.h"

#include "core/threads.h"

#include <math.h>
#include <stdio.h>

enum { ELEMENTS_PER_TASK = 512 };

double density_compute_log(const Density *density, const double *point) {
    double prior = density->normal_prior ? vector_dot(density->dimension, point + 1, point + 1) / 2 : 0;
    return density->temperature * point[0] - prior;
}

void density_compute_gradient(const Density *density, const double *point, double *gradient) {
    const double *position = point + 1, *likelihood_gradient = position + density->dimension;
    double prior_precision = density->normal_prior ? 1 : 0;
    for (int64_t j = 0; j < density->dimension; j++)
        gradient[j] = density->temperature * likelihood_gradient[j] - prior_precision * position[j];
}

const char *density_get_failure_reason(const Density *density) {
    return density->failures > 0 ? density->reason : "the density is zero";
}

Lockstep lockstep_new(Density *density, int64_t walkers, Arena *arena) {
    Lockstep lockstep = {.density = density, .proposals = matrix_new(arena, walkers, point_width(density))};
    lockstep.batch.walker = arena_array(arena, walkers, sizeof(int64_t));
    lockstep.batch.position = arena_matrix(arena, walkers, density->dimension);
    lockstep.batch.value = arena_matrix(arena, walkers, 1);
    lockstep.batch.gradient = arena_matrix(arena, walkers, density->dimension);
    lockstep.batch.failure = arena_array(arena, walkers, sizeof(const char *));
    lockstep.active = arena_array(arena, walkers, sizeof(bool));
    return lockstep;
}

typedef struct {
    Lockstep *lockstep;
    const Transition *transition;
    void *context;
    int64_t rows_per_task;
    bool begun;
} Round;

static const char *find_nonfinite_error(const Density *density, double *point) {
    if (isnan(point[0]) || point[0] == INFINITY)
        return "the log density is NaN or infinite";
    const double *gradient = point_gradient(density, point);
    bool finite = point[0] == -INFINITY || isfinite(vector_dot(density->dimension, gradient, gradient));
    return finite ? NULL : "the gradient is NaN or infinite";
}

static void store_evaluation(const Lockstep *lockstep, int64_t row, double *point) {
    const Density *density = lockstep->density;
    const Batch *batch = &lockstep->batch;
    point[0] = batch->value[row];
    vector_copy(density->dimension, point_gradient(density, point), batch->gradient + row * density->dimension);
    if (!batch->failure[row])
        batch->failure[row] = find_nonfinite_error(density, point);
    if (batch->failure[row] || point[0] == -INFINITY) {
        point[0] = -INFINITY;
        memset(point_gradient(density, point), 0, (size_t)density->dimension * sizeof(double));
    }
}

static bool advance_rows(void *context, int64_t task) {
    const Round *round = context;
    Lockstep *lockstep = round->lockstep;
    int64_t end = min64(lockstep->batch.count, (task + 1) * round->rows_per_task);
    for (int64_t row = task * round->rows_per_task; row < end; row++) {
        int64_t walker = lockstep->batch.walker[row];
        if (round->begun) {
            store_evaluation(lockstep, row, matrix_row(lockstep->proposals, walker));
            lockstep->active[row] = round->transition->resume && round->transition->resume(round->context, walker);
        } else if (round->transition->begin) {
            round->transition->begin(round->context, walker);
        }
    }
    return true;
}

static void advance_walkers(Round *round) {
    parallel_for(divide_up(round->lockstep->batch.count, round->rows_per_task), advance_rows, round);
    round->begun = true;
}

static bool evaluate_proposals(Lockstep *lockstep, Error *error) {
    Density *density = lockstep->density;
    Batch *batch = &lockstep->batch;
    if (interrupted)
        return fail(error, "interrupted");
    for (int64_t row = 0; row < batch->count; row++) {
        double *proposal = matrix_row(lockstep->proposals, batch->walker[row]);
        vector_copy(density->dimension, batch->position + row * density->dimension, point_position(proposal));
    }
    density->evaluations += batch->count;
    return density->evaluate(density->context, batch, error);
}

/* Counts the failures, and drops the walkers that are done. */
static void compact_batch(Lockstep *lockstep) {
    Density *density = lockstep->density;
    Batch *batch = &lockstep->batch;
    int64_t active_count = 0;
    for (int64_t row = 0; row < batch->count; row++) {
        if (batch->failure[row] && density->failures++ == 0)
            snprintf(density->reason, sizeof density->reason, "%s", batch->failure[row]);
        if (lockstep->active[row])
            batch->walker[active_count++] = batch->walker[row];
    }
    batch->count = active_count;
}

bool lockstep_run(Lockstep *lockstep, const Transition *transition, void *context, Error *error) {
    Batch *batch = &lockstep->batch;
    Round round = {lockstep, transition, context, divide_up(ELEMENTS_PER_TASK, lockstep->density->dimension), false};
    for (batch->count = 0; batch->count < lockstep->proposals.rows; batch->count++)
        batch->walker[batch->count] = batch->count;
    advance_walkers(&round);
    while (batch->count > 0) {
        if (!evaluate_proposals(lockstep, error))
            return false;
        advance_walkers(&round);
        compact_batch(lockstep);
    }
    return true;
}
