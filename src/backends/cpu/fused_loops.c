/* Lowers a chain of steps to the operations of a fused loop, and lays out the scratch blocks that hold its tiles. */
#include "backends/cpu/plan.h"

#include "compiler/arena.h"
#include "kernels/fusion.h"
#include "ops/emit.h"

#include <string.h>

enum { MAX_LOOP_OPS = MAX_CHAIN_STEPS * (2 * MAX_LEAVES + MAX_INSTRUCTIONS) };

/* The part of the L1 cache that one tile's working set may use. */
enum { L1_BUDGET_BYTES = 40 << 10 };

typedef struct {
    const Plan *plan;
    const Chain *chain;
    int first; /* index of the chain's first step */
    int op_count, array_count;
    int result[MAX_CHAIN_STEPS]; /* the operation that produces each step's value */
    const BufferLocation *array[MAX_ARRAYS];
    LoopOp ops[MAX_LOOP_OPS];
    int last_use[MAX_LOOP_OPS], owner[MAX_LOOP_OPS];
    Lifetime block[MAX_LOOP_OPS];
} Builder;

static int get_array_index(Builder *builder, const Node *node) {
    const BufferLocation *location = get_location(builder->plan, node);
    for (int i = 0; i < builder->array_count; i++)
        if (builder->array[i] == location)
            return i;
    builder->array[builder->array_count] = location;
    return builder->array_count++;
}

static int append_op(Builder *builder, LoopOp loop_op, int operands) {
    for (int i = 0; i < operands; i++)
        builder->last_use[loop_op.operand[i]] = builder->op_count;
    builder->ops[builder->op_count] = loop_op;
    return builder->op_count++;
}

static int find_or_append_op(Builder *builder, LoopOp loop_op, int operands) {
    for (int i = 0; i < builder->op_count; i++) {
        const LoopOp *existing = &builder->ops[i];
        if (existing->kind == loop_op.kind && existing->array == loop_op.array &&
            existing->operand[0] == loop_op.operand[0] && view_equal(&existing->view, &loop_op.view))
            return i;
    }
    return append_op(builder, loop_op, operands);
}

static View restrict_to_unit(const Builder *builder, View tiled) {
    tiled.dim[0] /= builder->chain->units;
    return tiled;
}

static int read_array(Builder *builder, const Node *reader, const Node *source, const View *view) {
    int64_t stride = source->scope == SCOPE_EACH ? node_count(source) : 0;
    LoopOp read = fused_loop_make_read(view, stride, reader->scope == SCOPE_EACH, get_array_index(builder, source),
                                       view_count(view) / builder->chain->units);
    return find_or_append_op(builder, read, 0);
}

/* True for a value such as a per-pixel mean, which is faster to load and broadcast than to gather. */
static bool broadcasts_within_units(const Builder *builder, const Node *reader, const Node *source, const View *tiled) {
    return (source->scope == SCOPE_EACH) == (reader->scope == SCOPE_EACH) && tiled->rank <= BOX_RANK &&
           tiled->dim[0] % builder->chain->units == 0 && node_count(source) < view_count(tiled) &&
           node_count(source) > 1;
}

/* Returns the value index of the whole source if each unit of the view reads only the same unit, and otherwise -1. */
static int read_in_units(Builder *builder, const Node *reader, const Node *source, const View *tiled) {
    for (int i = 0; i < builder->chain->steps; i++)
        if (builder->plan->schedule->step[builder->first + i] == source)
            return builder->result[i]; /* NOLINT(clang-analyzer-core.uninitialized.UndefReturn): already set */
    View contiguous = view_contiguous(&source->shape);
    return broadcasts_within_units(builder, reader, source, tiled) ? read_array(builder, reader, source, &contiguous)
                                                                   : -1;
}

