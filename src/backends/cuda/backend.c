/* The CUDA backend. Each batch size gets its own kernels, memory and graphs when it first runs.
 *
 * Inputs are uploaded in one copy from pinned memory, and kernels write outputs directly into pinned memory. A run
 * waits only for its outputs: variables stay on the GPU until host code reads them. */
#include "backends/cuda/work.h"

#include "compiler/arena.h"
#include "ops/emit.h"

#include <string.h>

enum { MAX_CACHED_BATCHES = 4, MEMORY_REUSE_DIVISOR = 16 };

typedef struct {
    Work work;
    CUdeviceptr memory; /* the inputs, then the other values */
    char *pinned;       /* the inputs, then the outputs */
    size_t input_bytes;
    CUevent uploaded, outputs_ready;
} Batch;

typedef struct {
    const Schedule *schedule;
    Tensor **constants;               /* by node id */
    Batch *batch[MAX_CACHED_BATCHES]; /* the latest first */
} Plan;

static void batch_free(Batch *batch) {
    if (!batch)
        return;
    driver.cuStreamSynchronize(NULL);
    for (int i = 0; i < batch->work.kernels; i++)
        if (batch->work.kernel[i].graph)
            driver.cuGraphExecDestroy(batch->work.kernel[i].graph);
    if (batch->uploaded)
        driver.cuEventDestroy(batch->uploaded);
    if (batch->outputs_ready)
        driver.cuEventDestroy(batch->outputs_ready);
    driver.cuMemFree(batch->memory);
    driver.cuMemFreeHost(batch->pinned);
    free(batch->work.value);
    free(batch->work.input);
    free(batch->work.kernel);
    free(batch);
}

static size_t get_padded_bytes(const Value *value) {
    return (size_t)round_up((int64_t)value_bytes(value), 4 * ALIGNMENT);
}

/* Assigns consecutive addresses from `start`, and returns the end. */
static size_t assign_consecutive_addresses(Value *const values[], int count, size_t start) {
    for (int i = 0; i < count; start += get_padded_bytes(values[i++]))
        values[i]->address = start;
    return start;
}

/* Memory reuse adds dependencies between kernels, so values share memory only if they would fill much of the GPU. */
static size_t plan_memory(Value **values, int count, size_t start) {
    size_t end = assign_consecutive_addresses(values, count, start);
    if (end <= driver.memory / MEMORY_REUSE_DIVISOR)
        return end;
    Lifetime *lifetimes = calloc((size_t)count + 1, sizeof *lifetimes);
    if (!lifetimes)
        return end;
    for (int i = 0; i < count; i++)
        lifetimes[i] = (Lifetime){get_padded_bytes(values[i]), values[i]->kernel, values[i]->last_reader, 0};
    size_t bytes = arena_layout(lifetimes, count);
    for (int i = 0; bytes != SIZE_MAX && i < count; i++)
        values[i]->address = start + lifetimes[i].offset;
    free(lifetimes);
    return bytes == SIZE_MAX ? end : start + bytes;
}

static void offset_addresses(Value *const values[], int count, CUdeviceptr base) {
    for (int i = 0; i < count; i++)
        values[i]->address += base;
}

static bool allocate_memory(Batch *batch, Error *error) {
    const Work *work = &batch->work;
    int count = 0, inputs = work->schedule->inputs, outputs = work->schedule->outputs;
    Value **values = calloc((size_t)work->values + 1, sizeof(Value *));
    if (!values)
        return fail(error, "not enough memory");
    for (int i = 0; i < work->kernels; i++)
        for (Value *fused_value = work->kernel[i].first; fused_value; fused_value = fused_value->next)
            if (fused_value->stored && !fused_value->output)
                values[count++] = fused_value;
    batch->input_bytes = assign_consecutive_addresses(work->input, inputs, 0);
    bool ok = device_allocate(&batch->memory, plan_memory(values, count, batch->input_bytes) + 1, error) &&
              DRIVER(error, cuMemAllocHost, (void **)&batch->pinned,
                     assign_consecutive_addresses(work->output, outputs, batch->input_bytes) + 1);
    offset_addresses(values, count, batch->memory);
    offset_addresses(work->input, inputs, batch->memory);
    offset_addresses(work->output, outputs, (CUdeviceptr)batch->pinned);
    free(values);
    return ok;
}

static bool upload_tensors(const Work *work, Error *error) {
    for (int i = 0; i < work->values && !work->value[i].operands; i++) {
        Value *value = &work->value[i];
        if (value->kind != VALUE_ARRAY || !value->tensor || !(value->stored || value->tensor->variable))
            continue;
        if (!mirror_upload(value->tensor, error))
            return false;
        value->address = mirror_address(value->tensor);
    }
    return true;
}

