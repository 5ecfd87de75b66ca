/* Convergence diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), on chains split in half. */
#pragma once

#include "core/arena.h"

enum { MIN_DRAWS = 4 };

typedef struct {
    double rhat; /* rank-normalized; the maximum of the bulk and folded statistics */
    double ess_bulk, ess_tail;
    double mcse_mean, mcse_sd;
} Diagnostics;

/* `draws` is chains x length x quantities, and finite. A constant quantity has R-hat 1 and no Monte Carlo error. */
bool compute_diagnostics(const double *draws, int64_t chains, int64_t length, int64_t quantities, Diagnostics *results,
                         Error *error);
