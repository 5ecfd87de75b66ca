#include "backends/cpu/plan.h"

#include "core/threads.h"
#include "kernels/loops.h"

#include <string.h>

enum { MAX_SHARDS = 32, MIN_CHUNKS = 4 };

typedef struct {
    Plan *plan;
    int64_t count, chunk, chunk_count, shard_count;
    const void *const *inputs;
    void *const *outputs;
    const char **failures;
} Run;

/* The range of examples that a step processes. */
typedef struct {
    const Run *run;
    int64_t first, count, shard;
    char *memory;
} Chunk;

static char *get_address(const Chunk *chunk, const BufferLocation *location) {
    const Run *run = chunk->run;
    const Plan *plan = run->plan;
    size_t count = (size_t)run->count, first = (size_t)chunk->first;
    switch (location->region) {
    case REGION_TENSOR:
        return location->tensor->data;
    case REGION_INPUT:
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the constant stage has no inputs, and reads none */
        return (char *)run->inputs[location->offset] + first * location->stride;
    case REGION_OUTPUT:
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the constant stage has no per-example outputs */
        return (char *)run->outputs[location->offset] + first * location->stride;
    case REGION_SHARED:
        return plan->shared + location->offset;
    case REGION_CHUNK:
        return chunk->memory + (size_t)run->chunk * location->offset;
    case REGION_BATCH:
        return plan->batch + count * location->offset + first * location->stride;
    default:
        return plan->batch + count * plan->bytes[REGION_BATCH] + (size_t)chunk->shard * plan->bytes[REGION_SHARD] +
               location->offset;
    }
}

static bool run_fused_loop(const Chunk *chunk, const Step *step) {
    void *arrays[MAX_ARRAYS];
    for (int i = 0; i < step->array_count; i++)
        arrays[i] = get_address(chunk, step->array[i]);
    return fused_loop_run(step->fused_loop, step->node->scope == SCOPE_EACH ? chunk->count : 1, arrays);
}

static bool run_step(const Chunk *chunk, const Step *step, bool accumulate, const char **failures) {
    if (step->fused_loop)
        return run_fused_loop(chunk, step);
    const Node *node = step->node;
    Call call;
    call.node = node;
    call.count = node->scope == SCOPE_EACH || node->op->sums ? chunk->count : 1;
    call.out = get_address(chunk, step->out);
    call.accumulate = accumulate && node->op->sums;
    call.failure = failures;
    for (int i = 0; i < node->inputs; i++) {
        call.in[i] = get_address(chunk, step->in[i]);
        call.stride[i] = step->in[i]->stride;
    }
    return node_run(&call);
}

static void copy_outputs(const Chunk *chunk, bool each) {
    const Plan *plan = chunk->run->plan;
    for (int i = 0; i < plan->schedule->outputs; i++) {
        const Node *node = plan->schedule->output[i];
        if ((node->scope == SCOPE_EACH) != each)
            continue;
        char *to = (char *)chunk->run->outputs[i] + (size_t)chunk->first * node_bytes(node);
        const char *from = get_address(chunk, get_location(plan, node));
        if (to != from)
            memcpy(to, from, (size_t)(each ? chunk->count : 1) * node_bytes(node));
    }
}

static bool run_chunk(const Chunk *chunk, bool accumulate) {
    const Plan *plan = chunk->run->plan;
    const char *latest[MAX_CHUNK_SIZE], **first = chunk->run->failures + chunk->first;
    memset(latest, 0, (size_t)chunk->count * sizeof(char *));
    for (int step = plan->schedule->first[STAGE_EXAMPLES]; step < plan->schedule->first[STAGE_AFTER];
         step += plan->steps[step].span) {
        if (!run_step(chunk, &plan->steps[step], accumulate, latest))
            return false;
        /* Only the first failure is reported, since later ones are its consequences. */
        for (int64_t i = 0; i < chunk->count; i++)
            first[i] = first[i] ? first[i] : latest[i];
    }
    copy_outputs(chunk, true);
    return true;
}