static Batch *batch_new(const Plan *plan, int64_t count, Error *error) {
    Batch *batch = calloc(1, sizeof *batch);
    if (!batch) {
        fail(error, "not enough memory");
        return NULL;
    }
    Work *work = &batch->work;
    *work = (Work){.schedule = plan->schedule, .count = count};
    if (lower_schedule(work, plan->constants, error) && group_values(work, error) && allocate_memory(batch, error) &&
        upload_tensors(work, error) && load_kernels(work, error) &&
        DRIVER(error, cuEventCreate, &batch->uploaded, CU_EVENT_DISABLE_TIMING) &&
        DRIVER(error, cuEventCreate, &batch->outputs_ready, CU_EVENT_DISABLE_TIMING) &&
        build_graphs(work, batch->outputs_ready, error))
        return batch;
    batch_free(batch);
    return NULL;
}

static Batch *find_or_create_batch(Plan *plan, int64_t count, Error *error) {
    int slot = 0;
    while (slot < MAX_CACHED_BATCHES - 1 && plan->batch[slot] && plan->batch[slot]->work.count != count)
        slot++;
    Batch *batch = plan->batch[slot];
    if (!batch || batch->work.count != count) {
        batch_free(batch);
        batch = plan->batch[slot] = batch_new(plan, count, error);
    }
    for (; batch && slot > 0; slot--) {
        plan->batch[slot] = plan->batch[slot - 1];
        plan->batch[slot - 1] = batch;
    }
    return batch;
}

static bool upload_inputs(const Batch *batch, const void *const inputs[], Error *error) {
    const Work *work = &batch->work;
    if (batch->input_bytes == 0)
        return true;
    if (!DRIVER(error, cuEventSynchronize, batch->uploaded))
        return false;
    for (int i = 0; i < work->schedule->inputs; i++)
        memcpy(batch->pinned + (work->input[i]->address - batch->memory), inputs[i], value_bytes(work->input[i]));
    return DRIVER(error, cuMemcpyHtoDAsync, batch->memory, batch->pinned, batch->input_bytes, NULL) &&
           DRIVER(error, cuEventRecord, batch->uploaded, NULL);
}

static bool has_failure(const char *const failures[], int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (failures[i])
            return true;
    return false;
}

static bool download_outputs(const Batch *batch, void *const outputs[], Error *error) {
    const Work *work = &batch->work;
    if (!DRIVER(error, cuEventSynchronize, batch->outputs_ready))
        return false;
    for (int i = 0; i < work->schedule->outputs; i++)
        memcpy(outputs[i], batch->pinned + (work->output[i]->address - (CUdeviceptr)batch->pinned),
               value_bytes(work->output[i]));
    return true;
}

static bool cuda_run(void *plan, int64_t count, const void *const inputs[], void *const outputs[],
                     const char **failures, Error *error) {
    const Batch *batch = find_or_create_batch(plan, count, error);
    if (!batch || !upload_tensors(&batch->work, error) || !upload_inputs(batch, inputs, error))
        return false;
    const Work *work = &batch->work;
    const Schedule *schedule = work->schedule;
    for (const Kernel *kernel = work->kernel; kernel < work->kernel + work->kernels; kernel++) {
        if (kernel->graph && !DRIVER(error, cuGraphLaunch, kernel->graph, NULL))
            return false;
        if (kernel->function)
            continue;
        if (!run_on_host(work, kernel->first, failures, error))
            return false;
        if (schedule->assignments && has_failure(failures, count))
            return true;
    }
    for (int i = 0; i < schedule->assignments; i++)
        schedule->assignment[i].variable->tensor->mirror->host_stale = true;
    return download_outputs(batch, outputs, error);
}

static void cuda_free(void *memory) {
    Plan *plan = memory;
    for (int i = 0; i < MAX_CACHED_BATCHES; i++)
        batch_free(plan->batch[i]);
    for (int id = 0; id < graph_size(plan->schedule->graph); id++)
        tensor_release(plan->constants[id]);
}

/* The constant stage runs once, on the CPU. */
static bool evaluate_constant(const Plan *plan, const Node *node, Error *error) {
    Tensor *result = plan->constants[node->id] = tensor_new(&node->shape, node->dtype, error);
    if (!result)
        return false;
    const char *failure = NULL;
    Call call = {node, 1, .out = result->data, .failure = &failure};
    for (int i = 0; i < node->inputs; i++) {
        const Node *input = node_skip_reshapes(node->in[i]);
        call.in[i] = (input->tensor ? input->tensor : plan->constants[input->id])->data;
    }
    return (node_run(&call) && !failure) || fail(error, "%s", failure ? failure : "not enough memory");
}

static void *cuda_plan(const Schedule *schedule, Error *error) {
    if (!driver_open(error))
        return NULL;
    Plan *plan = graph_allocate(schedule->graph, sizeof *plan);
    Tensor **constants = graph_allocate(schedule->graph, (size_t)graph_size(schedule->graph) * sizeof(Tensor *));
    if (!plan || !constants) {
        fail(error, "not enough memory");
        return NULL;
    }
    *plan = (Plan){.schedule = schedule, .constants = constants};
    for (int step = 0; step < schedule->first[STAGE_BEFORE]; step++)
        if (!evaluate_constant(plan, schedule->step[step], error)) {
            cuda_free(plan);
            return NULL;
        }
    return plan;
}

__attribute__((constructor)) static void register_backend(void) {
    static const Backend backend = {.plan = cuda_plan, .run = cuda_run, .free = cuda_free};
    cuda_backend = &backend;
}
