#include "compiler/program.h"

#include "compiler/schedule.h"
#include "ops/product.h"

#include <inttypes.h>
#include <string.h>

const Backend *cuda_backend;

static double multiplications;

struct Program {
    Schedule schedule;
    Port *ports; /* the inputs, then the outputs */
    const Backend *backend;
    void *plan;
    const char **failures;
    int64_t capacity;
    double multiplications[2]; /* per run, and per example */
    bool running;              /* detects reentry from a callback */
};

static bool describe_ports(Program *program) {
    const Schedule *schedule = &program->schedule;
    int count = schedule->inputs + schedule->outputs;
    program->ports = graph_allocate(schedule->graph, (size_t)count * sizeof(Port));
    for (int i = 0; program->ports && i < count; i++) {
        const Node *node = i < schedule->inputs ? schedule->input[i] : schedule->output[i - schedule->inputs];
        program->ports[i] = (Port){node->shape, node->dtype, node->scope == SCOPE_EACH};
    }
    return program->ports;
}

static void count_multiplications(Program *program) {
    const Schedule *schedule = &program->schedule;
    for (int step = schedule->first[STAGE_BEFORE]; step < schedule->first[STAGE_COUNT]; step++) {
        const Node *node = schedule->step[step];
        Conv conv = node_conv(node);
        if (op_is_product(node->op) || node->op == &packed_op)
            program->multiplications[node->scope == SCOPE_EACH || node->op->sums] +=
                conv_count_multiplications(&conv) * (double)node_slice_count(node);
    }
}

double program_count_multiplications(void) {
    return multiplications;
}

static bool build_program(Program *program, const Graph *graph, const ProgramSpec *spec, Error *error) {
    Schedule *schedule = &program->schedule;
    program->backend = spec->cuda ? cuda_backend : &cpu_backend;
    if (!program->backend)
        return fail(error, "this bgi was built without CUDA: build it with make CUDA=1");
    schedule->graph = graph_new();
    if (!schedule->graph)
        return fail(error, "not enough memory");
    if (!(copy_live_nodes(schedule, graph, spec) && describe_ports(program) &&
          (spec->cuda || (split_long_sums(schedule) && pack_products(schedule))) && fuse_pointwise(schedule) &&
          order_steps(schedule) && (spec->cuda || chain_steps(schedule))))
        return !graph_take_error(schedule->graph, error);
    count_multiplications(program);
    program->plan = program->backend->plan(schedule, error);
    kernel_take_abort_reason(error);
    return program->plan;
}

Program *program_compile(const Graph *graph, const ProgramSpec *spec, Error *error) {
    Program *program = calloc(1, sizeof *program);
    if (program ? build_program(program, graph, spec, error) : fail(error, "not enough memory"))
        return program;
    program_free(program);
    return NULL;
}

void program_free(Program *program) {
    if (!program)
        return;
    if (program->plan)
        program->backend->free(program->plan);
    graph_free(program->schedule.graph);
    free(program->failures);
    free(program);
}

int program_inputs(const Program *program) {
    return program->schedule.inputs;
}

int program_outputs(const Program *program) {
    return program->schedule.outputs;
}

const Port *program_input(const Program *program, int index) {
    return &program->ports[index];
}

const Port *program_output(const Program *program, int index) {
    return &program->ports[program->schedule.inputs + index];
}

const void *program_plan(const Program *program) {
    return program->plan;
}

int64_t program_get_chunk_size(const Program *program, int64_t count) {
    return program->backend->chunk ? program->backend->chunk(program->plan, count) : count;
}

void program_set_chunk_size(Program *program, int64_t chunk) {
    program->schedule.fixed_chunk = chunk;
}

bool program_check_failures(const char *const failures[], int64_t count, Error *error) {
    for (int64_t i = 0; i < count; i++)
        if (failures[i])
            return count == 1 ? fail(error, "%s", failures[i])
                              : fail(error, "%s (example %" PRId64 " of %" PRId64 ")", failures[i], i + 1, count);
    return true;
}

static const char **reserve_failures(Program *program, int64_t count) {
    if (count > program->capacity) {
        free(program->failures);
        program->failures = malloc((size_t)count * sizeof(char *));
        program->capacity = program->failures ? count : 0;
    }
    return program->failures;
}

bool program_run(Program *program, int64_t count, const void *const inputs[], void *const outputs[],
                 const char **failures, Error *error) {
    if (count == 0)
        return true;
    if (program->running)
        return fail(error, "a black box cannot call the compiled function that it is part of");
    const char **reasons = failures ? failures : reserve_failures(program, count);
    if (!reasons)
        return fail(error, "not enough memory");
    memset(reasons, 0, (size_t)count * sizeof(char *));
    multiplications += program->multiplications[0] + (double)count * program->multiplications[1];
    program->running = true;
    bool ok = program->backend->run(program->plan, count, inputs, outputs, reasons, error);
    program->running = false;
    kernel_take_abort_reason(error);
    return ok && (failures || program_check_failures(reasons, count, error));
}
