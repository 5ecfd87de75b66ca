#include "cluster/data_parallel.h"

#include "cluster/ranks.h"

#include <string.h>

enum { HASHED_BYTES = 64 };

/* The outcome of one rank's part of the batch. */
typedef enum { PART_DONE, PART_FAILED_EXAMPLES, PART_ERROR } Outcome;

typedef struct {
    ParallelProgram *split;
    int64_t count;
    const void *const *inputs;
    void *const *outputs;
    const char **failures;
} Run;

/* Partitions the batch as evenly as whole chunks allow. */
static void partition_batch(int64_t *bounds, int64_t count, int64_t chunk) {
    int64_t ranks = ranks_get_count();
    for (int64_t rank = 0; rank < ranks; rank++)
        bounds[rank] = min64((2 * rank * count + ranks * chunk) / (2 * ranks * chunk) * chunk, count);
    bounds[ranks] = count;
}

static void bind_local_arrays(const Run *run, int64_t first) {
    ParallelProgram *parallel = run->split;
    for (int i = 0; i < program_inputs(parallel->full); i++) {
        const Port *port = program_input(parallel->full, i);
        parallel->inputs[i] = (const char *)run->inputs[i] + (port->each ? (size_t)first * port_bytes(port) : 0);
    }
    for (int i = 0, each = 0, totals = 0; i < program_outputs(parallel->full); i++) {
        const Port *port = program_output(parallel->full, i);
        if (port->each)
            parallel->outputs[each++] = (char *)run->outputs[i] + (size_t)first * port_bytes(port);
        else
            parallel->totals[totals++] = run->outputs[i];
    }
}

static Outcome run_local_part(const Run *run) {
    ParallelProgram *parallel = run->split;
    Program *program = parallel->local ? parallel->local : parallel->full;
    int64_t chunk = parallel->bytes ? 0 : program_get_chunk_size(program, run->count);
    partition_batch(parallel->bounds, run->count, max64(chunk, 1));
    int64_t first = parallel->bounds[ranks_get_index()], count = parallel->bounds[ranks_get_index() + 1] - first;
    Error *local_error = &parallel->errors[ranks_get_index()];
    bind_local_arrays(run, first);
    if (count == 0 && parallel->bytes)
        memset(parallel->sums, 0, parallel->bytes);
    program_set_chunk_size(program, chunk);
    bool ok = program_run(program, count, parallel->inputs, parallel->outputs, run->failures + first, local_error);
    program_set_chunk_size(program, 0);
    for (int64_t i = first; ok && i < first + count; i++)
        if (run->failures[i]) {
            fail(local_error, "%s", run->failures[i]);
            return PART_FAILED_EXAMPLES;
        }
    return ok ? PART_DONE : PART_ERROR;
}

/* The tag hashes the first and last bytes of each input, which detects ranks whose values have diverged. */
static uint64_t compute_operation_tag(const Run *run) {
    uint64_t operation_tag = ranks_hash_tag(0, &run->count, sizeof run->count);
    operation_tag = ranks_hash_tag(operation_tag, &run->split->bytes, sizeof(size_t));
    for (int i = 0; i < program_outputs(run->split->full); i++)
        operation_tag =
            ranks_hash_tag(operation_tag, &(size_t){port_bytes(program_output(run->split->full, i))}, sizeof(size_t));
    for (int i = 0; i < program_inputs(run->split->full); i++) {
        const Port *port = program_input(run->split->full, i);
        size_t bytes = (port->each ? (size_t)run->count : 1) * port_bytes(port);
        size_t hashed_bytes = (size_t)min64((int64_t)bytes, HASHED_BYTES);
        operation_tag = ranks_hash_tag(operation_tag, run->inputs[i], hashed_bytes);
        operation_tag =
            ranks_hash_tag(operation_tag, (const char *)run->inputs[i] + bytes - hashed_bytes, hashed_bytes);
    }
    return operation_tag;
}

/* Pointers from other ranks serve only as failure flags. Callers report only the first reason. */
static bool exchange_failures(const Run *run, const int64_t outcomes[], Error *error) {
    ParallelProgram *parallel = run->split;
    ranks_gather(parallel->errors, NULL, sizeof(Error));
    for (int rank = 0; rank < ranks_get_count(); rank++)
        if (outcomes[rank] == PART_ERROR)
            return fail(error, "%s", parallel->errors[rank].text);
    ranks_gather(run->failures, parallel->bounds, sizeof(char *));
    for (int rank = 0; rank < ranks_get_count(); rank++)
        for (int64_t i = parallel->bounds[rank]; i < parallel->bounds[rank + 1]; i++)
            run->failures[i] = run->failures[i] ? parallel->errors[rank].text : NULL;
    return true;
}

static bool run_collectively(const Run *run, Error *error) {
    ParallelProgram *parallel = run->split;
    memset(run->failures, 0, (size_t)run->count * sizeof(char *));
    const int64_t *outcomes = ranks_synchronize(compute_operation_tag(run), run_local_part(run), error);
    bool failed = false;
    for (int rank = 0; outcomes && rank < ranks_get_count(); rank++)
        failed |= outcomes[rank] != PART_DONE;
    if (!outcomes || (failed && !exchange_failures(run, outcomes, error)))
        return false;
    for (int i = 0; i < program_outputs(parallel->full); i++)
        if (program_output(parallel->full, i)->each)
            ranks_gather(run->outputs[i], parallel->bounds, port_bytes(program_output(parallel->full, i)));
    if (failed || !parallel->update)
        return true;
    if (parallel->bytes)
        ranks_sum(parallel->sums, parallel->double_bytes, parallel->bytes, parallel->work);
    return program_run(parallel->update, 1, parallel->inputs, parallel->totals, NULL, error);
}

bool parallel_program_run(ParallelProgram *parallel, int64_t count, const void *const inputs[], void *const outputs[],
                          const char **failures, Error *error) {
    if (!parallel->storage || ranks_get_count() == 1 || count < 2)
        return program_run(parallel->full, count, inputs, outputs, failures, error);
    if (failures)
        return run_collectively(&(Run){parallel, count, inputs, outputs, failures}, error);
    const char **local_failures = malloc((size_t)count * sizeof *local_failures);
    bool ok = local_failures ? run_collectively(&(Run){parallel, count, inputs, outputs, local_failures}, error) &&
                                   program_check_failures(local_failures, count, error)
                             : fail(error, "not enough memory");
    free(local_failures);
    return ok;
}