static size_t get_chunk_bytes(const Run *run) {
    return (size_t)run->chunk * run->plan->bytes[REGION_CHUNK];
}

static bool run_chunks(Chunk chunk) {
    const Run *run = chunk.run;
    int64_t shard = chunk.shard;
    int64_t begin = shard * run->chunk_count / run->shard_count,
            end = (shard + 1) * run->chunk_count / run->shard_count;
    for (int64_t index = begin; chunk.memory && index < end; index++) {
        chunk.first = index * run->chunk;
        chunk.count = min64(run->chunk, run->count - chunk.first);
        if (!run_chunk(&chunk, index > begin))
            return false;
    }
    return chunk.memory;
}

static bool run_shard(void *run, int64_t shard) {
    return run_chunks((Chunk){run, .shard = shard, .memory = thread_scratch(SCRATCH_PROGRAM, get_chunk_bytes(run))});
}

/* Allocates its own memory, since a program run by a callback would overwrite the thread's scratch memory. */
static bool run_on_main_thread(const Run *run) {
    char *memory = allocate(get_chunk_bytes(run));
    bool ok = true;
    for (int64_t shard = 0; ok && shard < run->shard_count; shard++)
        ok = run_chunks((Chunk){run, .shard = shard, .memory = memory});
    free(memory);
    return ok;
}

static bool add_shards(void *context, int64_t index) {
    const Run *run = context;
    const Step *step = &run->plan->steps[run->plan->schedule->first[STAGE_EXAMPLES] + index];
    if (step->out->region != REGION_SHARD)
        return true;
    char *total = get_address(&(Chunk){.run = run}, step->out);
    for (int64_t shard = 1; shard < run->shard_count; shard++)
        get_loops(step->node->dtype)
            ->pointwise[POINTWISE_add](node_count(step->node), total,
                                       get_address(&(Chunk){run, .shard = shard}, step->out), NULL, total);
    return true;
}

static int64_t cpu_get_chunk_size(const void *memory, int64_t count) {
    const Plan *plan = memory;
    return min64(plan->chunk, divide_up(count, plan->main_thread ? 1 : MIN_CHUNKS));
}

static bool run_examples(Run *run, Error *error) {
    Plan *plan = run->plan;
    run->chunk = plan->schedule->fixed_chunk ? plan->schedule->fixed_chunk : cpu_get_chunk_size(plan, run->count);
    run->chunk_count = divide_up(run->count, run->chunk);
    run->shard_count = plan->bytes[REGION_SHARD] ? min64(run->chunk_count, MAX_SHARDS) : run->chunk_count;
    size_t bytes =
        (size_t)run->count * plan->bytes[REGION_BATCH] + (size_t)run->shard_count * plan->bytes[REGION_SHARD];
    if (bytes > plan->batch_bytes || !plan->batch) {
        free(plan->batch);
        plan->batch = allocate(bytes);
        plan->batch_bytes = bytes;
    }
    if (!plan->batch || !(plan->main_thread ? run_on_main_thread(run) : parallel_for(run->shard_count, run_shard, run)))
        return fail(error, "not enough memory");
    if (plan->bytes[REGION_SHARD])
        parallel_for(plan->schedule->first[STAGE_AFTER] - plan->schedule->first[STAGE_EXAMPLES], add_shards, run);
    return true;
}

typedef struct {
    const Run *run;
    const StageEntry *stage_entries;
} DependencyLevel;

/* Threads claim tasks from both ends, so the most expensive entries are mapped to the ends and the cheapest to the
 * middle. An entry then tends to stay on the thread that has its arrays in cache. */
static bool run_level_entry(void *context, int64_t task) {
    const DependencyLevel *level = context;
    int64_t entry = min64(2 * task, 2 * (level->stage_entries->parallel_count - task) - 1);
    const char *failure = NULL;
    return run_step(&(Chunk){level->run, .count = level->run->count}, level->stage_entries[entry].step, false,
                    &failure);
}