static int read_view(Builder *builder, const Node *reader, const Node *source, const View *view) {
    View tiled = view_tiled(view, node_count(source));
    int value = read_in_units(builder, reader, source, &tiled);
    if (value < 0)
        return read_array(builder, reader, source, view);
    if (view_count(view) == node_count(source) && view_is_dense(view))
        return value;
    LoopOp broadcast = {LOOP_OP_BROADCAST, .operand = {value}, .array = -1,
                        .width = view_count(view) / builder->chain->units, .view = restrict_to_unit(builder, tiled)};
    return find_or_append_op(builder, broadcast, 1);
}

/* If `leaf` has one element per row, uses it directly as the second operand, which avoids a broadcast. */
static bool apply_by_rows(Builder *builder, const Node *node, int leaf, LoopOp *loop_op) {
    const Fusion *fusion = node->payload;
    if (leaf >= fusion->leaves || !get_loops(node->dtype)->by_rows[loop_op->op])
        return false;
    View tiled = view_tiled(&fusion->leaf[leaf], node_count(node->in[leaf]));
    if (tiled.rank != 2 || tiled.stride[0] != 1 || tiled.stride[1] != 0)
        return false;
    int64_t bytes = tiled.dim[1] * (int64_t)dtype_size(node->dtype);
    int value =
        bytes == ALIGNMENT / 2 || bytes % ALIGNMENT == 0 ? read_in_units(builder, node, node->in[leaf], &tiled) : -1;
    if (value < 0)
        return false;
    loop_op->kind = LOOP_OP_APPLY_ROWS;
    loop_op->operand[1] = value;
    loop_op->view = restrict_to_unit(builder, tiled);
    return true;
}

/* A leaf is read just before its first use, which minimizes the number of live blocks. */
static int lower_fused(Builder *builder, const Node *node) {
    const Fusion *fusion = node->payload;
    int value[MAX_INSTRUCTIONS], last = 0;
    for (int i = 0; i < fusion->instructions; i++) {
        Instruction code = fusion->code[i];
        LoopOp loop_op = {LOOP_OP_APPLY, code.op, .array = -1, .width = node_count(node) / builder->chain->units};
        bool commutes = code.op == POINTWISE_add || code.op == POINTWISE_mul;
        if (!apply_by_rows(builder, node, code.operand[1], &loop_op) && commutes &&
            apply_by_rows(builder, node, code.operand[0], &loop_op))
            code.operand[0] = code.operand[1];
        for (int j = 0; j < (loop_op.kind == LOOP_OP_APPLY ? pointwise_ops[code.op].inputs : 1); j++) {
            int operand = code.operand[j];
            loop_op.operand[j] = operand < fusion->leaves
                                     ? read_view(builder, node, node->in[operand], &fusion->leaf[operand])
                                     : value[operand - fusion->leaves];
        }
        last = value[i] = append_op(builder, loop_op, pointwise_ops[code.op].inputs);
    }
    return last;
}

static int lower_sum(Builder *builder, const Node *node, bool pending) {
    View contiguous = view_contiguous(&node->in[0]->shape), destination = node_destination(node);
    LoopOp loop_op = {pending ? LOOP_OP_ACCUMULATE : LOOP_OP_REDUCE,
                      .operand = {read_view(builder, node, node_skip_reshapes(node->in[0]), &contiguous)}, .array = -1,
                      .width = node_count(pending ? node->in[0] : node) / builder->chain->units,
                      .view = view_tiled(&destination, node_count(node))};
    loop_op.view = pending ? loop_op.view : restrict_to_unit(builder, loop_op.view);
    return append_op(builder, loop_op, 1);
}

static bool is_stored_in_array(const LoopOp *loop_op) {
    return loop_op->array >= 0 && loop_op->kind != LOOP_OP_GATHER && loop_op->kind != LOOP_OP_ACCUMULATE;
}

