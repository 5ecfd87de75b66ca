/* The No-U-Turn sampler (Hoffman and Gelman, 2014) with multinomial sampling (Betancourt, 2017). */
#pragma once

#include "infer/moves.h"

enum { MAX_DEPTH = 15 };

/* move_data is the array from nuts_allocate_trees, and `leapfrogs` is ignored. */
extern const Transition move_nuts;

/* Allocates one tree per walker, with maximum depth `depth`. */
struct Tree *nuts_allocate_trees(const Ensemble *ensemble, int depth, Arena *arena);
