/* Tracing loops, and their derivatives. */
#include "compiler/loop.h"

#include "compiler/gradient.h"
#include "ops/emit.h"

const Op loop_op = {.name = "loop"}, placeholder_op = {.name = "placeholder"};
static const Op result_op = {.name = "loop result"};

Node *loop_placeholder(Graph *graph, const Shape *shape, DType dtype) {
    return graph_append(graph, &(Node){.op = &placeholder_op, .shape = *shape, .dtype = dtype});
}

Node *const *node_operands(const Node *node, int *count) {
    const Loop *loop = node->op == &loop_op ? node->payload : NULL;
    *count = loop ? loop->operands : node->inputs;
    return loop ? loop->operand : node->in;
}

/* Returns, by node id, whether each node depends on the loop's placeholders. The caller frees the array. */
static bool *find_body(Graph *graph, const Loop *loop) {
    bool *inside = calloc((size_t)graph_size(graph), sizeof *inside);
    if (!inside) {
        graph_fail(graph, "not enough memory");
        return NULL;
    }
    inside[loop->index->id] = true;
    for (int i = 0; i < loop->states + loop->sequences; i++)
        inside[loop->placeholder[i]->id] = true;
    for (int id = 0, count; id < graph_size(graph); id++) {
        Node *const *operands = node_operands(graph_node(graph, id), &count);
        for (int i = 0; i < count; i++)
            inside[id] |= inside[operands[i]->id];
    }
    return inside;
}

/* An adjoint loop's placeholder may be a residual, which has inputs in the forward loop but none in this one. */
static bool is_placeholder_of(const Loop *loop, const Node *node) {
    for (int i = 0; i < loop->states + loop->sequences; i++)
        if (loop->placeholder[i] == node)
            return true;
    return false;
}

/* Marks the nodes that the loop's values read, up to and including the captures, and returns their count. */
static int mark_read(Graph *graph, const Loop *open_loop, const bool *inside, bool *read) {
    int marked = 0;
    for (int i = 0; i < open_loop->results; i++)
        read[open_loop->value[i]->id] = true;
    for (int id = graph_size(graph) - 1, count; id >= 0; id--) {
        marked += read[id];
        if (!read[id] || !inside[id] || is_placeholder_of(open_loop, graph_node(graph, id)))
            continue;
        if (graph_node(graph, id)->op->sums)
            graph_fail(graph, "loop: a step cannot sum over the batch; sum what the loop returns");
        Node *const *operands = node_operands(graph_node(graph, id), &count);
        for (int i = 0; i < count; i++)
            read[operands[i]->id] = true;
    }
    return marked;
}

static Loop *new_loop(Graph *graph, const Loop *prototype, int operands, int results) {
    Loop *loop = graph_allocate(graph, sizeof *loop);
    Node **lists = graph_allocate(graph, 2 * (size_t)(operands + results) * sizeof(Node *));
    if (!loop || !lists)
        return NULL;
    *loop = (Loop){prototype->steps, prototype->backward, prototype->index, .operand = lists,
                   .placeholder = lists + operands};
    loop->value = loop->placeholder + operands;
    loop->result = loop->value + results;
    return loop;
}

static void add_operand(Loop *loop, Node *placeholder, Node *operand) {
    loop->placeholder[loop->operands] = placeholder;
    loop->operand[loop->operands++] = operand;
}

static bool have_same_size(const Node *a, const Node *b) {
    return a->dtype == b->dtype && node_count(a) == node_count(b);
}

/* Whether a node is as large as a state, and costs more to recompute than to store, as a solve or a stencil does. */
static bool is_residual(const Loop *loop, const Node *node) {
    const Op *op = node->op;
    bool is_cheap = op_pointwise_index(op) != POINTWISE_COUNT || op == &op_view || op == &op_scatter_view ||
                    op == &op_reshape || op == &op_cast || op == &op_concat || op == &op_sum || op == &op_alias ||
                    op == &op_stop_gradient;
    for (int i = 0; op->kernel && !is_cheap && i < loop->states; i++)
        if (have_same_size(node, loop->placeholder[i]))
            return !is_placeholder_of(loop, node);
    return false;
}

