#include "compiler/gradient.h"

#include "compiler/loop.h"
#include "ops/emit.h"

typedef struct {
    bool depends; /* on any x */
    Node *gradient;
} Slot;

static void mark_dependents(const Graph *graph, Slot *slots, const bool *inside) {
    for (int id = 0, count; id < graph_size(graph); id++) {
        const Node *node = graph_node(graph, id);
        Node *const *operands = node_operands(node, &count);
        for (int i = 0; i < count && node->op != &op_stop_gradient && (!inside || inside[id]); i++)
            slots[id].depends |= slots[operands[i]->id].depends;
    }
}

static void accumulate_gradient(Graph *graph, Slot *slot, Node *contribution) {
    if (contribution)
        slot->gradient = slot->gradient ? emit_add(graph, slot->gradient, contribution) : contribution;
}

static void backpropagate_node(Graph *graph, Slot *slots, Node *node) {
    for (int i = 0; i < node->inputs; i++) {
        Slot *input = &slots[node->in[i]->id];
        if (input->depends && node->op->sums)
            graph_fail(graph, "grad: differentiate one example's loss, and then sum the gradient over the batch");
        if (input->depends && node->op->derive)
            accumulate_gradient(graph, input, node->op->derive(graph, node, slots[node->id].gradient, i));
    }
}

/* One adjoint loop handles all results and operands of a loop. */
static void backpropagate_loop(Graph *graph, Slot *slots, const Loop *loop) {
    Node **g = graph_allocate(graph, (size_t)(loop->results + loop->operands) * sizeof(Node *));
    bool *needs_gradient = graph_allocate(graph, (size_t)loop->operands * sizeof *needs_gradient), has_gradient = false;
    if (!g || !needs_gradient)
        return;
    for (int i = 0; i < loop->results; i++) {
        g[i] = slots[loop->result[i]->id].gradient;
        has_gradient |= g[i] != NULL;
    }
    for (int i = 0; i < loop->operands; i++)
        needs_gradient[i] = slots[loop->operand[i]->id].depends;
    Node **contributions = g + loop->results;
    if (has_gradient && loop_derive(graph, loop, g, needs_gradient, contributions))
        for (int i = 0; i < loop->operands; i++)
            accumulate_gradient(graph, &slots[loop->operand[i]->id], contributions[i]);
}

bool graph_pull_back(Graph *graph, const Pullback *task, Node *gradients[]) {
    int size = graph_size(graph);
    Slot *slots = calloc((size_t)size, sizeof *slots);
    if (!slots)
        return graph_fail(graph, "not enough memory");
    for (int i = 0; i < task->targets; i++)
        if (task->x[i])
            slots[task->x[i]->id].depends = true;
    mark_dependents(graph, slots, task->inside);
    for (int i = 0; i < task->seeds; i++)
        accumulate_gradient(graph, &slots[task->y[i]->id], task->g[i]);
    for (int id = size - 1; id >= 0 && !graph_error(graph); id--) {
        Node *node = graph_node(graph, id);
        if (!slots[id].depends || (task->inside && !task->inside[id]))
            continue;
        if (node->op == &loop_op)
            backpropagate_loop(graph, slots, node->payload);
        else if (slots[id].gradient)
            backpropagate_node(graph, slots, node);
    }
    for (int i = 0; i < task->targets; i++)
        gradients[i] = task->x[i] ? slots[task->x[i]->id].gradient : NULL;
    free(slots);
    return !graph_error(graph);
}

Node *gradient_or_zeros(Graph *graph, Node *gradient, const Node *x) {
    return gradient ? gradient : emit_broadcast(graph, graph_scalar(graph, 0, x->dtype), &x->shape);
}

bool graph_gradient(Graph *graph, Node *y, int count, Node *const x[], Node *gradients[]) {
    Node *one = emit_broadcast(graph, graph_scalar(graph, 1, y->dtype), &y->shape);
    if (!graph_pull_back(graph, &(Pullback){1, count, &y, &one, x, NULL}, gradients))
        return false;
    for (int i = 0; i < count; i++)
        gradients[i] = gradient_or_zeros(graph, gradients[i], x[i]);
    return !graph_error(graph);
}
