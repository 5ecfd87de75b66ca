/* Assigns the live nodes to stages and orders them. Within a stage they keep their trace order, so a script controls
 * peak memory, except that a batch sum is scheduled as soon as its inputs are available. */
#include "compiler/schedule.h"

#include "ops/emit.h"

int *count_uses(const Schedule *schedule) {
    Graph *graph = schedule->graph;
    int *uses = graph_allocate(graph, (size_t)graph_size(graph) * sizeof *uses);
    const Node **pending = malloc((size_t)graph_size(graph) * sizeof(Node *) + 1);
    int count = 0;
    if (!pending)
        graph_fail(graph, "not enough memory");
    for (int i = 0; uses && pending && i < schedule->outputs + schedule->assignments; i++) {
        const Node *result = node_skip_reshapes(
            i < schedule->outputs ? schedule->output[i] : schedule->assignment[i - schedule->outputs].value);
        if (uses[result->id]++ == 0)
            pending[count++] = result;
    }
    while (count > 0) {
        const Node *node = pending[--count];
        for (int i = 0; i < node->inputs; i++)
            if (uses[node_skip_reshapes(node->in[i])->id]++ == 0)
                pending[count++] = node_skip_reshapes(node->in[i]);
    }
    free(pending);
    return uses;
}

/* A dense layer's weight gradient is far larger than its factors, so it is computed once, for the whole batch. */
static bool sums_whole_batch(const Node *node) {
    return node->op == &op_summed_weights &&
           node_count(node) > 4 * (node_count(node->in[0]) + node_count(node->in[1])) &&
           node->shape.dim[0] * node->shape.dim[1] == 1;
}

typedef struct {
    Node *node;
    Stage stage;
    int sort_key; /* a node id */
} Entry;

static Stage choose_stage(const Node *node, const Entry *entries) {
    if (node->op->sums)
        return sums_whole_batch(node) ? STAGE_AFTER : STAGE_EXAMPLES;
    if (node->scope != SCOPE_SHARED)
        return node->scope == SCOPE_EACH ? STAGE_EXAMPLES : STAGE_AFTER;
    bool varies = node->op == &leaf_input || node->op == &leaf_variable;
    for (int i = 0; i < node->inputs; i++)
        varies |= entries[node_skip_reshapes(node->in[i])->id].stage != STAGE_CONSTANT;
    return varies ? STAGE_BEFORE : STAGE_CONSTANT;
}

static void classify_node(Entry *entries, Node *node) {
    if (entries[node->id].node)
        return;
    /* Packed weights have higher ids than their consumers, so they are scheduled just before the first consumer. */
    int last_input = -1;
    bool early = node->op->sums;
    for (int i = 0; i < node->inputs; i++) {
        Node *input = node_skip_reshapes(node->in[i]);
        if (!entries[input->id].node) {
            classify_node(entries, input);
            entries[input->id].sort_key = node->id - 1;
        }
        last_input = (int)max64(last_input, entries[input->id].sort_key);
    }
    Stage stage = choose_stage(node, entries);
    entries[node->id] = (Entry){node, stage, early && stage == STAGE_EXAMPLES ? last_input : node->id};
}

static int compare_entries(const void *first, const void *second) {
    const Entry *a = first, *b = second;
    if (a->stage != b->stage)
        return (int)a->stage - (int)b->stage;
    return a->sort_key != b->sort_key ? a->sort_key - b->sort_key : a->node->id - b->node->id;
}

void find_last_uses(Schedule *schedule) {
    int steps = schedule->first[STAGE_COUNT];
    for (int step = 0; step < steps; step++)
        for (int i = 0; i < schedule->step[step]->inputs; i++)
            schedule->last_use[node_skip_reshapes(schedule->step[step]->in[i])->id] = step;
    for (int i = 0; i < schedule->outputs; i++)
        schedule->last_use[node_skip_reshapes(schedule->output[i])->id] = steps;
    for (int i = 0; i < schedule->assignments; i++)
        schedule->last_use[node_skip_reshapes(schedule->assignment[i].value)->id] = steps;
}

bool order_steps(Schedule *schedule) {
    Graph *graph = schedule->graph;
    int size = graph_size(graph), steps = 0;
    const int *uses = count_uses(schedule);
    Entry *entries = graph_allocate(graph, (size_t)size * sizeof *entries);
    schedule->step = graph_allocate(graph, (size_t)size * sizeof(Node *));
    schedule->last_use = graph_allocate(graph, (size_t)size * sizeof(int));
    if (graph_error(graph))
        return false;
    for (int id = 0; id < size; id++)
        if (uses[id])
            classify_node(entries, graph_node(graph, id));
    for (int id = 0; id < size; id++)
        if (uses[id] && entries[id].node->inputs)
            entries[steps++] = entries[id];
    qsort(entries, (size_t)steps, sizeof *entries, compare_entries);
    for (int step = 0; step < steps; step++) {
        schedule->step[step] = entries[step].node;
        for (int later = (int)entries[step].stage + 1; later <= STAGE_COUNT; later++)
            schedule->first[later] = step + 1;
    }
    find_last_uses(schedule);
    return true;
}

Node *find_in_place_variable(const Schedule *schedule, int step) {
    const Node *node = schedule->step[step];
    if (step < schedule->first[STAGE_AFTER] || node->op != &fused_op)
        return NULL;
    for (int i = 0; i < schedule->assignments; i++) {
        Node *variable = schedule->assignment[i].variable;
        if (node_skip_reshapes(schedule->assignment[i].value) == node && schedule->last_use[variable->id] <= step &&
            fused_reads_in_order(node, variable))
            return variable;
    }
    return NULL;
}
