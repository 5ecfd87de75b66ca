#include "core/arena.h"

struct ArenaBlock {
    struct ArenaBlock *next;
    max_align_t memory[];
};

void *arena_array(Arena *arena, int64_t count, size_t size) {
    double bytes = (double)count * (double)size;
    bool allowed = !arena->failed && bytes <= (double)(MAX_ARENA_BYTES - arena->bytes);
    struct ArenaBlock *block = allowed ? calloc(1, sizeof *block + (size_t)bytes) : NULL;
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->next = arena->blocks;
    arena->blocks = block;
    arena->bytes += (int64_t)bytes;
    return block->memory;
}

double *arena_matrix(Arena *arena, int64_t rows, int64_t columns) {
    return arena_array(arena, rows, (size_t)columns * sizeof(double));
}

bool arena_check(const Arena *arena, Error *error) {
    return !arena->failed || fail(error,
                                  "this needs more memory than is free, or more than the limit of %d GB; "
                                  "use fewer particles, chains or draws",
                                  (int)(MAX_ARENA_BYTES >> 30));
}

void arena_free(Arena *arena) {
    while (arena->blocks) {
        struct ArenaBlock *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
