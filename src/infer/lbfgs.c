#include "infer/lbfgs.h"

#include <math.h>

enum { HISTORY_SIZE = 10, MAX_LINE_SEARCH_STEPS = 25, MAX_STALLED_ITERATIONS = 3 };

/* The Wolfe constants c1 and c2. */
#define SUFFICIENT_INCREASE 1e-4
#define CURVATURE 0.9

/* Factors on the trial step: to expand it until there is an upper bound, and the limits of backtracking. */
#define EXPANSION_FACTOR 3
#define MIN_BACKTRACK_FACTOR 0.1
#define MAX_BACKTRACK_FACTOR 0.5

typedef struct {
    double *position, *gradient, *direction, *trial_gradient;
    Matrix displacements, gradient_changes; /* ring buffers of the steps and of the gradient decreases */
    double log_density, slope;
    double step, low, high; /* the line search's trial and bracket */
    int pair_count, line_search_steps, stalled_iterations, evaluations;
} LbfgsState;

typedef struct {
    Lockstep lockstep;
    LbfgsState *states;
    int evaluations;
    double tolerance;
} Search;

/* The two-loop recursion. Without a history, the first step has length 1 at most. */
static void choose_direction(int64_t size, LbfgsState *state) {
    double *direction = state->direction, alphas[HISTORY_SIZE] = {0}, curvatures[HISTORY_SIZE] = {0};
    double scale = 1 / fmax(1, sqrt(vector_dot(size, state->gradient, state->gradient)));
    int oldest = state->pair_count > HISTORY_SIZE ? state->pair_count - HISTORY_SIZE : 0;
    vector_copy(size, direction, state->gradient);
    for (int pair = state->pair_count - 1; pair >= oldest; pair--) {
        int k = pair % HISTORY_SIZE;
        const double *displacement = matrix_row(state->displacements, k),
                     *gradient_change = matrix_row(state->gradient_changes, k);
        curvatures[k] = vector_dot(size, displacement, gradient_change);
        alphas[k] = vector_dot(size, displacement, direction) / curvatures[k];
        vector_add(size, direction, -alphas[k], gradient_change);
        if (pair == state->pair_count - 1)
            scale = curvatures[k] / vector_dot(size, gradient_change, gradient_change);
    }
    vector_scale(size, direction, scale);
    for (int pair = oldest; pair < state->pair_count; pair++) {
        int k = pair % HISTORY_SIZE;
        double beta = vector_dot(size, matrix_row(state->gradient_changes, k), direction) / curvatures[k];
        vector_add(size, direction, alphas[k] - beta, matrix_row(state->displacements, k));
    }
    state->slope = vector_dot(size, state->gradient, direction);
    state->step = 1, state->low = 0, state->high = INFINITY;
    state->line_search_steps = 0;
}

static void update_history(int64_t size, LbfgsState *state) {
    int k = state->pair_count++ % HISTORY_SIZE;
    double *displacement = matrix_row(state->displacements, k),
           *gradient_change = matrix_row(state->gradient_changes, k);
    for (int64_t j = 0; j < size; j++) {
        displacement[j] = state->step * state->direction[j];
        gradient_change[j] = state->gradient[j] - state->trial_gradient[j];
    }
}

/* Narrows the bracket. After an overshoot the next trial is the safeguarded maximum of a quadratic interpolant. */
static void update_bracket(LbfgsState *state, bool sufficient_increase, double increase) {
    double step = state->step;
    *(sufficient_increase ? &state->low : &state->high) = step;
    if (state->low > 0)
        state->step = state->high < INFINITY ? (state->low + state->high) / 2 : EXPANSION_FACTOR * step;
    else
        state->step =
            step * fmin(MAX_BACKTRACK_FACTOR, fmax(MIN_BACKTRACK_FACTOR, 0.5 / (1 - increase / (state->slope * step))));
    state->line_search_steps++;
}

static bool resume_lbfgs(void *context, int64_t index) {
    const Search *search = context;
    const Density *density = search->lockstep.density;
    LbfgsState *state = &search->states[index];
    int64_t size = density->dimension;
    double *trial = matrix_row(search->lockstep.proposals, index), log_density = density_compute_log(density, trial);
    density_compute_gradient(density, trial, state->trial_gradient);
    bool first = state->evaluations++ == 0, last = state->evaluations >= search->evaluations;
    double increase = log_density - state->log_density;
    bool sufficient_increase = increase >= SUFFICIENT_INCREASE * state->step * state->slope;
    bool curvature_satisfied = vector_dot(size, state->trial_gradient, state->direction) < CURVATURE * state->slope;
    if (first || (sufficient_increase &&
                  (curvature_satisfied || last || state->line_search_steps >= MAX_LINE_SEARCH_STEPS / 2))) {
        if (!first && curvature_satisfied)
            update_history(size, state);
        state->stalled_iterations = !first && increase < search->tolerance ? state->stalled_iterations + 1 : 0;
        state->log_density = log_density;
        vector_copy(size, state->position, point_position(trial));
        vector_copy(size, state->gradient, state->trial_gradient);
        choose_direction(size, state);
    } else {
        update_bracket(state, sufficient_increase, increase);
    }
    vector_copy(size, point_position(trial), state->position);
    vector_add(size, point_position(trial), state->step, state->direction);
    return !last && state->log_density > -INFINITY && state->slope > 0 &&
           state->stalled_iterations < MAX_STALLED_ITERATIONS && state->line_search_steps < MAX_LINE_SEARCH_STEPS;
}

bool lbfgs_maximize(Density *density, Matrix positions, int evaluations, double tolerance, double *log_densities,
                    Error *error) {
    int64_t size = density->dimension;
    int64_t pairs = min64(HISTORY_SIZE, evaluations - 1); /* no history if the rows are only evaluated */
    Arena arena = {0};
    Search search = {lockstep_new(density, positions.rows, &arena), NULL, evaluations, tolerance};
    search.states = arena_array(&arena, positions.rows, sizeof(LbfgsState));
    for (int64_t i = 0; !arena.failed && i < positions.rows; i++) {
        LbfgsState *state = &search.states[i];
        state->position = matrix_row(positions, i);
        state->gradient = arena_matrix(&arena, 1, size);
        state->direction = arena_matrix(&arena, 1, size);
        state->trial_gradient = arena_matrix(&arena, 1, size);
        state->displacements = matrix_new(&arena, pairs, size);
        state->gradient_changes = matrix_new(&arena, pairs, size);
        vector_copy(size, point_position(matrix_row(search.lockstep.proposals, i)), state->position);
    }
    bool ok =
        arena_check(&arena, error) && lockstep_run(&search.lockstep, &(Transition){NULL, resume_lbfgs}, &search, error);
    for (int64_t i = 0; ok && i < positions.rows; i++)
        log_densities[i] = search.states[i].log_density;
    arena_free(&arena);
    return ok;
}
