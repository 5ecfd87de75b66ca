/* Compilation and execution of loops. A schedule step has one result and at most MAX_INPUTS inputs, so the loop's live
 * results are concatenated in one vector, as are its smallest operands. The body runs several examples at once. */
#include "compiler/loop.h"
#include "backends/cpu/bytecode.h"
#include "backends/cpu/plan.h"
#include "core/threads.h"
#include "ops/emit.h"

#include <string.h>

/* The last two inputs hold the concatenated operands, one per dtype. */
enum { DIRECT_INPUTS = MAX_INPUTS - 2 };

typedef struct {
    int input;
    int64_t offset; /* in elements */
} Source;

typedef struct {
    int64_t steps;
    bool backward;
    int states, sequences, operands;
    Program *body;            /* maps the operands and the index to the live values */
    Source *source;           /* by operand */
    int64_t *offset;          /* by output of the body: the offset of its result */
    int *forwarded_state;     /* by output of the body: the state that it returns unchanged, or -1 */
    const Bytecode *bytecode; /* the body as scalar bytecode, or NULL */
} CompiledLoop;

/* The state of one chunk of a call's examples. */
typedef struct {
    const CompiledLoop *loop;
    const Call *call;
    int64_t first, count;
    void **inputs, **outputs;
    void **targets; /* where the body writes each output: its own array, the input that it forwards, or a result */
} Pass;

static void *get_example_address(void *array, const Port *port, int64_t example) {
    return (char *)array + (port->each ? (size_t)example * port_bytes(port) : 0);
}

/* Copies an operand, or one row of a sequence, to the body's input. For a single example it is read in place. */
static void load_operand(const Pass *pass, int operand, int64_t row) {
    const Port *port = program_input(pass->loop->body, operand);
    const Source *source = &pass->loop->source[operand];
    size_t bytes = port_bytes(port), offset = (size_t)source->offset * dtype_size(port->dtype) + (size_t)row * bytes;
    if (pass->call->count == 1 && operand >= pass->loop->states) {
        pass->inputs[operand] = (char *)pass->call->in[source->input] + offset;
        return;
    }
    for (int64_t i = 0; i < (port->each ? pass->count : 1); i++)
        memcpy(get_example_address(pass->inputs[operand], port, i),
               (const char *)call_input(pass->call, source->input, pass->first + i) + offset, bytes);
}

static void *get_result_address(const Pass *pass, int output, int64_t row, int64_t example) {
    int64_t offset = pass->loop->offset[output] + row * shape_count(&program_output(pass->loop->body, output)->shape);
    return (char *)call_output(pass->call, pass->first + example) +
           (size_t)offset * dtype_size(pass->call->node->dtype);
}

static void store_output(const Pass *pass, int output, int64_t row) {
    const Port *port = program_output(pass->loop->body, output);
    for (int64_t i = 0; i < pass->count; i++) {
        void *from = get_example_address(pass->targets[output], port, i),
             *to = get_result_address(pass, output, row, i);
        if (from != to)
            elements_convert(shape_count(&port->shape), from, port->dtype, to, pass->call->node->dtype);
    }
}

static void swap_arrays(void **first, void **second) {
    void *array = *first;
    *first = *second;
    *second = array;
}

static void carry_state(const Pass *pass, int state) {
    const Port *from = program_output(pass->loop->body, state), *to = program_input(pass->loop->body, state);
    size_t bytes = port_bytes(to);
    if (from->each) {
        swap_arrays(&pass->inputs[state], &pass->outputs[state]);
        return;
    }
    for (int64_t i = 0; i < pass->count; i++)
        memcpy(get_example_address(pass->inputs[state], to, i), pass->outputs[state], bytes);
}

/* A forwarded state, such as the previous field of a leapfrog step, moves by a pointer swap and is never copied. */
static void carry_states(const Pass *pass) {
    const CompiledLoop *loop = pass->loop;
    for (int i = 0; i < loop->states; i++)
        if (loop->forwarded_state[i] >= 0)
            swap_arrays(&pass->inputs[loop->forwarded_state[i]], &pass->outputs[i]);
    for (int i = 0; i < loop->states; i++)
        carry_state(pass, i);
}

static void update_targets(const Pass *pass, int64_t row) {
    const CompiledLoop *loop = pass->loop;
    for (int i = 0; i < program_outputs(loop->body); i++) {
        const Port *port = program_output(loop->body, i);
        if (loop->forwarded_state[i] >= 0)
            pass->targets[i] = pass->inputs[loop->forwarded_state[i]];
        else if (i >= loop->states && pass->count == 1 && port->each && port->dtype == pass->call->node->dtype)
            pass->targets[i] = get_result_address(pass, i, row, 0);
        else
            pass->targets[i] = pass->outputs[i];
    }
}

