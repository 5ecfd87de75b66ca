/* Every element of every value has a register. Views and concatenations only permute register indices, so they emit no
 * instructions. */
#include "backends/cpu/bytecode.h"

#include "kernels/fusion.h"
#include "ops/emit.h"

#include <string.h>

/* One kernel call costs about as much as INSTRUCTIONS_PER_KERNEL_CALL instructions. */
enum { INSTRUCTIONS_PER_KERNEL_CALL = 12, MAX_VALUE_ELEMENTS = 64, MAX_REGISTERS = 4096, ZERO_REGISTER = 0 };

typedef struct {
    Graph *graph;
    Bytecode bytecode;
    int **node_registers; /* by node id: the register of each element */
    bool failed;
    double initial[MAX_REGISTERS];
    ScalarInstruction code[MAX_REGISTERS];
} Builder;

static int allocate_register(Builder *builder, double value) {
    builder->failed |= builder->bytecode.register_count == MAX_REGISTERS;
    if (builder->failed)
        return ZERO_REGISTER;
    builder->initial[builder->bytecode.register_count] = value;
    return builder->bytecode.register_count++;
}

static int emit_instruction(Builder *builder, Pointwise op, int a, int b, int c) {
    int result = allocate_register(builder, 0);
    if (!builder->failed)
        builder->code[builder->bytecode.instruction_count++] = (ScalarInstruction){op, {a, b, c}, result};
    return result;
}

static int *allocate_value(Builder *builder, const Node *node) {
    bool fits = node->dtype == FLOAT64 && node_count(node) <= MAX_VALUE_ELEMENTS;
    builder->node_registers[node->id] =
        fits ? graph_allocate(builder->graph, (size_t)node_count(node) * sizeof(int)) : NULL;
    builder->failed |= !builder->node_registers[node->id];
    return builder->node_registers[node->id];
}

/* A leaf's registers are allocated on its first use. */
static int *get_registers(Builder *builder, const Node *node) {
    node = node_skip_reshapes(node);
    if (builder->node_registers[node->id])
        return builder->node_registers[node->id];
    builder->failed |= node->op != &leaf_input && node->op != &leaf_constant;
    int *node_registers = allocate_value(builder, node);
    for (int64_t i = 0; node_registers && i < node_count(node); i++)
        node_registers[i] = allocate_register(builder, node->tensor ? tensor_get(node->tensor, i) : 0);
    return node_registers;
}

static int compile_element(Builder *builder, const Node *node, int *const in[], int64_t element) {
    const Fusion *fusion = node->payload;
    int value[MAX_LEAVES + MAX_INSTRUCTIONS] = {0}, last = ZERO_REGISTER;
    for (int i = 0; i < node->inputs; i++)
        value[i] = in[i][view_index(&fusion->leaf[i], element)];
    for (int i = 0; i < fusion->instructions; i++) {
        const int *operand = fusion->code[i].operand;
        last = emit_instruction(builder, fusion->code[i].op, value[operand[0]], value[operand[1]], value[operand[2]]);
        value[fusion->leaves + i] = last;
    }
    return last;
}

static void compile_sum(Builder *builder, const Node *node, const int *in, int *out) {
    View destination = node_destination(node);
    for (int64_t i = 0; i < node_count(node->in[0]); i++) {
        int *total = &out[view_index(&destination, i)];
        *total =
            *total == ZERO_REGISTER ? in[i] : emit_instruction(builder, POINTWISE_add, *total, in[i], ZERO_REGISTER);
    }
}

/* The concat kernel only copies bytes, so it can concatenate register indices as if they were float32. */
static void compile_concat(const Node *node, int *const in[], int *out) {
    _Static_assert(sizeof(int) == sizeof(float), "register indices are copied as float32");
    Node concat = *node, parts[] = {*node->in[0], *node->in[1]};
    concat.dtype = parts[0].dtype = parts[1].dtype = FLOAT32;
    concat.in[0] = &parts[0], concat.in[1] = &parts[1];
    op_concat.kernel(&(Call){&concat, 1, {in[0], in[1]}, .out = out});
}

