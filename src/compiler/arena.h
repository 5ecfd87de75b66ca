/* Static memory planning: assigns offsets in one block so that values with disjoint lifetimes can share storage. */
#pragma once

#include "core/base.h"

typedef struct {
    size_t bytes;
    int first, last; /* the steps that write it and last read it */
    size_t offset;   /* output: a multiple of ALIGNMENT */
} Lifetime;

/* `values` must be sorted by `first`. Returns the size of the block, or SIZE_MAX if allocation fails. */
size_t arena_layout(Lifetime values[], int count);
