/* Shape inference and evaluation of a single node, independent of any graph. */
#include "graph/graph.h"

#include <pthread.h>

bool node_infer(Node *node, Error *error) {
    const Op *op = node->op;
    if (node->inputs < 1)
        return fail(error, "%s: an operation needs an input", op->name);
    node->dtype = node->in[0]->dtype;
    node->scope = SCOPE_SHARED;
    for (int i = 0; i < node->inputs; i++) {
        Scope scope = node->in[i]->scope;
        if (node->in[i]->dtype != (op->float64 ? FLOAT64 : node->dtype))
            return fail(error, "%s: its inputs mix float32 and float64", op->name);
        if (scope != SCOPE_SHARED && node->scope != SCOPE_SHARED && scope != node->scope)
            return fail(error, "%s: one example's value cannot depend on a sum over the batch", op->name);
        node->scope = scope == SCOPE_SHARED ? node->scope : scope;
    }
    if (op->sums && node->scope == SCOPE_SUMMED)
        return fail(error, "%s: the value is already a sum over the batch", op->name);
    node->scope = op->sums ? SCOPE_SUMMED : node->scope;
    Error reason;
    return (op->shape(node, &reason) && shape_check(&node->shape, &reason)) ||
           fail(error, "%s: %s", op->name, reason.text);
}

static Error abort_reason;

void kernel_abort(const char *reason) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    fail(&abort_reason, "%s", reason);
    pthread_mutex_unlock(&mutex);
}

void kernel_take_abort_reason(Error *error) {
    if (abort_reason.text[0])
        *error = abort_reason;
    abort_reason.text[0] = '\0';
}

bool call_for_each_example(const Call *call, bool (*kernel)(const Call *call)) {
    const Node *node = call->node;
    Call single = *call;
    single.count = 1;
    for (int64_t example = 0; example < call->count; example++) {
        for (int i = 0; i < node->inputs; i++)
            single.in[i] = call_input(call, i, example);
        single.out = node->op->sums ? call->out : call_output(call, example);
        single.accumulate = call->accumulate || (node->op->sums && example > 0);
        single.failure = call->failure + example;
        if (!kernel(&single))
            return false;
    }
    return true;
}

bool node_run(const Call *call) {
    const Op *op = call->node->op;
    return op->batched ? op->kernel(call) : call_for_each_example(call, op->kernel);
}

bool evaluation_prepare(Evaluation *evaluation, const Op *op, Tensor *const inputs[], const Attributes *attributes,
                        Error *error) {
    static const Node empty_node; /* copying is faster than memset */
    Node *node = &evaluation->node;
    *node = empty_node;
    node->op = op;
    node->inputs = op->inputs;
    if (attributes)
        node->attributes = *attributes;
    for (int i = 0; i < op->inputs; i++) {
        Node *leaf = node->in[i] = &evaluation->leaves[i];
        *leaf = empty_node;
        leaf->op = &leaf_constant;
        leaf->shape = inputs[i]->shape;
        leaf->dtype = inputs[i]->dtype;
        leaf->tensor = inputs[i];
    }
    return node_infer(node, error);
}

bool evaluation_run(const Evaluation *evaluation, void *out, Error *error) {
    const Node *node = &evaluation->node;
    const char *failure = NULL;
    Call call = {.node = node, .count = 1, .out = out, .failure = &failure};
    for (int i = 0; i < node->inputs; i++)
        call.in[i] = node->in[i]->tensor->data;
    return (node->op->kernel(&call) && !failure) || fail(error, "%s", failure ? failure : "not enough memory");
}

Tensor *op_evaluate(const Op *op, Tensor *const inputs[], const Attributes *attributes, Error *error) {
    Evaluation evaluation;
    if (!evaluation_prepare(&evaluation, op, inputs, attributes, error))
        return NULL;
    Tensor *result = tensor_new(&evaluation.node.shape, evaluation.node.dtype, error);
    if (!result || evaluation_run(&evaluation, result->data, error))
        return result;
    tensor_release(result);
    return NULL;
}
