/* The first pass: copies the live nodes to a private graph, omitting those that only control differentiation. */
#include "compiler/schedule.h"

#include "compiler/loop.h"
#include "ops/callback.h"
#include "ops/emit.h"
#include "ops/product.h"

/* Products of shared values stay in float32: they are cheap, and their rounding errors would bias every example. */
static bool allows_bfloat16(const Node *node) {
    return op_is_product(node->op) && node->dtype == FLOAT32 && (node->scope == SCOPE_EACH || node->op->sums);
}

static Node *copy_node(Graph *graph, const Node *node, Node *const copies[], bool bfloat16) {
    if (node->op == &leaf_input)
        return graph_input(graph, &node->shape, node->dtype, node->scope);
    if (node->op == &placeholder_op)
        return graph_fail(graph, "loop: a value from inside a step is used outside it; return it from `observe`");
    if (node->inputs == 0)
        return graph_append(graph, node);
    Node *inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < node->inputs; i++)
        inputs[i] = copies[node->in[i]->id];
    if (node->op == &op_alias || node->op == &op_stop_gradient)
        return inputs[0];
    if (node->op == &op_callback)
        return emit_callback(graph, node->payload, inputs[0], inputs[1]);
    Attributes attributes = node->attributes;
    if (bfloat16 && allows_bfloat16(node))
        attributes.at[CONV_ATTRIBUTES] = 1;
    return graph_apply(graph, node->op, inputs, &attributes);
}

static void mark_live(const Graph *source, const ProgramSpec *spec, Node *const copies[], bool *live) {
    for (int i = 0; i < spec->outputs; i++)
        live[spec->output[i]->id] = true;
    for (int i = 0; i < spec->assignments; i++)
        live[spec->assignment[i].variable->id] = live[spec->assignment[i].value->id] = true;
    for (int id = graph_size(source) - 1; id >= 0; id--) {
        int count;
        const Node *node = graph_node(source, id);
        Node *const *operands = node_operands(node, &count);
        live[id] |= node->op == &leaf_input && !spec->cuts;
        for (int i = 0; live[id] && !copies[id] && i < count; i++)
            live[operands[i]->id] = true;
    }
}

static Node *append_copy(Graph *graph, Node *value, Scope scope) {
    return graph_append(
        graph, &(Node){POINTWISE_OP(copy), 1, {value}, .shape = value->shape, .dtype = value->dtype, .scope = scope});
}

/* An output has a batch axis even if its value does not depend on the example. */
static Node *broadcast_output(Graph *graph, Node *value, bool batch) {
    return value && batch && value->scope == SCOPE_SHARED ? append_copy(graph, value, SCOPE_EACH) : value;
}

/* A variable that is assigned to another is copied first, since it may itself be overwritten earlier. */
static Node *copy_if_variable(Graph *graph, Node *value) {
    return value && node_skip_reshapes(value)->op == &leaf_variable ? append_copy(graph, value, SCOPE_SHARED) : value;
}

bool copy_live_nodes(Schedule *schedule, const Graph *source, const ProgramSpec *spec) {
    Graph *graph = schedule->graph;
    size_t size = (size_t)graph_size(source);
    bool *live = graph_allocate(graph, size * sizeof *live);
    Node **copies = graph_allocate(graph, size * sizeof(Node *));
    schedule->input = graph_allocate(graph, (size + (size_t)spec->cuts) * sizeof(Node *));
    schedule->output = graph_allocate(graph, (size_t)spec->outputs * sizeof(Node *));
    schedule->assignment = graph_allocate(graph, (size_t)spec->assignments * sizeof(Assignment));
    if (graph_error(graph))
        return false;
    for (int i = 0; i < spec->cuts; i++) {
        const Node *node = spec->cut[i].node;
        Scope scope = spec->cut[i].each ? SCOPE_EACH : spec->cut[i].summed ? SCOPE_SUMMED : SCOPE_SHARED;
        schedule->input[schedule->inputs++] = copies[node->id] = graph_input(graph, &node->shape, node->dtype, scope);
    }
    mark_live(source, spec, copies, live);
    for (int id = 0; id < graph_size(source) && !graph_error(graph); id++) {
        const Node *node = graph_node(source, id);
        if (!live[id] || copies[id])
            continue;
        if (node->op == &loop_op)
            loop_compile(graph, source, node->payload, live, copies);
        else
            copies[id] = copy_node(graph, node, copies, spec->bfloat16);
        if (node->op == &leaf_input)
            schedule->input[schedule->inputs++] = copies[id];
    }
    for (int i = 0; i < spec->outputs; i++)
        schedule->output[schedule->outputs++] = broadcast_output(graph, copies[spec->output[i]->id], spec->batch);
    for (int i = 0; i < spec->assignments; i++)
        schedule->assignment[schedule->assignments++] = (Assignment){
            copies[spec->assignment[i].variable->id], copy_if_variable(graph, copies[spec->assignment[i].value->id])};
    return !graph_error(graph);
}
