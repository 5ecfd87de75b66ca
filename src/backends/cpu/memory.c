#include "backends/cpu/plan.h"

#include "compiler/arena.h"
#include "ops/emit.h"

enum { CACHE_BYTES = 768 << 10, BLACK_BOX_CHUNK_BYTES = 256 << 20 };

/* Large arrays are padded, since offsets that differ by a power of two cause cache set conflicts. */
enum { LARGE_BYTES = 256 << 10, STAGGER_BYTES = (13 << 10) + 5 * ALIGNMENT };

const BufferLocation *get_location(const Plan *plan, const Node *node) {
    return &plan->locations[node_skip_reshapes(node)->id];
}

/* `end` is the index after the last step of this step's chain. */
static BufferLocation choose_initial_location(const Schedule *schedule, int step, int end) {
    const Node *node = schedule->step[step];
    if (schedule->last_use[node->id] < end)
        return (BufferLocation){.region = REGION_FUSED_LOOP};
    if (node->scope == SCOPE_EACH)
        return (BufferLocation){.region = REGION_CHUNK, .stride = node_bytes(node)};
    if (node->op->sums && step < schedule->first[STAGE_AFTER])
        return (BufferLocation){.region = REGION_SHARD};
    const Node *variable = find_in_place_variable(schedule, step);
    return variable ? (BufferLocation){.region = REGION_TENSOR, .tensor = variable->tensor}
                    : (BufferLocation){.region = REGION_SHARED};
}

static void choose_regions(Plan *plan) {
    const Schedule *schedule = plan->schedule;
    for (int id = 0; id < graph_size(schedule->graph); id++) {
        const Node *node = graph_node(schedule->graph, id);
        if (node->op == &leaf_input)
            plan->locations[id] = (BufferLocation){REGION_INPUT, (size_t)node->attributes.at[0],
                                                   node->scope == SCOPE_EACH ? node_bytes(node) : 0, NULL};
        else if (node->tensor)
            plan->locations[id] = (BufferLocation){.region = REGION_TENSOR, .tensor = node->tensor};
    }
    for (int step = 0, end = 0; step < schedule->first[STAGE_COUNT]; step++) {
        const Node *node = schedule->step[step];
        end = step < end ? end : step + (int)max64(schedule->chain[step].steps, 1);
        plan->main_thread |= node->op->main_thread;
        plan->locations[node->id] = choose_initial_location(schedule, step, end);
        plan->steps[step] = (Step){.node = node, .out = get_location(plan, node), .span = end - step};
        for (int i = 0; i < node->inputs; i++) {
            BufferLocation *input = &plan->locations[node_skip_reshapes(node->in[i])->id];
            if (step >= schedule->first[STAGE_AFTER] && input->region == REGION_CHUNK)
                input->region = REGION_BATCH;
            plan->steps[step].in[i] = input;
        }
    }
    for (int i = 0; i < schedule->outputs; i++) {
        BufferLocation *output = &plan->locations[node_skip_reshapes(schedule->output[i])->id];
        if (output->region == REGION_CHUNK)
            *output = (BufferLocation){REGION_OUTPUT, (size_t)i, output->stride, NULL};
    }
}

/* Constants persist across runs. Accumulators and whole-batch values are written by some threads while others are at
 * earlier steps, so they share no storage. All arrays of a chain are live throughout the chain. */
static Lifetime compute_lifetime(const Plan *plan, int start, int step, Region region) {
    const Schedule *schedule = plan->schedule;
    const Node *node = schedule->step[step];
    int last = schedule->last_use[node->id], constants = schedule->first[STAGE_BEFORE];
    int steps = schedule->first[STAGE_COUNT];
    bool persistent = region == REGION_BATCH || region == REGION_SHARD || (step < constants && last >= constants);
    return (Lifetime){node_bytes(node) + (node_bytes(node) < LARGE_BYTES ? 0 : STAGGER_BYTES), start,
                      persistent || last == steps ? steps : last + plan->steps[last].span - 1, 0};
}

/* Returns whether a fused step can overwrite `source`: its chain reads it in order, and no later step reads it. */
static bool can_overwrite(const Plan *plan, int start, int step, const Node *source) {
    const Node *node = plan->steps[step].node;
    if (node->op != &fused_op || node_bytes(source) != node_bytes(node) || plan->schedule->last_use[source->id] > step)
        return false;
    for (int i = start; i <= step; i++)
        if (plan->steps[i].node->op == &fused_op && !fused_reads_in_order(plan->steps[i].node, source))
            return false;
    return true;
}

