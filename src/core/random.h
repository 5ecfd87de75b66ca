/* Counter-based random number generation: Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
 * The state is two integers, so a checkpoint can store it, and rng_fork gives each step and example its own stream. */
#pragma once

#include "core/tensor.h"

typedef struct {
    uint64_t key, counter;
} Rng;

Rng rng_from_seed(uint64_t seed);

/* Returns an independent stream that depends on the parent's key and on `label`, but not on the parent's counter. */
Rng rng_fork(const Rng *parent, uint64_t label);

double rng_uniform(Rng *rng); /* in (0, 1) */
double rng_normal(Rng *rng);
double rng_gamma(Rng *rng, double shape); /* scale 1 */
int64_t rng_integer_below(Rng *rng, int64_t limit);
void rng_fill_uniform(Rng *rng, int64_t count, double low, double high, void *out, DType dtype);
void rng_fill_poisson(Rng *rng, int64_t count, const void *means, void *out, DType dtype);
void rng_fill_normal(Rng *rng, int64_t count, void *out, DType dtype);
