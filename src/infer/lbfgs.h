/* Multi-start maximization of the target by L-BFGS. The line search brackets a step that satisfies the weak Wolfe
 * conditions (Lewis and Overton, 2013), so it tolerates nonsmooth networks and points of zero density. */
#pragma once

#include "infer/density.h"

/* Replaces each row of `positions` by a local maximum, using at most `evaluations` each, and stores log p there, or
 * -infinity for a start of zero density. A start stops early once iterations increase log p by less than
 * `tolerance`. */
bool lbfgs_maximize(Density *density, Matrix positions, int evaluations, double tolerance, double *log_densities,
                    Error *error);
