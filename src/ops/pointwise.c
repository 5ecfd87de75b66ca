/* The elementwise operations of kernels/pointwise.def. Inputs broadcast as in NumPy. */
#include "core/threads.h"
#include "kernels/fused_loop.h"
#include "ops/emit.h"

#include <math.h>

static bool broadcast_shape(Node *node, Error *error) {
    node->shape = node->in[0]->shape;
    for (int i = 1; i < node->inputs; i++)
        if (!shape_broadcast(&node->shape, &node->in[i]->shape, &node->shape))
            return fail(error, "shapes %s and %s do not match", shape_text(&node->shape).text,
                        shape_text(&node->in[i]->shape).text);
    return true;
}

enum { MAX_SMALL_ELEMENTS = 1024 };

/* Returns whether the setup of a fused loop would dominate the cost, and no input needs a strided view. */
static bool is_small(const Call *call) {
    int64_t count = node_count(call->node);
    bool small = call->count == 1 && count <= MAX_SMALL_ELEMENTS;
    for (int i = 0; small && i < call->node->inputs; i++)
        small = node_count(call->node->in[i]) == count || node_count(call->node->in[i]) == 1;
    return small;
}

static bool run_small(void *context, int64_t task) {
    (void)task;
    const Call *call = context;
    const Node *node = call->node;
    const Loops *loops = get_loops(node->dtype);
    int64_t count = node_count(node);
    _Alignas(ALIGNMENT) char repeated[MAX_OPERANDS][MAX_SMALL_ELEMENTS * sizeof(double)];
    const void *in[MAX_OPERANDS] = {0};
    for (int i = 0; i < node->inputs; i++) {
        bool repeats = node_count(node->in[i]) < count;
        if (repeats)
            loops->gather(&(Box){{1, 1, count}, {0}}, call->in[i], repeated[i]);
        in[i] = repeats ? repeated[i] : call->in[i];
    }
    loops->pointwise[op_pointwise_index(node->op)](count, in[0], in[1], in[2], call->out);
    return true;
}

static bool pointwise_kernel(const Call *call) {
    if (is_small(call))
        return parallel_for(1, run_small, (void *)call);
    const Node *node = call->node;
    View views[MAX_OPERANDS];
    for (int i = 0; i < node->inputs; i++)
        views[i] = view_broadcast(&node->in[i]->shape, &node->shape);
    return pointwise_run(op_pointwise_index(node->op), node->dtype, node->inputs, views, call->count, call->in,
                         call->stride, call->out);
}

#define F(name, ...) APPLY(graph, POINTWISE_OP(name), NULL, __VA_ARGS__)
#define K(value) graph_scalar(graph, value, y->dtype)
#define ADD(a, b) emit_add(graph, a, b)
#define SUB(a, b) emit_sub(graph, a, b)
#define MUL(a, b) emit_mul(graph, a, b)
#define DIV(a, b) emit_div(graph, a, b)
#define NONE NULL
#define CHOOSE(first, second, third, ...) (input == 0 ? (first) : input == 1 ? (second) : (third))

static bool is_rearrangement(const Node *node) {
    const Op *op = node->op;
    return op == &op_reshape || op == &op_cast || op == &op_view || op == &op_scatter_view || op == &op_sum;
}

/* The graph shares nodes, so an unbounded search of it could take exponential time. */
enum { MAX_SEARCH_DEPTH = 8 };

static bool is_affine_within(const Node *node, int depth) {
    if (node->inputs == 0 || node->op == &op_alias)
        return true;
    Pointwise op = op_pointwise_index(node->op);
    double factor;
    bool affine = is_rearrangement(node) || op == POINTWISE_add || op == POINTWISE_sub || op == POINTWISE_neg ||
                  ((op == POINTWISE_mul || op == POINTWISE_div) && node_is_scalar(node->in[1], &factor)) ||
                  (op == POINTWISE_mul && node_is_scalar(node->in[0], &factor));
    for (int i = 0; affine && i < node->inputs; i++)
        affine = depth > 0 && is_affine_within(node->in[i], depth - 1);
    return affine;
}

/* A root has an infinite slope at 0 if its argument is affine. Any other argument, such as a sum of squares, is taken
 * to have its minimum there, and the root gets the subgradient 0 where the chain rule would give infinity times 0. */
static bool is_affine(const Node *node) {
    return is_affine_within(node, MAX_SEARCH_DEPTH);
}