static int64_t get_step_row(const CompiledLoop *loop, int64_t step) {
    return loop->backward ? loop->steps - 1 - step : step;
}

/* Stores the outputs of the previous step, and loads the inputs of the next. */
static bool advance_step(void *context, int64_t done) {
    const Pass *pass = context;
    const CompiledLoop *loop = pass->loop;
    for (int i = 0; done > 0 && i < program_outputs(loop->body); i++)
        if (i >= loop->states || done == loop->steps)
            store_output(pass, i, i < loop->states ? 0 : get_step_row(loop, done - 1));
    if (done == loop->steps || interrupted)
        return false;
    if (done > 0)
        carry_states(pass);
    update_targets(pass, get_step_row(loop, done));
    for (int i = loop->states; i < loop->states + loop->sequences; i++)
        load_operand(pass, i, get_step_row(loop, done));
    for (int64_t i = 0; i < pass->count; i++)
        ((double *)pass->inputs[loop->operands])[i] = (double)(get_step_row(loop, done) + 1);
    return true;
}

/* Allocates one block with a pointer for each input, output and target of the body, followed by the arrays. */
static void **allocate_ports(const Program *body, int64_t count) {
    int inputs = program_inputs(body), ports = inputs + program_outputs(body);
    void **arrays = NULL;
    for (int pass_index = 0; pass_index < 2; pass_index++) {
        int64_t used = round_up((ports + program_outputs(body)) * (int64_t)sizeof(void *), ALIGNMENT);
        for (int i = 0; i < ports; i++) {
            const Port *port = i < inputs ? program_input(body, i) : program_output(body, i - inputs);
            if (arrays)
                arrays[i] = (char *)arrays + used;
            used += round_up((port->each ? count : 1) * (int64_t)port_bytes(port), ALIGNMENT);
        }
        arrays = pass_index == 0 ? allocate((size_t)used) : arrays;
    }
    return arrays;
}

/* Binds a bytecode register to one column of an array with one row per step. */
typedef struct {
    double *at, *first; /* the register, and its element in the first row */
    int64_t pitch;
} RegisterBinding;

static RegisterBinding *add_bindings(RegisterBinding *binding, double *registers, const int *register_indices,
                                     const Port *port, double *first, bool by_row) {
    for (int64_t i = 0, size = shape_count(&port->shape); i < size; i++)
        *binding++ = (RegisterBinding){&registers[register_indices[i]], first + i, by_row ? size : 0};
    return binding;
}

static void load_registers(const RegisterBinding *binding, const RegisterBinding *end, int64_t row) {
    for (; binding < end; binding++)
        *binding->at = binding->first[row * binding->pitch];
}

static void store_registers(const RegisterBinding *binding, const RegisterBinding *end, int64_t row) {
    for (; binding < end; binding++)
        binding->first[row * binding->pitch] = *binding->at;
}

static int64_t count_port_elements(const Program *body) {
    int64_t count = 0;
    for (int i = 0; i < program_inputs(body); i++)
        count += shape_count(&program_input(body, i)->shape);
    for (int i = 0; i < program_outputs(body); i++)
        count += shape_count(&program_output(body, i)->shape);
    return count;
}

/* The bindings of the operands precede those of the results, with the states first in both. A state is carried between
 * steps through its storage in the result. */
static bool run_bytecode(void *context, int64_t example) {
    const Call *call = context;
    const CompiledLoop *loop = call->node->payload;
    const Bytecode *bytecode = loop->bytecode;
    size_t bytes = (size_t)bytecode->register_count * sizeof(double);
    double *registers =
        thread_scratch(SCRATCH_TASK, bytes + (size_t)count_port_elements(loop->body) * sizeof(RegisterBinding));
    if (!registers)
        return false;
    memcpy(registers, bytecode->initial, bytes);
    RegisterBinding *operands = (RegisterBinding *)(registers + bytecode->register_count), *end = operands,
                    *sequences = end, *captures = end;
    for (int i = 0; i < loop->operands; i++) {
        double *first = (double *)call_input(call, loop->source[i].input, example) + loop->source[i].offset;
        end = add_bindings(end, registers, bytecode->input[i], program_input(loop->body, i), first, i >= loop->states);
        sequences = i < loop->states ? end : sequences;
        captures = i < loop->states + loop->sequences ? end : captures;
    }
    RegisterBinding *results = end;
    for (int i = 0; i < program_outputs(loop->body); i++)
        end = add_bindings(end, registers, bytecode->output[i], program_output(loop->body, i),
                           (double *)call_output(call, example) + loop->offset[i], i >= loop->states);
    load_registers(operands, results, 0);
    bytecode_run(bytecode, 0, bytecode->invariant_count, registers);
    for (int64_t step = 0; step < loop->steps && !interrupted; step++) {
        int64_t row = get_step_row(loop, step);
        load_registers(sequences, captures, row);
        registers[bytecode->input[loop->operands][0]] = (double)(row + 1);
        bytecode_run(bytecode, bytecode->invariant_count, bytecode->instruction_count, registers);
        store_registers(results, end, row);
        for (int64_t i = 0; i < sequences - operands; i++)
            *operands[i].at = *results[i].first;
    }
    return true;
}

