/* Fuses elementwise nodes into expressions. In reverse topological order, a node joins the expression that contains all
 * its consumers, so nothing is computed twice. Views cost nothing, and are inlined into every consumer. */
#include "compiler/schedule.h"

#include "kernels/fusion.h"
#include "ops/emit.h"

#include <string.h>

_Static_assert((int)MAX_LEAVES <= (int)MAX_INPUTS, "a fused node has an input for each leaf");

const Op fused_op = {.name = "fused"};

bool fused_reads_in_order(const Node *node, const Node *source) {
    const Fusion *fusion = node->payload;
    for (int i = 0; i < node->inputs; i++)
        if (node->in[i] == source && !(view_is_dense(&fusion->leaf[i]) && node_count(source) == node_count(node)))
            return false;
    return true;
}

typedef struct {
    int count;
    Node *nodes[MAX_INSTRUCTIONS]; /* in reverse topological order, starting with the result */
    Fusion fusion;
    Node *source[MAX_LEAVES];
} Group;

static bool is_pointwise(const Node *node) {
    return op_pointwise_index(node->op) != POINTWISE_COUNT;
}

static int find_in_group(const Group *group, const Node *node) {
    for (int i = 0; i < group->count; i++)
        if (group->nodes[i] == node)
            return i;
    return -1;
}

/* Returns the index of the leaf through which the group reads an external input, or -1 if MAX_LEAVES is exceeded. */
static int find_or_add_leaf(Group *group, const Node *node_in_group, const Node *input) {
    Node *source = node_skip_reshapes(input);
    View view = view_broadcast(&input->shape, &node_in_group->shape);
    if (source->op == &op_view && node_count(source) == node_count(node_in_group)) {
        view = node_view(source);
        source = node_skip_reshapes(source->in[0]);
    }
    view = view_batched(&view, 1, 0);
    Fusion *fusion = &group->fusion;
    for (int i = 0; i < fusion->leaves; i++)
        if (group->source[i] == source && view_equal(&fusion->leaf[i], &view))
            return i;
    if (fusion->leaves == MAX_LEAVES)
        return -1;
    group->source[fusion->leaves] = source;
    fusion->leaf[fusion->leaves] = view;
    return fusion->leaves++;
}

/* Generates the group's expression in two passes, because instruction indices follow those of all leaves. */
static bool generate_code(Group *group) {
    Fusion *fusion = &group->fusion;
    *fusion = (Fusion){.instructions = group->count};
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < group->count; i++) {
            const Node *node_in_group = group->nodes[group->count - 1 - i];
            fusion->code[i].op = op_pointwise_index(node_in_group->op);
            for (int j = 0; j < node_in_group->inputs; j++) {
                int index = find_in_group(group, node_skip_reshapes(node_in_group->in[j]));
                int value = index < 0 ? find_or_add_leaf(group, node_in_group, node_in_group->in[j])
                                      : fusion->leaves + group->count - 1 - index;
                if (value < 0)
                    return false;
                fusion->code[i].operand[j] = value;
            }
        }
    return true;
}

static int count_reads(const Group *group, const Node *node) {
    int count = 0;
    for (int i = 0; i < group->count; i++)
        for (int j = 0; j < group->nodes[i]->inputs; j++)
            count += node_skip_reshapes(group->nodes[i]->in[j]) == node;
    return count;
}

/* A shared value must not be recomputed per example. It may be fused into a summed value, which also runs once. */
static bool has_same_frequency(const Node *node, const Node *result) {
    return (node->scope == SCOPE_EACH) == (result->scope == SCOPE_EACH);
}

/* Adds one node that only the group reads. Returns false if none fits. */
static bool grow_group(Group *group, const int *uses) {
    const Node *result = group->nodes[0];
    for (int i = 0; i < group->count && group->count < MAX_INSTRUCTIONS; i++)
        for (int j = 0; j < group->nodes[i]->inputs; j++) {
            Node *node = node_skip_reshapes(group->nodes[i]->in[j]);
            if (!is_pointwise(node) || !has_same_frequency(node, result) || node_count(node) != node_count(result) ||
                find_in_group(group, node) >= 0 || count_reads(group, node) != uses[node->id])
                continue;
            group->nodes[group->count++] = node;
            if (generate_code(group))
                return true;
            group->count--;
        }
    return false;
}

static void fuse_into(Graph *graph, Node *node, int *uses) {
    Group group = {.count = 1, .nodes = {node}};
    while (grow_group(&group, uses)) {
    }
    generate_code(&group);
    Fusion *fusion = graph_allocate(graph, sizeof *fusion);
    if (!fusion)
        return;
    *fusion = group.fusion;
    for (int i = 1; i < group.count; i++)
        uses[group.nodes[i]->id] = 0;
    node->op = &fused_op;
    node->payload = fusion;
    node->inputs = fusion->leaves;
    memcpy(node->in, group.source, sizeof group.source);
}

bool fuse_pointwise(Schedule *schedule) {
    Graph *graph = schedule->graph;
    int *uses = count_uses(schedule);
    for (int id = graph_size(graph) - 1; id >= 0 && !graph_error(graph); id--)
        if (uses[id] && is_pointwise(graph_node(graph, id)))
            fuse_into(graph, graph_node(graph, id), uses);
    return !graph_error(graph);
}