/* Invariant blocks are filled once, so they are allocated first and stay live for the whole loop. */
static size_t lay_out_blocks(Builder *builder, const FusedLoop *fused_loop) {
    size_t tile_bytes = (size_t)fused_loop->tile_units * dtype_size(fused_loop->dtype);
    int count = 0;
    for (int invariant = 1; invariant >= 0; invariant--)
        for (int i = 0; i < builder->op_count; i++) {
            const LoopOp *loop_op = &builder->ops[i];
            if (is_stored_in_array(loop_op) || loop_op->kind == LOOP_OP_ACCUMULATE ||
                fused_loop_is_invariant(fused_loop, loop_op) != invariant)
                continue;
            builder->owner[count] = i;
            builder->block[count++] = (Lifetime){tile_bytes * (size_t)loop_op->width, invariant ? 0 : i,
                                                 invariant ? builder->op_count : builder->last_use[i], 0};
        }
    size_t bytes = arena_layout(builder->block, count);
    for (int i = 0; i < count; i++)
        builder->ops[builder->owner[i]].block = builder->block[i].offset;
    return bytes;
}

/* Counts two tiles per array: the current one and the prefetched one. */
static size_t count_streamed_bytes(const Builder *builder, const FusedLoop *fused_loop) {
    int64_t width = 0;
    for (int i = 0; i < builder->op_count; i++)
        width += is_stored_in_array(&builder->ops[i]) ? builder->ops[i].width : 0;
    return (size_t)(2 * width * fused_loop->tile_units) * dtype_size(fused_loop->dtype);
}

static void *copy_to_graph(Graph *graph, const void *data, size_t bytes) {
    void *copy = graph_allocate(graph, bytes);
    return copy ? memcpy(copy, data, bytes) : NULL;
}

static bool lower_chain(Builder *builder, Step *steps) {
    const Chain *chain = builder->chain;
    for (int i = 0; i < chain->steps; i++) {
        const Node *node = steps[i].node;
        builder->result[i] =
            node->op == &op_sum ? lower_sum(builder, node, chain->pending[i]) : lower_fused(builder, node);
        if (steps[i].out->region != REGION_FUSED_LOOP)
            builder->ops[builder->result[i]].array = get_array_index(builder, node);
    }
    FusedLoop fused_loop = {
        steps->node->dtype,
        builder->op_count,
        builder->ops,
        .units = chain->units,
        .reduction_units = chain->reduction_groups ? chain->units / gcd64(chain->reduction_groups, chain->units) : 1,
        .max_width = chain->max_elements / chain->units};
    for (int64_t bytes = MAX_TILE_BYTES; bytes >= MAX_TILE_BYTES / 2; bytes /= 2) {
        fused_loop_choose_tile(&fused_loop, bytes);
        fused_loop.scratch_bytes = lay_out_blocks(builder, &fused_loop);
        if (fused_loop.scratch_bytes + count_streamed_bytes(builder, &fused_loop) <= L1_BUDGET_BYTES)
            break;
    }
    Graph *graph = builder->plan->schedule->graph;
    fused_loop.ops = copy_to_graph(graph, builder->ops, (size_t)builder->op_count * sizeof(LoopOp));
    steps->fused_loop = copy_to_graph(graph, &fused_loop, sizeof fused_loop);
    steps->array = copy_to_graph(graph, builder->array, (size_t)builder->array_count * sizeof(BufferLocation *));
    steps->array_count = builder->array_count;
    return fused_loop.scratch_bytes != SIZE_MAX && !graph_error(graph);
}

bool plan_fused_loops(Plan *plan) {
    Builder *builder = malloc(sizeof *builder);
    bool ok = builder;
    for (int step = 0; ok && step < plan->schedule->first[STAGE_COUNT]; step++) {
        builder->plan = plan;
        builder->chain = &plan->schedule->chain[step];
        builder->first = step;
        builder->op_count = builder->array_count = 0;
        ok = builder->chain->steps == 0 || lower_chain(builder, plan->steps + step);
    }
    free(builder);
    return ok;
}