/* Allocates once for all steps, since the enclosing program is using the thread's scratch memory. */
static bool run_kernels(const Call *call) {
    const CompiledLoop *loop = call->node->payload;
    Pass pass = {loop, call, .inputs = allocate_ports(loop->body, min64(call->count, MAX_CHUNK_SIZE))};
    if (!pass.inputs)
        return false;
    pass.outputs = pass.inputs + program_inputs(loop->body);
    pass.targets = pass.outputs + program_outputs(loop->body);
    bool ok = true;
    for (; ok && pass.first < call->count; pass.first += pass.count) {
        pass.count = min64(call->count - pass.first, MAX_CHUNK_SIZE);
        for (int i = 0; i < loop->operands; i++)
            load_operand(&pass, i, 0);
        update_targets(&pass, 0);
        ok = cpu_repeat(program_plan(loop->body), pass.count, (const void *const *)pass.inputs, pass.targets,
                        call->failure + pass.first, advance_step, &pass);
    }
    free(pass.inputs);
    return ok;
}

static bool loop_kernel(const Call *call) {
    const CompiledLoop *loop = call->node->payload;
    bool ok = bytecode_is_faster(loop->bytecode, call->count) ? parallel_for(call->count, run_bytecode, (void *)call)
                                                              : run_kernels(call);
    if (!interrupted)
        return ok;
    kernel_abort("interrupted");
    return false;
}

static const Op compiled_ops[] = {
    {.name = "loop", .kernel = loop_kernel, .batched = true},
    {.name = "loop", .kernel = loop_kernel, .batched = true, .main_thread = true},
};

static bool is_among_largest(const Loop *loop, int operand) {
    int larger = 0;
    for (int i = 0; i < loop->operands && larger < DIRECT_INPUTS; i++)
        larger += node_count(loop->operand[i]) + (i < operand) > node_count(loop->operand[operand]);
    return larger < DIRECT_INPUTS;
}

/* A contiguous slice is read in place, which avoids copying the stored states. */
static Source add_direct_source(Node *node, Node *operand) {
    const Node *root = node_skip_reshapes(operand);
    View view = node_view(root);
    bool part = root->op == &op_view && view_is_dense(&view);
    node->in[node->inputs] = part ? root->in[0] : operand;
    return (Source){node->inputs++, part ? view.offset : 0};
}

static Source add_concatenated_source(Graph *graph, Node *node, Node *operand, int concatenated[]) {
    Node *flat = emit_reshape(graph, operand, &SHAPE(node_count(operand)));
    int *input = &concatenated[operand->dtype];
    if (*input < 0) {
        node->in[ *input = node->inputs++] = flat;
        return (Source){*input, 0};
    }
    Source source = {*input, node_count(node->in[*input])};
    node->in[*input] = APPLY(graph, &op_concat, ATTRIBUTES(0), node->in[*input], flat);
    return source;
}

static bool connect_operands(Graph *graph, Node *node, const Loop *loop, Node *const copies[], Source source[]) {
    int concatenated[] = {[FLOAT64] = -1, [FLOAT32] = -1};
    for (int i = 0; i < loop->operands && !graph_error(graph); i++) {
        Node *operand = copies[loop->operand[i]->id];
        source[i] = is_among_largest(loop, i) ? add_direct_source(node, operand)
                                              : add_concatenated_source(graph, node, operand, concatenated);
        node->scope = operand->scope == SCOPE_SHARED ? node->scope : operand->scope;
    }
    return !graph_error(graph);
}

static void free_body(void *body) {
    program_free(body);
}

