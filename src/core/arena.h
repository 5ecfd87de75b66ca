/* An arena allocator. After one failure all later requests fail, so a sequence of requests needs a single check. */
#pragma once

#include "core/base.h"
#include "core/error.h"

#define MAX_ARENA_BYTES (INT64_C(1) << 32)

typedef struct {
    struct ArenaBlock *blocks;
    int64_t bytes;
    bool failed;
} Arena;

/* A zeroed array, or NULL after a failure. */
void *arena_array(Arena *arena, int64_t count, size_t size);
double *arena_matrix(Arena *arena, int64_t rows, int64_t columns);

/* Whether every request so far succeeded. */
bool arena_check(const Arena *arena, Error *error);
void arena_free(Arena *arena);
