/* The shared stages of a training step consist of many small steps, such as one update per layer, each too small to
 * parallelize. They are sorted into dependency levels, whose steps have no data hazards and can run concurrently. */
#include "backends/cpu/plan.h"

#include "ops/product.h"

#include <math.h>

/* Costs are in elementwise operations, of which a core executes about 40 per nanosecond. */
enum {
    STANDALONE_COST = 768 << 10,
    MIN_PARALLEL_COST = 256 << 10,
    TYPICAL_BATCH_SIZE = 64,
    PRODUCTS_PER_COST = 5,
    MOVE_COST = 4
};

/* Steps further apart than this are assumed to conflict, which keeps the analysis linear in time. */
enum { DEPENDENCY_WINDOW = 256 };

typedef struct {
    const Step *step;
    int level;
    int64_t cost;
} Entry;

/* True for steps that cannot fail and can run on any thread. All other steps act as barriers. */
static bool can_reorder(const Step *step) {
    const Op *op = step->node->op;
    return step->fused_loop || op_is_product(op) || op == &pack_op || op == &packed_op || op == &op_view ||
           op == &op_scatter_view || op == &op_sum || op == &op_cast;
}

static int64_t estimate_cost(const Step *step) {
    const Node *node = step->node;
    if (step->fused_loop)
        return step->fused_loop->units * step->fused_loop->max_width * step->fused_loop->op_count;
    if (!op_is_product(node->op) && node->op != &packed_op)
        return MOVE_COST * (node_count(node) + node_count(node->in[0]));
    Conv conv = node_conv(node);
    int64_t image_count = node_slice_count(node) * (node->op->sums ? TYPICAL_BATCH_SIZE : 1);
    return (int64_t)fmin(conv_count_multiplications(&conv) * (double)image_count / PRODUCTS_PER_COST, STANDALONE_COST);
}

static bool buffers_overlap(const BufferLocation *a, const Node *first, const BufferLocation *b, const Node *second) {
    if (a->region != b->region || a->region == REGION_FUSED_LOOP)
        return false;
    return a->region == REGION_TENSOR
               ? a->tensor == b->tensor
               : a->offset < b->offset + node_bytes(second) && b->offset < a->offset + node_bytes(first);
}

static bool writes_buffer_of(const Step *writer, const Step *other) {
    bool overlaps = buffers_overlap(writer->out, writer->node, other->out, other->node);
    for (int i = 0; !overlaps && i < other->node->inputs; i++)
        overlaps = buffers_overlap(writer->out, writer->node, other->in[i], other->node->in[i]);
    return overlaps;
}

static bool steps_conflict(const Step *a, const Step *b) {
    for (int i = 0; i < a->span; i++)
        for (int j = 0; j < b->span; j++)
            if (writes_buffer_of(a + i, b + j) || writes_buffer_of(b + j, a + i))
                return true;
    return false;
}

static void find_levels(Entry *entries, int count) {
    for (int i = 0, window_start = 0, min_level = 0, max_level = -1; i < count; i++) {
        Entry *entry = &entries[i];
        for (; entry->step - entries[window_start].step > DEPENDENCY_WINDOW; window_start++)
            min_level = (int)max64(min_level, entries[window_start].level + 1);
        bool reorderable = can_reorder(entry->step);
        entry->level = reorderable ? min_level : max_level + 1;
        for (int j = i - 1; reorderable && j >= window_start; j--)
            if (entries[j].level >= entry->level && steps_conflict(entries[j].step, entry->step))
                entry->level = entries[j].level + 1;
        entry->cost = reorderable ? estimate_cost(entry->step) : STANDALONE_COST;
        max_level = (int)max64(max_level, entry->level);
        min_level = reorderable ? min_level : max_level + 1;
    }
}

/* Orders by level and then by decreasing cost, which balances the load among threads. */
static int compare_entries(const void *first, const void *second) {
    const Entry *a = first, *b = second;
    if (a->level != b->level)
        return a->level - b->level;
    return a->cost != b->cost ? (a->cost < b->cost ? 1 : -1) : (int)(a->step - b->step);
}

static int count_parallel_entries(const Entry *entries, int count) {
    int64_t cost = 0;
    int length = 0;
    while (length < count && entries[length].level == entries->level && entries->cost < STANDALONE_COST)
        cost += entries[length++].cost;
    return cost >= MIN_PARALLEL_COST ? length : 1;
}

bool plan_dependency_levels(Plan *plan, Stage stage) {
    const Schedule *schedule = plan->schedule;
    size_t capacity = (size_t)(schedule->first[stage + 1] - schedule->first[stage]);
    Entry *entries = graph_allocate(schedule->graph, capacity * sizeof *entries);
    StageEntry *stage_entries = plan->stage_entries[stage] =
        graph_allocate(schedule->graph, (capacity + 1) * sizeof(StageEntry));
    if (!entries || !stage_entries)
        return false;
    int count = 0;
    for (int step = schedule->first[stage]; step < schedule->first[stage + 1]; step += plan->steps[step].span)
        entries[count++].step = &plan->steps[step];
    find_levels(entries, count);
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    for (int i = 0; i < count; i++)
        stage_entries[i].step = entries[i].step;
    for (int i = 0; i < count; i += stage_entries[i].parallel_count)
        stage_entries[i].parallel_count = count_parallel_entries(entries + i, (int)min64(count - i, DEPENDENCY_WINDOW));
    return true;
}