/* Adds at most one residual for each state, so that the history at most doubles. It often replaces that state. */
static void add_residuals(const Graph *graph, Loop *loop, const bool *inside, const bool *read) {
    for (int id = graph_size(graph) - 1; id >= 0 && loop->residuals < loop->states; id--)
        if (read[id] && inside[id] && is_residual(loop, graph_node(graph, id))) {
            loop->value[loop->results++] = graph_node(graph, id);
            loop->residuals++;
        }
}

/* Unread sequences are dropped, so that a gradient stores only the states that it needs. */
static Loop *capture_operands(Graph *graph, const Loop *open_loop, const bool *inside, bool *read) {
    int explicit_count = open_loop->states + open_loop->sequences;
    Loop *loop = new_loop(graph, open_loop, explicit_count + mark_read(graph, open_loop, inside, read),
                          open_loop->results + 2 * open_loop->states);
    if (graph_error(graph))
        return NULL;
    for (int i = 0; i < explicit_count; i++)
        if (i < open_loop->states || read[open_loop->placeholder[i]->id])
            add_operand(loop, open_loop->placeholder[i], open_loop->operand[i]);
    loop->states = open_loop->states;
    loop->sequences = loop->operands - loop->states;
    for (int id = 0; id < graph_size(graph); id++)
        if (read[id] && !inside[id] && graph_node(graph, id)->op != &leaf_constant)
            add_operand(loop, graph_node(graph, id), graph_node(graph, id));
    for (int i = 0; i < open_loop->results; i++)
        loop->value[loop->results++] = open_loop->value[i];
    add_residuals(graph, loop, inside, read);
    for (int i = 0; i < open_loop->states; i++)
        loop->value[loop->results++] = open_loop->placeholder[i];
    return loop;
}

static void add_results(Graph *graph, Loop *loop) {
    Node node = {.op = &loop_op, .payload = loop};
    for (int i = 0; i < loop->operands; i++) {
        Scope scope = loop->operand[i]->scope;
        if (scope != SCOPE_SHARED && node.scope != SCOPE_SHARED && scope != node.scope)
            graph_fail(graph, "loop: one example's value cannot depend on a sum over the batch");
        node.scope = scope == SCOPE_SHARED ? node.scope : scope;
    }
    Node *loop_node = graph_error(graph) ? NULL : graph_append(graph, &node);
    for (int i = 0; loop_node && i < loop->results; i++) {
        const Node *value = loop->value[i];
        Shape shape = i < loop->states ? value->shape : SHAPE(loop->steps, node_count(value));
        loop->result[i] = graph_append(
            graph, &(Node){&result_op, 1, {loop_node}, .shape = shape, .dtype = value->dtype, .scope = node.scope});
    }
}

static bool have_same_type(const Node *a, const Node *b) {
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}

static bool is_well_formed(const Loop *loop) {
    bool ok = loop->steps >= 1 && loop->steps <= MAX_STEPS && loop->index->op == &placeholder_op &&
              loop->index->dtype == FLOAT64 && loop->index->shape.rank == 0 && loop->states >= 1 &&
              loop->sequences >= 0 && loop->results >= loop->states;
    for (int i = 0; ok && i < loop->states + loop->sequences; i++) {
        const Node *placeholder = loop->placeholder[i], *operand = loop->operand[i];
        ok = placeholder->op == &placeholder_op && placeholder->dtype == operand->dtype &&
             (i < loop->states ? have_same_type(placeholder, operand) && have_same_type(placeholder, loop->value[i])
                               : node_count(operand) == loop->steps * node_count(placeholder));
    }
    return ok;
}

static const Loop *close_loop(Graph *graph, const Loop *open_loop) {
    if (graph_error(graph))
        return NULL;
    bool *inside = find_body(graph, open_loop), *read = graph_allocate(graph, (size_t)graph_size(graph) * sizeof *read);
    Loop *loop = inside && read ? capture_operands(graph, open_loop, inside, read) : NULL;
    free(inside);
    if (loop)
        add_results(graph, loop);
    return graph_error(graph) ? NULL : loop;
}

const Loop *loop_emit(Graph *graph, const Loop *open_loop) {
    if (!graph_error(graph) && !is_well_formed(open_loop))
        graph_fail(graph, "loop: its placeholders, operands and values do not match");
    return close_loop(graph, open_loop);
}