/* An array can move to only one of the next states, so any other that returns the same state copies it. */
static bool find_forwarded_states(Graph *graph, CompiledLoop *loop) {
    const Plan *plan = program_plan(loop->body);
    int *forwarded_state = graph_allocate(graph, (size_t)plan->schedule->outputs * sizeof *forwarded_state);
    for (int i = 0; forwarded_state && i < plan->schedule->outputs; i++) {
        const BufferLocation *location = get_location(plan, plan->schedule->output[i]);
        bool is_state = location->region == REGION_INPUT && location->offset < (size_t)loop->states;
        forwarded_state[i] = is_state ? (int)location->offset : -1;
        for (int j = 0; i < loop->states && j < i; j++)
            if (forwarded_state[j] == forwarded_state[i])
                forwarded_state[i] = -1;
    }
    loop->forwarded_state = forwarded_state;
    return forwarded_state;
}

static bool compile_body(Graph *graph, const Graph *source, const Loop *loop, ProgramSpec *spec, const Node *node) {
    CompiledLoop *compiled = (CompiledLoop *)node->payload;
    CutPoint *cuts = graph_allocate(graph, (size_t)(loop->operands + 1) * sizeof *cuts);
    if (!cuts)
        return false;
    for (int i = 0; i < loop->operands; i++)
        cuts[i] = (CutPoint){loop->placeholder[i], .each = i < loop->states + loop->sequences ||
                                                           node->in[compiled->source[i].input]->scope == SCOPE_EACH};
    cuts[loop->operands] = (CutPoint){loop->index, .each = true};
    spec->cuts = loop->operands + 1;
    spec->cut = cuts;
    Error error;
    compiled->body = program_compile(source, spec, &error);
    if (!compiled->body)
        return graph_fail(graph, error.text);
    compiled->bytecode = bytecode_compile(((const Plan *)program_plan(compiled->body))->schedule);
    return graph_add_finalizer(graph, compiled->body, free_body) && find_forwarded_states(graph, compiled);
}

static bool is_live_result(const Loop *loop, const bool live[], int result) {
    return result < loop->states || live[loop->result[result]->id];
}

/* Lists the outputs of the body, and assigns their results offsets in the node's vector. */
static bool lay_out_results(Graph *graph, const Loop *loop, const bool live[], Node *node, ProgramSpec *spec) {
    Node **outputs = graph_allocate(graph, (size_t)loop->results * sizeof(Node *));
    int64_t *offset = ((const CompiledLoop *)node->payload)->offset, length = 0;
    for (int i = 0; outputs && i < loop->results && length <= MAX_ELEMENTS; i++)
        if (is_live_result(loop, live, i)) {
            offset[spec->outputs] = length;
            outputs[spec->outputs++] = loop->value[i];
            length += node_count(loop->result[i]);
            node->dtype = loop->value[i]->dtype == FLOAT64 ? FLOAT64 : node->dtype;
        }
    if (length > MAX_ELEMENTS)
        graph_fail(graph,
                   "loop: it would store more than 2^31 elements; observe fewer values, or raise the option `every`");
    spec->output = outputs;
    node->shape = SHAPE(length);
    return !graph_error(graph);
}

void loop_compile(Graph *graph, const Graph *source, const Loop *loop, const bool live[], Node *copies[]) {
    CompiledLoop *compiled = graph_allocate(graph, sizeof *compiled);
    Source *sources = graph_allocate(graph, (size_t)loop->operands * sizeof *sources);
    int64_t *offset = graph_allocate(graph, (size_t)loop->results * sizeof *offset);
    if (graph_error(graph))
        return;
    *compiled = (CompiledLoop){loop->steps,    loop->backward,    loop->states,    loop->sequences,
                               loop->operands, .source = sources, .offset = offset};
    Node node = {.dtype = FLOAT32, .payload = compiled};
    ProgramSpec spec = {0};
    if (!connect_operands(graph, &node, loop, copies, sources) || !lay_out_results(graph, loop, live, &node, &spec) ||
        !compile_body(graph, source, loop, &spec, &node))
        return;
    node.op = &compiled_ops[((const Plan *)program_plan(compiled->body))->main_thread];
    Node *loop_node = graph_append(graph, &node);
    for (int i = 0; i < loop->results; i++)
        if (is_live_result(loop, live, i)) {
            const Node *result = loop->result[i];
            View part = view_contiguous(&result->shape);
            part.offset = *offset++;
            copies[result->id] = emit_cast(graph, emit_view(graph, loop_node, &part), result->dtype);
        }
}
