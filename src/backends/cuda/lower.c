/* Turns the steps of a schedule into values over the whole batch. */
#include "backends/cuda/work.h"

#include "ops/emit.h"
#include "ops/product.h"

#include <inttypes.h>

typedef struct {
    Work *work;
    Value **node_values; /* by node id */
} Lowering;

static int64_t count_examples(const Work *work, const Node *node) {
    return node->scope == SCOPE_EACH ? work->count : 1;
}

static Value *create_value(Work *work, ValueKind kind, const Node *node) {
    Value *value = &work->value[work->values++];
    *value = (Value){kind,       node,         node->dtype,      count_examples(work, node) * node_count(node),
                     .parts = 1, .kernel = -1, .last_reader = -1};
    return value;
}

static View make_flat_view(int64_t length) {
    return (View){1, 0, {length}, {1}};
}

static void add_operand(Value *value, Value *source, View view) {
    value->operand[value->operands++] = (Operand){source, view};
}

static int64_t get_example_stride(const Node *node) {
    return node->scope == SCOPE_EACH ? node_count(node) : 0;
}

/* Reads a node through a view for each of some examples, which all see the same elements if it is shared. */
static void read_through(const Lowering *lowering, Value *value, const Node *node, View view, int64_t examples) {
    add_operand(value, lowering->node_values[node_skip_reshapes(node)->id],
                view_batched(&view, examples, get_example_stride(node)));
}

static void read_whole(const Lowering *lowering, Value *value, const Node *node, int64_t examples) {
    read_through(lowering, value, node, make_flat_view(node_count(node)), examples);
}

static Value *create_value_with_inputs(const Lowering *lowering, ValueKind kind, const Node *node) {
    Value *value = create_value(lowering->work, kind, node);
    for (int i = 0; i < node->inputs; i++)
        read_whole(lowering, value, node->in[i],
                   count_examples(lowering->work, kind == VALUE_HOST ? node->in[i] : node));
    return value;
}

static Value *lower_map(const Lowering *lowering, const Node *node) {
    Value *value = create_value(lowering->work, VALUE_MAP, node);
    value->fusion = node->op == &fused_op ? node->payload : NULL;
    for (int i = 0; i < node->inputs; i++)
        read_through(lowering, value, node->in[i], value->fusion ? value->fusion->leaf[i] : node_view(node),
                     count_examples(lowering->work, node));
    return value;
}

/* Sorts the axes by stride. Returns whether each stride exceeds the extent of the smaller ones, so that the view can
 * be inverted by division. */
static bool order_axes(ScatterLayout *scatter) {
    const View *view = &scatter->view;
    for (int axis = 0; axis < view->rank; axis++) {
        int slot = axis;
        for (; slot > 0 && llabs(view->stride[scatter->order[slot - 1]]) < llabs(view->stride[axis]); slot--)
            scatter->order[slot] = scatter->order[slot - 1];
        scatter->order[slot] = axis;
    }
    int64_t extent = 0;
    for (int slot = view->rank - 1; slot >= 0; slot--) {
        int axis = scatter->order[slot];
        if (llabs(view->stride[axis]) <= extent)
            return false;
        extent += (view->dim[axis] - 1) * llabs(view->stride[axis]);
    }
    return true;
}

static Value *lower_scatter(const Lowering *lowering, const Node *node) {
    View view = node_view(node);
    ScatterLayout scatter = {.view = view_batched(&view, count_examples(lowering->work, node), node_count(node))};
    Value *value = create_value_with_inputs(lowering, order_axes(&scatter) ? VALUE_SCATTER : VALUE_HOST, node);
    value->scatter = scatter;
    return value;
}

/* Adds the reduction that combines a value's parts, if it has several. */
static Value *combine_parts(Work *work, Value *partial) {
    if (partial->parts == 1)
        return partial;
    Value *value = create_value(work, VALUE_REDUCE, partial->node);
    partial->total *= partial->parts;
    add_operand(value, partial, make_flat_view(partial->total));
    value->reduction =
        (Reduction){partial->parts, value->total, .inner = value->total == 1, .maximum = partial->node->op == &op_max};
    tile_reduction(value);
    return combine_parts(work, value);
}

static void append_axes(View *view, const View *from, const bool reduced[], bool which) {
    for (int axis = 0; axis < from->rank; axis++)
        if (reduced[axis] == which) {
            view->dim[view->rank] = from->dim[axis];
            view->stride[view->rank++] = from->stride[axis];
        }
}

static Value *lower_reduction(const Lowering *lowering, const Node *node) {
    Work *work = lowering->work;
    const Node *input = node->in[0];
    View axes = {1, 0, {node->op->sums ? work->count : count_examples(work, node)}, {get_example_stride(input)}};
    View own = view_contiguous(&input->shape), terms = {0};
    bool reduced[VIEW_RANK] = {node->op->sums};
    for (int axis = 0; axis < own.rank; axis++, axes.rank++) {
        axes.dim[axes.rank] = own.dim[axis];
        axes.stride[axes.rank] = own.stride[axis];
        reduced[axes.rank] = node->shape.dim[axis] != own.dim[axis];
    }
    Value *value = create_value(work, VALUE_REDUCE, node);
    Reduction *reduction = &value->reduction;
    *reduction = (Reduction){1, value->total, .maximum = node->op == &op_max};
    for (int axis = 0; axis < axes.rank; axis++) {
        reduction->length *= reduced[axis] ? axes.dim[axis] : 1;
        reduction->inner = axes.dim[axis] > 1 ? reduced[axis] : reduction->inner;
    }
    append_axes(&terms, &axes, reduced, !reduction->inner);
    append_axes(&terms, &axes, reduced, reduction->inner);
    add_operand(value, lowering->node_values[node_skip_reshapes(input)->id], view_batched(&terms, 1, 0));
    tile_reduction(value);
    return combine_parts(work, value);
}