static Node *make_matching_placeholder(Graph *graph, const Node *node) {
    return loop_placeholder(graph, &node->shape, node->dtype);
}

static void add_state(Loop *loop, Node *placeholder, Node *initial, Node *next) {
    add_operand(loop, placeholder, initial);
    loop->value[loop->results++] = next;
    loop->states++;
}

/* The adjoint loop carries the gradient of each state, and an accumulator for each capture. It reads the inputs and
 * residuals of the forward steps, and outputs the gradient of each sequence. result_index[i] receives the index of the
 * result that holds the gradient of operand i. */
static Loop *build_adjoint_loop(Graph *graph, const Loop *loop, Node *const g[], Node *const seeds[],
                                Node *const gradients[], int result_index[]) {
    int explicit_count = loop->states + loop->sequences, histories = loop->results - loop->states;
    Loop *adjoint =
        new_loop(graph, loop, loop->operands + loop->results + loop->residuals + explicit_count, loop->operands);
    if (!adjoint)
        return NULL;
    adjoint->backward = !loop->backward;
    for (int i = 0; i < loop->operands; i++) {
        const Node *placeholder = loop->placeholder[i];
        result_index[i] = adjoint->results;
        if (i < loop->states) {
            add_state(adjoint, seeds[i], gradient_or_zeros(graph, g[i], placeholder),
                      gradient_or_zeros(graph, gradients[i], placeholder));
        } else if (i >= explicit_count && gradients[i]) {
            Node *sum = make_matching_placeholder(graph, placeholder);
            add_state(adjoint, sum, gradient_or_zeros(graph, NULL, placeholder), emit_add(graph, sum, gradients[i]));
        }
    }
    for (int i = 0; i < explicit_count; i++) {
        add_operand(adjoint, loop->placeholder[i], i < loop->states ? loop->result[histories + i] : loop->operand[i]);
        if (i >= loop->states && gradients[i]) {
            result_index[i] = adjoint->results;
            adjoint->value[adjoint->results++] = gradients[i];
        }
    }
    for (int i = histories - loop->residuals; i < histories; i++)
        add_operand(adjoint, loop->value[i], loop->result[i]);
    for (int i = loop->states; i < loop->results; i++)
        if (g[i])
            add_operand(adjoint, seeds[i], g[i]);
    adjoint->sequences = adjoint->operands - adjoint->states;
    return adjoint;
}

bool loop_derive(Graph *graph, const Loop *loop, Node *const g[], const bool needs_gradient[], Node *gradients[]) {
    Node **seeds = graph_allocate(graph, (size_t)loop->results * sizeof(Node *));
    Node **targets = graph_allocate(graph, (size_t)loop->operands * sizeof(Node *));
    int *result_index = graph_allocate(graph, (size_t)loop->operands * sizeof *result_index);
    if (graph_error(graph))
        return false;
    for (int i = 0; i < loop->results; i++)
        seeds[i] = i < loop->states || g[i] ? make_matching_placeholder(graph, loop->value[i]) : NULL;
    for (int i = 0; i < loop->operands; i++)
        targets[i] = i < loop->states || needs_gradient[i] ? loop->placeholder[i] : NULL;
    bool *inside = find_body(graph, loop);
    for (int i = 0; inside && i < loop->states + loop->sequences; i++)
        inside[loop->placeholder[i]->id] = false; /* the gradient stops at a residual */
    Pullback step = {loop->results, loop->operands, loop->value, seeds, targets, inside};
    bool ok = inside && graph_pull_back(graph, &step, gradients);
    free(inside);
    const Loop *open_loop = ok ? build_adjoint_loop(graph, loop, g, seeds, gradients, result_index) : NULL;
    const Loop *adjoint = open_loop ? close_loop(graph, open_loop) : NULL;
    for (int i = 0; adjoint && i < loop->operands; i++)
        gradients[i] = needs_gradient[i] && (i < loop->states || gradients[i])
                           ? emit_reshape(graph, adjoint->result[result_index[i]], &loop->operand[i]->shape)
                           : NULL;
    return !graph_error(graph);
}