static bool run_stage(const Run *run, Stage stage, Error *error) {
    for (const StageEntry *entry = run->plan->stage_entries[stage]; entry->step; entry += entry->parallel_count) {
        const char *failure = NULL;
        bool ok = entry->parallel_count > 1
                      ? parallel_for(entry->parallel_count, run_level_entry, &(DependencyLevel){run, entry})
                      : run_step(&(Chunk){run, .count = run->count}, entry->step, false, &failure);
        if (!ok || failure)
            return fail(error, "%s", failure ? failure : "not enough memory");
    }
    return true;
}

bool cpu_repeat(const Plan *plan, int64_t count, const void *const inputs[], void *const outputs[],
                const char **failures, bool (*between_runs)(void *context, int64_t done), void *context) {
    Plan private_plan = *plan;
    Run run = {&private_plan, count, count, .inputs = inputs, .outputs = outputs, .failures = failures};
    size_t shared = (size_t)round_up((int64_t)plan->bytes[REGION_SHARED], ALIGNMENT);
    private_plan.shared = allocate(shared + get_chunk_bytes(&run));
    if (!private_plan.shared)
        return false;
    memcpy(private_plan.shared, plan->shared, plan->bytes[REGION_SHARED]);
    Chunk chunk = {&run, .count = count, .memory = private_plan.shared + shared};
    Error error;
    bool ok = run_stage(&run, STAGE_BEFORE, &error);
    copy_outputs(&chunk, false);
    for (int64_t done = 0; ok && between_runs(context, done); done++)
        ok = run_chunk(&chunk, false);
    free(private_plan.shared);
    return ok;
}

static bool fetch_variables(const Plan *plan, Error *error) {
    for (int id = 0; id < graph_size(plan->schedule->graph); id++)
        if (plan->locations[id].tensor && !tensor_fetch(plan->locations[id].tensor, error))
            return false;
    return true;
}

static void assign_variables(const Run *run) {
    const Schedule *schedule = run->plan->schedule;
    for (int i = 0; i < schedule->assignments; i++) {
        Tensor *variable = schedule->assignment[i].variable->tensor;
        const char *value = get_address(&(Chunk){.run = run}, get_location(run->plan, schedule->assignment[i].value));
        if (value != variable->data)
            memcpy(variable->data, value, tensor_bytes(variable));
        tensor_mark_modified(variable);
    }
}

static bool cpu_run(void *plan, int64_t count, const void *const inputs[], void *const outputs[], const char **failures,
                    Error *error) {
    Run run = {plan, count, .inputs = inputs, .outputs = outputs, .failures = failures};
    if (!fetch_variables(plan, error) || !run_stage(&run, STAGE_BEFORE, error) || !run_examples(&run, error))
        return false;
    for (int64_t i = 0; run.plan->schedule->assignments && i < count; i++)
        if (failures[i])
            return true;
    if (!run_stage(&run, STAGE_AFTER, error))
        return false;
    copy_outputs(&(Chunk){.run = &run}, false);
    assign_variables(&run);
    return true;
}

static void cpu_free(void *memory) {
    Plan *plan = memory;
    free(plan->shared);
    free(plan->batch);
}

static void *cpu_plan(const Schedule *schedule, Error *error) {
    Plan *plan = graph_allocate(schedule->graph, sizeof *plan);
    if (plan) {
        plan->schedule = schedule;
        bool ok = plan_memory(plan) && plan_fused_loops(plan);
        for (Stage stage = 0; stage < STAGE_COUNT; stage++)
            ok = ok && (stage == STAGE_EXAMPLES || plan_dependency_levels(plan, stage));
        plan->shared = ok ? allocate(plan->bytes[REGION_SHARED]) : NULL;
    }
    if (!plan || !plan->shared) {
        fail(error, "not enough memory");
        return NULL;
    }
    if (run_stage(&(Run){.plan = plan}, STAGE_CONSTANT, error))
        return plan;
    cpu_free(plan);
    return NULL;
}

const Backend cpu_backend = {.plan = cpu_plan, .run = cpu_run, .free = cpu_free, .chunk = cpu_get_chunk_size};
