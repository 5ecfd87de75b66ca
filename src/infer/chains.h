/* Markov chains with adaptation during warm-up. Each chain adapts its step size by dual averaging (Hoffman and Gelman,
 * 2014). With `adapt_metric`, they share a metric that is fitted at the end of windows of doubling length. */
#pragma once

#include "infer/moves.h"

typedef enum { CHAINS_NUTS, CHAINS_HMC, CHAINS_PCN } ChainMethod;

typedef struct {
    ChainMethod method;
    int64_t chains, warmup;
    double step, acceptance; /* the initial step size, and the target acceptance probability */
    int leapfrogs;           /* HMC */
    int depth;               /* NUTS: the maximum tree depth */
    bool adapt_metric;
} ChainSettings;

typedef struct {
    double center, log_step, log_average, mean_error, count;
} DualAveraging;

typedef struct {
    ChainSettings settings;
    Ensemble ensemble;
    Metric metric;
    Rng rng;
    DualAveraging *dual_averaging;
    Matrix window; /* the most recent points, chain by chain */
    int64_t iteration, window_start, window_end;

    /* Totals since warm-up. max_depth_count counts the trees that reached the maximum depth. */
    int64_t divergences, max_depth_count;
    double acceptance;
} Chains;

/* `starts` has one position per chain. The chains are allocated in the arena, and `chains` must not be moved. */
bool chains_start(Chains *chains, Density *density, const ChainSettings *settings, const double *starts, Rng rng,
                  Arena *arena, Error *error);

/* Runs one transition of every chain. Fails if a step size has collapsed or diverged. */
bool chains_step(Chains *chains, Error *error);

void chains_serialize(Chains *chains, State *state);