static void compile_step(Builder *builder, const Node *node) {
    int *in[MAX_INPUTS] = {0}, *out = allocate_value(builder, node);
    for (int i = 0; i < node->inputs; i++) {
        in[i] = get_registers(builder, node->in[i]);
        if (!in[i])
            return;
    }
    if (builder->failed || !in[0])
        return;
    if (node->op == &fused_op) {
        for (int64_t i = 0; i < node_count(node); i++)
            out[i] = compile_element(builder, node, in, i);
    } else if (node->op == &op_view) {
        View view = node_view(node);
        for (int64_t i = 0; i < node_count(node); i++)
            out[i] = in[0][view_index(&view, i)];
    } else if (node->op == &op_sum || node->op == &op_scatter_view) {
        compile_sum(builder, node, in[0], out);
    } else if (node->op == &op_concat) {
        compile_concat(node, in, out);
    } else {
        builder->failed = true;
    }
}

static int **get_port_registers(Builder *builder, int count, Node *const nodes[]) {
    int **all = graph_allocate(builder->graph, (size_t)count * sizeof(int *));
    builder->failed |= !all;
    for (int i = 0; all && i < count; i++)
        all[i] = get_registers(builder, nodes[i]);
    return all;
}

static const Bytecode *compile_schedule(Builder *builder, const Schedule *schedule) {
    Bytecode *bytecode = &builder->bytecode;
    allocate_register(builder, 0);
    for (int step = 0; step < schedule->first[STAGE_COUNT] && !builder->failed; step++) {
        const Node *node = schedule->step[step];
        compile_step(builder, node);
        if (step < schedule->first[STAGE_EXAMPLES])
            bytecode->invariant_count = bytecode->instruction_count;
        else
            bytecode->kernel_call_count +=
                node->op == &fused_op ? ((const Fusion *)node->payload)->instructions + 1 : 2;
    }
    bytecode->input = get_port_registers(builder, schedule->inputs, schedule->input);
    bytecode->output = get_port_registers(builder, schedule->outputs, schedule->output);
    size_t values = (size_t)bytecode->register_count * sizeof(double),
           code = (size_t)bytecode->instruction_count * sizeof(ScalarInstruction);
    Bytecode *result = builder->failed ? NULL : graph_allocate(builder->graph, sizeof *result + values + code);
    if (!result)
        return NULL;
    *result = *bytecode;
    result->initial = memcpy(result + 1, builder->initial, values);
    result->code = memcpy(result->initial + bytecode->register_count, builder->code, code);
    return result;
}

const Bytecode *bytecode_compile(const Schedule *schedule) {
    Builder *builder = calloc(1, sizeof *builder);
    int **node_registers = graph_allocate(schedule->graph, (size_t)graph_size(schedule->graph) * sizeof(int *));
    const Bytecode *bytecode = NULL;
    if (builder && node_registers) {
        builder->graph = schedule->graph;
        builder->node_registers = node_registers;
        bytecode = compile_schedule(builder, schedule);
    }
    free(builder);
    return bytecode;
}

bool bytecode_is_faster(const Bytecode *bytecode, int64_t count) {
    return bytecode && count * (bytecode->instruction_count - bytecode->invariant_count) <=
                           (int64_t)INSTRUCTIONS_PER_KERNEL_CALL * bytecode->kernel_call_count;
}

void bytecode_run(const Bytecode *bytecode, int first, int end, double *registers) {
    for (const ScalarInstruction *next = bytecode->code + first, *stop = bytecode->code + end; next < stop; next++) {
        double *a = &registers[next->operand[0]], *b = &registers[next->operand[1]], *result = &registers[next->result];
        if (next->op == POINTWISE_mul)
            *result = *a * *b;
        else if (next->op == POINTWISE_add)
            *result = *a + *b;
        else if (next->op == POINTWISE_sub)
            *result = *a - *b;
        else if (next->op == POINTWISE_neg)
            *result = -*a;
        else if (next->op == POINTWISE_div)
            *result = *a / *b;
        else
            get_loops(FLOAT64)->pointwise[next->op](1, a, b, &registers[next->operand[2]], result);
    }
}
