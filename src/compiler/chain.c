/* Groups adjacent fused expressions and sums into chains, each of which the CPU backend runs as one fused loop
 * (kernels/fused_loop.h). A step joins a chain if all values can still be divided into narrow units, such that each
 * unit of the step reads only the same unit of the chain's other values. */
#include "compiler/schedule.h"

#include "kernels/fused_loop.h"
#include "kernels/fusion.h"
#include "ops/emit.h"

#include <string.h>

/* A tile has several units, so that narrow values also fill vectors. */
enum { MIN_TILE_UNITS = 4 };

/* Longer sums are split into partial sums, which reduces rounding error and allows parallel execution. */
enum { LONG_SUM_TERMS = 1 << 16 };

/* A chain may skip steps that are much smaller than its own, since they evict little from the cache. */
enum { MAX_SKIPPED_STEPS = 32, MIN_SKIPPED_SIZE_RATIO = 16 };

/* A node's relation to the chain under construction. */
typedef enum { ROLE_OUTSIDE, ROLE_READABLE, ROLE_PENDING } Role;

static View get_tiled_destination(const Node *sum) {
    View view = node_destination(sum);
    return view_tiled(&view, node_count(sum));
}

bool split_long_sums(Schedule *schedule) {
    Graph *graph = schedule->graph;
    for (int id = 0, size = graph_size(graph); id < size && !graph_error(graph); id++) {
        Node *node = graph_node(graph, id);
        if (node->op != &op_sum || node_count(node->in[0]) <= LONG_SUM_TERMS || get_tiled_destination(node).dim[0] > 1)
            continue;
        int first = 0;
        while (node->in[0]->shape.dim[first] == 1)
            first++;
        node->in[0] = APPLY(graph, &op_sum, ATTRIBUTES(node->attributes.at[0] & ~(INT64_C(1) << first)), node->in[0]);
    }
    return !graph_error(graph);
}

/* Aligns the units with a division into `parts` equal parts. Returns false if the units would become too wide. */
static bool refine_units(Chain *chain, int64_t parts, const Node *node) {
    int64_t units = max64(1, gcd64(chain->units, parts));
    if (chain->max_elements / units * (int64_t)dtype_size(node->dtype) * MIN_TILE_UNITS > MAX_TILE_BYTES)
        return false;
    chain->units = units;
    return true;
}

static bool refine_units_for_view(Chain *chain, const View *tiled, const Node *node) {
    return tiled->rank <= BOX_RANK && refine_units(chain, tiled->dim[0], node);
}

static bool try_append_fused(Chain *chain, const Node *node, const Role *roles) {
    const Fusion *fusion = node->payload;
    for (int i = 0; i < node->inputs; i++) {
        View tiled = view_tiled(&fusion->leaf[i], node_count(node->in[i]));
        if (roles[node->in[i]->id] == ROLE_READABLE && !refine_units_for_view(chain, &tiled, node))
            return false;
    }
    return true;
}

/* The number of terms that the vector loops sum before adding to the total. */
static int64_t count_inner_terms(const View *view) {
    int last = view->rank - 1;
    return view->stride[last] == 0  ? view->dim[last]
           : view->stride[last - 1] ? 1
                                    : view->dim[last - 1] * view->dim[last];
}

/* Only a long sum may be split differently from its standalone kernel, so that fusion does not change rounding. */
static bool try_append_sum(Chain *chain, const Node *node) {
    View tiled = get_tiled_destination(node);
    int64_t count = node_count(node->in[0]);
    if (refine_units_for_view(chain, &tiled, node))
        return true;
    chain->pending[chain->steps] = true;
    chain->reduction_groups = gcd64(chain->reduction_groups, tiled.dim[0]);
    return refine_units(chain, count / count_inner_terms(&tiled), node) || (count > LONG_SUM_TERMS && tiled.dim[0] > 1);
}

static bool try_append_step(Chain *chain, const Node *first, const Node *node, const Role *roles) {
    if ((node->op != &fused_op && node->op != &op_sum) || node->dtype != first->dtype)
        return false;
    bool linked = chain->steps == 0;
    for (int i = 0; i < node->inputs; i++) {
        Role role = roles[node_skip_reshapes(node->in[i])->id];
        if (role == ROLE_PENDING)
            return false;
        linked |= role == ROLE_READABLE;
    }
    Chain extended = *chain;
    int64_t count = node_count(node->op == &op_sum ? node->in[0] : node);
    extended.max_elements = max64(extended.max_elements, count);
    if (!refine_units(&extended, count, node) ||
        !(node->op == &op_sum ? try_append_sum(&extended, node) : try_append_fused(&extended, node, roles)))
        return false;
    /* A step that reads nothing from the chain must not widen its units. */
    if (!linked && extended.max_elements / extended.units > chain->max_elements / chain->units)
        return false;
    extended.steps++;
    *chain = extended;
    return true;
}

/* A later step of the chain could overwrite the variable in place before this step has read all of it. */
static bool gathers_variable(const Node *node) {
    for (int i = 0; node->op == &fused_op && i < node->inputs; i++)
        if (node->in[i]->op == &leaf_variable && node->scope == SCOPE_SUMMED &&
            !fused_reads_in_order(node, node->in[i]))
            return true;
    return false;
}

/* Builds the chain that starts at step[0], and moves its steps to the front. */
static Chain build_chain(Node **step, int available, Role *roles) {
    Chain chain = {0};
    int visited_count = 0;
    while (visited_count < available && chain.steps < MAX_CHAIN_STEPS &&
           visited_count - chain.steps < MAX_SKIPPED_STEPS) {
        Node *node = step[visited_count];
        if (!try_append_step(&chain, step[0], node, roles)) {
            if (chain.steps == 0 || (!node->op->sums && node_count(node) * MIN_SKIPPED_SIZE_RATIO > chain.max_elements))
                break;
            roles[step[visited_count++]->id] = ROLE_PENDING;
            continue;
        }
        roles[node->id] = chain.pending[chain.steps - 1] ? ROLE_PENDING : ROLE_READABLE;
        memmove(step + chain.steps, step + chain.steps - 1, (size_t)(++visited_count - chain.steps) * sizeof(Node *));
        step[chain.steps - 1] = node;
        if (gathers_variable(node))
            break;
    }
    for (int i = 0; i < visited_count; i++)
        roles[step[i]->id] = ROLE_OUTSIDE;
    return chain;
}

bool chain_steps(Schedule *schedule) {
    Graph *graph = schedule->graph;
    Role *roles = graph_allocate(graph, (size_t)graph_size(graph) * sizeof *roles);
    schedule->chain = graph_allocate(graph, (size_t)schedule->first[STAGE_COUNT] * sizeof(Chain));
    if (graph_error(graph))
        return false;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        for (int step = schedule->first[stage], end = schedule->first[stage + 1]; step < end;) {
            schedule->chain[step] = build_chain(schedule->step + step, end - step, roles);
            step += (int)max64(schedule->chain[step].steps, 1);
        }
    find_last_uses(schedule);
    return true;
}