/* The lifetimes, and each node's 1-based index among them, by node id. */
typedef struct {
    Lifetime *value;
    int count, *lifetime_id;
} Layout;

/* Returns the id of a lifetime whose storage the step can reuse in place, or 0. That storage is already in cache. */
static int find_reusable_lifetime(const Plan *plan, const Layout *layout, int start, int step) {
    for (int reader = step; reader >= start; reader--)
        for (int i = 0; i < plan->steps[reader].node->inputs; i++) {
            const Node *source = node_skip_reshapes(plan->steps[reader].node->in[i]);
            int lifetime_id = get_location(plan, source)->region == plan->steps[step].out->region
                                  ? layout->lifetime_id[source->id]
                                  : 0;
            if (lifetime_id && layout->value[lifetime_id - 1].last < step + plan->steps[step].span &&
                can_overwrite(plan, start, step, source))
                return lifetime_id;
        }
    return 0;
}

static bool lay_out_region(Plan *plan, Region region, Layout layout) {
    int steps = plan->schedule->first[STAGE_COUNT];
    for (int start = 0; start < steps; start += plan->steps[start].span)
        for (int step = start; step < start + plan->steps[start].span; step++) {
            if (plan->steps[step].out->region != region)
                continue;
            Lifetime lifetime = compute_lifetime(plan, start, step, region);
            int lifetime_id = find_reusable_lifetime(plan, &layout, start, step);
            if (lifetime_id)
                layout.value[lifetime_id - 1].last = lifetime.last;
            else
                layout.value[layout.count++] = lifetime;
            layout.lifetime_id[plan->steps[step].node->id] = lifetime_id ? lifetime_id : layout.count;
        }
    plan->bytes[region] = arena_layout(layout.value, layout.count);
    for (int step = 0; step < steps; step++) {
        int id = plan->steps[step].node->id;
        if (plan->locations[id].region == region)
            plan->locations[id].offset = layout.value[layout.lifetime_id[id] - 1].offset;
    }
    return plan->bytes[region] != SIZE_MAX;
}

/* Chooses the largest chunk that fits the cache. Large shared values, such as a dense layer's weights, are streamed
 * from memory once per chunk, so they require a chunk large enough to amortize that. A black box
 * runs the examples of one chunk concurrently, so there only memory limits the chunk. */
static int64_t choose_chunk(const Plan *plan) {
    size_t example = plan->bytes[REGION_CHUNK] + 1, streamed = 0;
    for (int step = plan->schedule->first[STAGE_EXAMPLES]; step < plan->schedule->first[STAGE_AFTER]; step++)
        for (int i = 0; i < plan->steps[step].node->inputs; i++) {
            const Node *input = plan->steps[step].node->in[i];
            streamed += input->scope == SCOPE_EACH ? 0 : node_bytes(input);
        }
    int64_t chunk = 1;
    size_t max_bytes = streamed > CACHE_BYTES ? 2 * streamed : CACHE_BYTES;
    if (plan->main_thread && max_bytes < BLACK_BOX_CHUNK_BYTES)
        max_bytes = BLACK_BOX_CHUNK_BYTES;
    while (chunk < MAX_CHUNK_SIZE && 2 * (size_t)chunk * example <= max_bytes)
        chunk *= 2;
    return chunk;
}

bool plan_memory(Plan *plan) {
    Graph *graph = plan->schedule->graph;
    size_t steps = (size_t)plan->schedule->first[STAGE_COUNT];
    plan->locations = graph_allocate(graph, (size_t)graph_size(graph) * sizeof(BufferLocation));
    plan->steps = graph_allocate(graph, steps * sizeof(Step));
    Layout layout = {graph_allocate(graph, steps * sizeof(Lifetime)),
                     .lifetime_id = graph_allocate(graph, (size_t)graph_size(graph) * sizeof(int))};
    if (graph_error(graph))
        return false;
    choose_regions(plan);
    for (Region region = REGION_SHARED; region < REGION_COUNT; region++)
        if (!lay_out_region(plan, region, layout))
            return false;
    plan->chunk = choose_chunk(plan);
    return true;
}