/* Zero where the slope of a^b is 0 by definition: for b = 0, and for a root at the minimum of its argument. */
#define POWER_HAS_SLOPE(a, b) (is_affine(a) ? (b) : F(where, a, b, MUL(b, F(less_equal, K(1), b))))

/* Whether a gradient has zeros that stand for a branch that `where`, `maximum` or `minimum` did not take. */
static bool is_masked(const Node *gradient, int depth) {
    Pointwise op = op_pointwise_index(gradient->op);
    if (op == POINTWISE_where || op == POINTWISE_mask_nan)
        return true;
    bool keeps_zeros = is_rearrangement(gradient) || op == POINTWISE_add || op == POINTWISE_neg ||
                       op == POINTWISE_mul || op == POINTWISE_div;
    for (int i = 0; keeps_zeros && depth > 0 && i < gradient->inputs; i++)
        if (is_masked(gradient->in[i], depth - 1))
            return true;
    return false;
}

/* A branch that was not taken adds nothing to the gradient, even if its own slope is infinite or NaN. */
static Node *mask_unused_branch(Graph *graph, Node *result, Node *gradient) {
    if (!result || result == gradient || !is_masked(gradient, MAX_SEARCH_DEPTH))
        return result;
    Pointwise op = op_pointwise_index(result->op);
    return op == POINTWISE_where || op == POINTWISE_gate ? result : F(mask_nan, result, gradient);
}

#define POINTWISE(name, inputs, value, ...)                                                                            \
    static Node *derive_##name(Graph *graph, Node *y, __attribute__((unused)) Node *g, int input) {                    \
        __attribute__((unused)) Node *a = y->in[0], *b = y->in[1], *c = y->in[2];                                      \
        Node *result = mask_unused_branch(graph, CHOOSE(__VA_ARGS__, NONE, NONE, NONE), g);                            \
        return emit_sum_to(graph, result, &y->in[input]->shape);                                                       \
    }
#include "kernels/pointwise.def"
#undef POINTWISE

static bool equals_scalar(const Node *node, double expected) {
    double value;
    return node_is_scalar(node, &value) && value == expected;
}

static Node *simplify_power(Graph *graph, Node *base, Node *power) {
    double value;
    if (node_is_scalar(base, &value) && value > 0)
        return F(exp, MUL(power, F(log, base)));
    if (equals_scalar(power, 1))
        return base;
    if (equals_scalar(power, 2))
        return MUL(base, base);
    return equals_scalar(power, 0.5) ? F(sqrt, base) : NULL;
}

static Node *apply_identities(Graph *graph, Pointwise op, Node *a, Node *b) {
    switch (op) {
    case POINTWISE_copy:
        return a;
    case POINTWISE_add:
        return equals_scalar(a, 0) ? b : equals_scalar(b, 0) ? a : NULL;
    case POINTWISE_sub:
        return equals_scalar(b, 0) ? a : NULL;
    case POINTWISE_mul:
        return equals_scalar(a, 1) ? b : equals_scalar(b, 1) ? a : NULL;
    case POINTWISE_div:
        return equals_scalar(b, 1) ? a : NULL;
    case POINTWISE_neg:
        return a->op == POINTWISE_OP(neg) ? a->in[0] : NULL;
    case POINTWISE_pow:
        return simplify_power(graph, a, b);
    default:
        return NULL;
    }
}

static Node *pointwise_simplify(Graph *graph, const Node *node) {
    return emit_reshape(graph, apply_identities(graph, op_pointwise_index(node->op), node->in[0], node->in[1]),
                        &node->shape);
}

#define EXAMPLE_1 "{ 2, 3 }"
#define EXAMPLE_2 "{ 2, 1, 3 }, { 4, 1 }"
#define EXAMPLE_3 "{ 2, 3 }, { 3 }, { 2, 1 }"
#define LINEAR(op) ((op) == POINTWISE_mul ? 3 : (op) == POINTWISE_div || (op) == POINTWISE_neg ? 1 : 0)

const Op pointwise_ops[POINTWISE_COUNT] = {
#define POINTWISE(op, count, ...)                                                                                      \
    {.name = #op,                                                                                                      \
     .inputs = (count),                                                                                                \
     .shape = broadcast_shape,                                                                                         \
     .kernel = pointwise_kernel,                                                                                       \
     .derive = derive_##op,                                                                                            \
     .simplify = pointwise_simplify,                                                                                   \
     .example = EXAMPLE_##count,                                                                                       \
     .linear = LINEAR(POINTWISE_##op),                                                                                 \
     .batched = true},
#include "kernels/pointwise.def"
#undef POINTWISE
};
