#include "cluster/data_parallel.h"

#include "cluster/ranks.h"
#include "compiler/loop.h"
#include "ops/emit.h"

#include <limits.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

static bool has_black_box(const Graph *graph) {
    for (int id = 0; id < graph_size(graph); id++)
        if (graph_node(graph, id)->op->main_thread)
            return true;
    return false;
}

/* Returns whether a node's value for the batch is the sum of its values for the ranks' parts. */
static bool is_additive(const Node *node, const bool additive[]) {
    unsigned summed = 0;
    for (int i = 0; i < node->inputs; i++) {
        if (node->in[i]->scope == SCOPE_SUMMED && !additive[node->in[i]->id])
            return false;
        summed |= (unsigned)additive[node->in[i]->id] << i;
    }
    return node->op->sums || op_is_linear_in(node->op, summed);
}

/* Marks the additive nodes closest to the results, so that a gradient is sent once instead of term by term. */
static void mark_sums(const Graph *graph, const ProgramSpec *spec, bool additive[], bool marked[]) {
    for (int id = 0; id < graph_size(graph); id++)
        additive[id] = is_additive(graph_node(graph, id), additive);
    for (int i = 0; i < spec->outputs; i++)
        marked[spec->output[i]->id] = true;
    for (int i = 0; i < spec->assignments; i++)
        marked[spec->assignment[i].value->id] = true;
    for (int id = graph_size(graph) - 1; id >= 0; id--) {
        int count;
        Node *const *operands = node_operands(graph_node(graph, id), &count);
        for (int i = 0; marked[id] && !additive[id] && i < count; i++)
            marked[operands[i]->id] = true;
        marked[id] &= additive[id];
    }
}

/* The specifications of the local and update programs, under construction. */
typedef struct {
    ProgramSpec local, update;
    Node **local_outputs, **update_outputs;
    CutPoint *cuts;
} SpecPair;

static void add_sums(ParallelProgram *parallel, SpecPair *specs, const Graph *graph, const bool marked[], DType dtype) {
    for (int id = 0; id < graph_size(graph); id++) {
        Node *node = graph_node(graph, id);
        if (marked[id] && node->dtype == dtype) {
            specs->local_outputs[specs->local.outputs++] = node;
            specs->cuts[specs->update.cuts++] = (CutPoint){node, .summed = true};
            parallel->bytes += (size_t)round_up((int64_t)node_bytes(node), ALIGNMENT);
        }
    }
}

static void partition_ports(SpecPair *specs, const Graph *graph, const ProgramSpec *spec) {
    specs->local = (ProgramSpec){.output = specs->local_outputs, .batch = true, .bfloat16 = spec->bfloat16};
    specs->update = (ProgramSpec){.assignments = spec->assignments,
                                  .cut = specs->cuts,
                                  .output = specs->update_outputs,
                                  .assignment = spec->assignment};
    for (int id = 0; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        if (node->op == &leaf_input)
            specs->cuts[specs->update.cuts++] = (CutPoint){node, .each = node->scope == SCOPE_EACH};
    }
    for (int i = 0; i < spec->outputs; i++)
        if (spec->output[i]->scope == SCOPE_SUMMED)
            specs->update_outputs[specs->update.outputs++] = spec->output[i];
        else
            specs->local_outputs[specs->local.outputs++] = spec->output[i];
}

/* The OS pins every page of a large message, which with small pages takes as long as the copy. */
static void *allocate_for_transfers(size_t bytes) {
    if (bytes < HUGE_PAGE_BYTES / 8)
        return allocate(bytes);
    bytes = (size_t)round_up((int64_t)bytes, HUGE_PAGE_BYTES);
    void *memory = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    if (memory)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

/* Lays out the sums in one buffer, so that each step sends one message. */
static bool lay_out_sums(ParallelProgram *parallel, int count, Error *error) {
    size_t capacity = ranks_get_sum_capacity(parallel->bytes);
    if (capacity > INT_MAX)
        return fail(error, "an all-reduce is limited to 2 GB per step, but the sums have %zu bytes", parallel->bytes);
    char *sum = parallel->sums = allocate_for_transfers(2 * capacity);
    if (!sum || !graph_add_finalizer(parallel->storage, sum, free))
        return fail(error, "not enough memory");
    memset(sum, 0, capacity);
    parallel->work = sum + capacity;
    for (int i = 0; i < count; i++) {
        int output = program_outputs(parallel->local) - count + i;
        parallel->inputs[program_inputs(parallel->full) + i] = parallel->outputs[output] = sum;
        sum += round_up((int64_t)port_bytes(program_output(parallel->local, output)), ALIGNMENT);
    }
    return true;
}

static bool partition_program(ParallelProgram *parallel, const Graph *graph, const ProgramSpec *spec, Error *error) {
    Graph *storage = parallel->storage = graph_new();
    if (!storage)
        return fail(error, "not enough memory");
    size_t max_nodes = (size_t)graph_size(graph) + (size_t)spec->outputs, ranks = (size_t)ranks_get_launched_count();
    parallel->bounds = graph_allocate(storage, (ranks + 1) * sizeof(int64_t));
    parallel->errors = graph_allocate(storage, ranks * sizeof(Error));
    parallel->inputs = graph_allocate(storage, max_nodes * sizeof(void *));
    parallel->outputs = graph_allocate(storage, max_nodes * sizeof(void *));
    parallel->totals = graph_allocate(storage, (size_t)spec->outputs * sizeof(void *));
    bool *additive = graph_allocate(storage, max_nodes), *marked = graph_allocate(storage, max_nodes);
    SpecPair specs = {.local_outputs = graph_allocate(storage, max_nodes * sizeof(Node *)),
                      .update_outputs = graph_allocate(storage, max_nodes * sizeof(Node *)),
                      .cuts = graph_allocate(storage, max_nodes * sizeof(CutPoint))};
    if (graph_take_error(storage, error))
        return false;
    mark_sums(graph, spec, additive, marked);
    partition_ports(&specs, graph, spec);
    add_sums(parallel, &specs, graph, marked, FLOAT64);
    parallel->double_bytes = parallel->bytes;
    add_sums(parallel, &specs, graph, marked, FLOAT32);
    if (parallel->bytes == 0 && spec->assignments == 0)
        return true;
    return (parallel->local = program_compile(graph, &specs.local, error)) &&
           (parallel->update = program_compile(graph, &specs.update, error)) &&
           lay_out_sums(parallel, specs.update.cuts - program_inputs(parallel->full), error);
}

ParallelProgram *parallel_program_compile(const Graph *graph, const ProgramSpec *spec, Error *error) {
    ParallelProgram *parallel = calloc(1, sizeof *parallel);
    bool is_parallel = ranks_get_launched_count() > 1 && spec->batch && !spec->cuda && !has_black_box(graph);
    if (!parallel)
        fail(error, "not enough memory");
    else if ((parallel->full = program_compile(graph, spec, error)) &&
             (!is_parallel || partition_program(parallel, graph, spec, error)))
        return parallel;
    parallel_program_free(parallel);
    return NULL;
}

void parallel_program_free(ParallelProgram *parallel) {
    if (!parallel)
        return;
    program_free(parallel->full);
    program_free(parallel->local);
    program_free(parallel->update);
    graph_free(parallel->storage);
    free(parallel);
}
