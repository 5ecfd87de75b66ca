/* The CPU backend. A thread runs a chunk of examples through every step while they are in its cache.
 *
 * Chunks are grouped into shards, each with its own accumulators, and the shards are summed in order. Both sizes depend
 * only on the program and the batch size, so results are bitwise independent of the thread count. */
#pragma once

#include "compiler/schedule.h"
#include "kernels/fused_loop.h"

enum { MAX_CHUNK_SIZE = 256, MAX_ARRAYS = MAX_CHAIN_STEPS * (MAX_INPUTS + 1) };

typedef enum {
    REGION_TENSOR, /* a constant or variable */
    REGION_INPUT,
    REGION_OUTPUT,     /* a per-example output, which is computed in the caller's array */
    REGION_FUSED_LOOP, /* never materialized: only its own chain reads it */
    REGION_SHARED,     /* one copy */
    REGION_CHUNK,      /* a thread's examples */
    REGION_BATCH,      /* every example, for the sums over the whole batch */
    REGION_SHARD,      /* an accumulator per shard; the first receives the total */
    REGION_COUNT
} Region;

typedef struct {
    Region region;
    size_t offset; /* in bytes, for one example; or the index of an input or output */
    size_t stride; /* bytes from one example to the next */
    Tensor *tensor;
} BufferLocation;

typedef struct {
    const Node *node;
    const BufferLocation *out, *in[MAX_INPUTS];
    int span;                    /* the number of steps, from this one, that run together */
    const FusedLoop *fused_loop; /* set if they form a chain */
    const BufferLocation *const *array;
    int array_count;
} Step;

/* A shared stage is an array of these, terminated by an entry whose step is NULL. */
typedef struct {
    const Step *step;
    int parallel_count; /* entries, from this one, that run concurrently; if 1, the kernel parallelizes itself */
} StageEntry;

typedef struct {
    const Schedule *schedule;
    BufferLocation *locations; /* by node id */
    Step *steps;
    StageEntry *stage_entries[STAGE_COUNT];
    size_t bytes[REGION_COUNT];
    int64_t chunk;
    char *shared, *batch; /* `batch` also holds the shards, and grows with the batch size */
    size_t batch_bytes;
    bool main_thread; /* a step requires the main thread, so chunks run sequentially */
} Plan;

/* Assigns every node a location, and chooses the chunk size. The arrays belong to the schedule's graph. */
bool plan_memory(Plan *plan);

/* Generates a fused loop for each chain. Requires plan_memory. */
bool plan_fused_loops(Plan *plan);

/* Orders a shared stage by dependency level. Requires plan_fused_loops. */
bool plan_dependency_levels(Plan *plan, Stage stage);

const BufferLocation *get_location(const Plan *plan, const Node *node);

/* Runs one chunk repeatedly on the calling thread, in private memory, for a plan without sums or variables.
 * `between_runs` is called before each run and after the last. It may modify the per-example inputs and
 * the pointers to per-example arrays, and returns whether to continue. An output that is an input may have its address.
 */
bool cpu_repeat(const Plan *plan, int64_t count, const void *const inputs[], void *const outputs[],
                const char **failures, bool (*between_runs)(void *context, int64_t done), void *context);