/* Examples that share their weights are rows of one product, and the others are a group each. */
static Value *lower_product(const Lowering *lowering, const Node *node) {
    Work *work = lowering->work;
    Value *value = create_value(work, VALUE_PRODUCT, node);
    Product *product = &value->product;
    product->conv = node_conv(node);
    product->role = node->op == &op_conv              ? ROLE_FORWARD
                    : node->op == &op_conv_transposed ? ROLE_TRANSPOSED
                                                      : ROLE_WEIGHTS;
    product->tensor_cores = node_precision(node) == PRECISION_BFLOAT16 && driver.target_architecture >= 80;
    int64_t examples = node->op->sums ? work->count : count_examples(work, node);
    product->groups = count_examples(work, product->role == ROLE_WEIGHTS ? node : node->in[1]);
    product->examples = examples / product->groups * node_slice_count(node);
    read_whole(lowering, value, node->in[0], examples);
    read_whole(lowering, value, node->in[1], product->role == ROLE_WEIGHTS ? examples : product->groups);
    tile_product(value);
    return combine_parts(work, value);
}

static Value *create_literal(Work *work, const Node *node, double number) {
    Value *value = create_value(work, VALUE_LITERAL, node);
    value->number = number;
    return value;
}

static Value *lower_step(const Lowering *lowering, const Node *node) {
    const Op *op = node->op;
    const Value *first = lowering->node_values[node_skip_reshapes(node->in[0])->id];
    if (op == &op_batch_sum && first->kind == VALUE_LITERAL)
        return create_literal(lowering->work, node, first->number * (double)lowering->work->count);
    if (op == &fused_op || op == &op_view)
        return lower_map(lowering, node);
    if (op == &op_sum || op == &op_max || op == &op_batch_sum)
        return lower_reduction(lowering, node);
    if (op == &op_conv || op == &op_conv_transposed || op == &op_conv_weights || op == &op_summed_weights)
        return lower_product(lowering, node);
    if (op == &op_scatter_view)
        return lower_scatter(lowering, node);
    return create_value_with_inputs(lowering,
                                    op == &op_cast     ? VALUE_MAP
                                    : op == &op_concat ? VALUE_CONCAT
                                                       : VALUE_HOST,
                                    node);
}

static Value *lower_leaf(Work *work, const Node *node, Tensor *tensor) {
    if (tensor && node->op != &leaf_variable && node_count(node) == 1)
        return create_literal(work, node, tensor_get(tensor, 0));
    Value *value = create_value(work, VALUE_ARRAY, node);
    value->tensor = tensor;
    return value;
}

static Value *create_copy(const Lowering *lowering, const Node *node) {
    Value *value = create_value(lowering->work, VALUE_MAP, node);
    read_whole(lowering, value, node, count_examples(lowering->work, node));
    return value;
}

static void lower_all(const Lowering *lowering, Tensor *const constants[]) {
    Work *work = lowering->work;
    const Schedule *schedule = work->schedule;
    for (int id = 0; id < graph_size(schedule->graph); id++) {
        const Node *node = graph_node(schedule->graph, id);
        if (node->inputs == 0 || constants[id])
            lowering->node_values[id] = lower_leaf(work, node, constants[id] ? constants[id] : node->tensor);
    }
    for (int i = 0; i < schedule->inputs; i++)
        work->input[i] = lowering->node_values[schedule->input[i]->id];
    for (int step = schedule->first[STAGE_BEFORE]; step < schedule->first[STAGE_COUNT]; step++)
        lowering->node_values[schedule->step[step]->id] = lower_step(lowering, schedule->step[step]);
    for (int i = 0; i < schedule->outputs; i++) {
        work->output[i] = create_copy(lowering, schedule->output[i]);
        work->output[i]->output = true;
    }
    for (int i = 0; i < schedule->assignments; i++)
        create_copy(lowering, schedule->assignment[i].value)->variable =
            lowering->node_values[schedule->assignment[i].variable->id];
}

/* Kernels index with 32 bits. */
static bool check_sizes(const Work *work, Error *error) {
    for (int id = 0; id < graph_size(work->schedule->graph); id++) {
        const Node *node = graph_node(work->schedule->graph, id);
        int64_t largest = count_examples(work, node) * node_count(node);
        bool repeats_inputs = node->op->sums || node->op == &op_conv_weights;
        for (int i = 0; repeats_inputs && i < node->inputs; i++)
            largest = max64(largest, work->count * node_count(node->in[i]));
        if (largest >= MAX_ELEMENTS)
            return fail(error,
                        "cuda: a batch of %" PRId64 " needs an array of 2^31 elements or more: use a smaller one",
                        work->count);
    }
    return true;
}

bool lower_schedule(Work *work, Tensor *const constants[], Error *error) {
    enum { MAX_VALUES_PER_NODE = 3 }; /* partial results, joined in at most two rounds */
    const Schedule *schedule = work->schedule;
    size_t nodes = (size_t)graph_size(schedule->graph),
           results = (size_t)schedule->outputs + (size_t)schedule->assignments;
    if (!check_sizes(work, error))
        return false;
    Lowering lowering = {work, calloc(nodes + 1, sizeof(Value *))};
    work->value = calloc(MAX_VALUES_PER_NODE * nodes + results + 1, sizeof(Value));
    work->input = calloc((size_t)schedule->inputs + results + 1, sizeof(Value *));
    bool allocated = lowering.node_values && work->value && work->input;
    if (allocated) {
        work->output = work->input + schedule->inputs;
        lower_all(&lowering, constants);
    }
    free(lowering.node_values);
    return allocated || fail(error, "not enough memory");
}
