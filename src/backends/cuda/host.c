/* The fallback for an operation with no GPU kernel: it runs on the CPU, on copies of its inputs. */
#include "backends/cuda/work.h"

#include "core/threads.h"

static bool run_example(void *context, int64_t example) {
    const Call *call = context;
    Call example_call = *call;
    example_call.count = 1;
    for (int i = 0; i < call->node->inputs; i++)
        example_call.in[i] = call_input(call, i, example);
    example_call.out = call_output(call, example);
    example_call.failure = call->failure + example;
    return node_run(&example_call);
}

static bool download_value(const Value *value, void *data, Error *error) {
    if (value->kind != VALUE_LITERAL)
        return DRIVER(error, cuMemcpyDtoH, data, value->address, value_bytes(value));
    element_set(data, value->dtype, 0, value->number);
    return true;
}

static bool run_call(Call call, const char **failures, Error *error) {
    const Node *node = call.node;
    const char *failure = NULL;
    call.failure = node->scope == SCOPE_EACH || node->op->sums ? failures : &failure;
    bool threaded = node->scope == SCOPE_EACH && !node->op->main_thread;
    if (!(threaded ? parallel_for(call.count, run_example, &call) : node_run(&call)))
        failure = "not enough memory";
    return !failure || fail(error, "%s", failure);
}

bool run_on_host(const Work *work, const Value *value, const char **failures, Error *error) {
    const Node *node = value->node;
    size_t offset[MAX_INPUTS], bytes = value_bytes(value);
    for (int i = 0; i < node->inputs; i++) {
        offset[i] = (size_t)round_up((int64_t)bytes, ALIGNMENT);
        bytes = offset[i] + value_bytes(value->operand[i].source);
    }
    char *memory = allocate(bytes);
    if (!memory)
        return fail(error, "not enough memory");
    Call call = {node, node->scope == SCOPE_EACH || node->op->sums ? work->count : 1, .out = memory};
    bool ok = true;
    for (int i = 0; ok && i < node->inputs; i++) {
        call.in[i] = memory + offset[i];
        call.stride[i] = node->in[i]->scope == SCOPE_EACH ? node_bytes(node->in[i]) : 0;
        ok = download_value(value->operand[i].source, memory + offset[i], error);
    }
    ok = ok && run_call(call, failures, error) &&
         DRIVER(error, cuMemcpyHtoD, value->address, memory, value_bytes(value));
    free(memory);
    return ok;
}
