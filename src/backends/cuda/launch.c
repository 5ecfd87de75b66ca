/* Builds CUDA graphs. A kernel depends only on those whose memory it touches, so the three terms of a critic's loss,
 * and the gradients of its layers, run concurrently. */
#include "backends/cuda/work.h"

typedef struct {
    CUgraphNode node;
    int dependency_count, *dependencies; /* the kernels that it follows directly */
    int last_dependent;                  /* the last kernel known to follow it, plus one */
} Vertex;

typedef struct {
    const Kernel *kernel;
    int kernels;
    Vertex *vertex;
    CUgraphNode *list;
    CUgraph graph;
} Builder;

static bool values_overlap(const Value *a, const Value *b) {
    return a->address < b->address + value_bytes(b) && b->address < a->address + value_bytes(a);
}

static bool kernels_conflict(const Kernel *a, const Kernel *b) {
    for (int i = 0; i < a->arrays; i++)
        for (int j = 0; j < b->arrays; j++)
            if ((a->written[i] || b->written[j]) && values_overlap(a->array[i], b->array[j]))
                return true;
    return false;
}

/* Omits a dependency that another implies, since each edge costs time at every launch. */
static bool find_dependencies(Builder *builder, int index) {
    Vertex *vertex = &builder->vertex[index];
    for (int earlier = index - 1; earlier >= 0; earlier--) {
        const Vertex *other = &builder->vertex[earlier];
        bool implied = other->last_dependent == index + 1;
        if (!implied && !kernels_conflict(&builder->kernel[index], &builder->kernel[earlier]))
            continue;
        for (int i = 0; i < other->dependency_count; i++)
            builder->vertex[other->dependencies[i]].last_dependent = index + 1;
        if (implied)
            continue;
        int *resized = realloc(vertex->dependencies, ((size_t)vertex->dependency_count + 1) * sizeof(int));
        if (!resized)
            return false;
        vertex->dependencies = resized;
        builder->list[vertex->dependency_count] = other->node;
        vertex->dependencies[vertex->dependency_count++] = earlier;
    }
    return true;
}

static bool add_kernel(Builder *builder, int index, Error *error) {
    const Kernel *kernel = &builder->kernel[index];
    const Value *first = kernel->first;
    void *arguments[MAX_ARRAYS];
    for (int i = 0; i < kernel->arrays; i++)
        arguments[i] = &kernel->array[i]->address;
    CUDA_KERNEL_NODE_PARAMS launch = {
        .func = kernel->function,
        .gridDimX = (unsigned)(first->blocks ? first->blocks : divide_up(kernel->total / kernel->width, BLOCK)),
        .gridDimY = (unsigned)first->parts,
        .gridDimZ = 1,
        .blockDimX = first->kind == VALUE_PRODUCT ? (unsigned)first->product.warps * WARP : BLOCK,
        .blockDimY = 1,
        .blockDimZ = 1,
        .kernelParams = arguments,
    };
    Vertex *vertex = &builder->vertex[index];
    return (find_dependencies(builder, index) || fail(error, "not enough memory")) &&
           DRIVER(error, cuGraphAddKernelNode, &vertex->node, builder->graph,
                  vertex->dependency_count ? builder->list : NULL, (size_t)vertex->dependency_count, &launch);
}

/* The event follows the outputs alone, so the caller can prepare its next batch while the rest of the graph runs. */
static bool add_event(Builder *builder, CUevent event, Error *error) {
    size_t count = 0;
    for (int i = 0; i < builder->kernels; i++)
        if (builder->kernel[i].writes_output)
            builder->list[count++] = builder->vertex[i].node;
    CUgraphNode node;
    return count == 0 || DRIVER(error, cuGraphAddEventRecordNode, &node, builder->graph, builder->list, count, event);
}

static bool build_graph(Kernel *kernel, int kernels, CUevent event, Error *error) {
    Builder builder = {kernel, kernels, calloc((size_t)kernels, sizeof(Vertex)),
                       calloc((size_t)kernels, sizeof(CUgraphNode)), NULL};
    bool ok = builder.vertex && builder.list;
    ok = ok ? DRIVER(error, cuGraphCreate, &builder.graph, 0) : fail(error, "not enough memory");
    for (int i = 0; ok && i < kernels; i++)
        ok = add_kernel(&builder, i, error);
    ok = ok && add_event(&builder, event, error) &&
         DRIVER(error, cuGraphInstantiateWithFlags, &kernel->graph, builder.graph, 0);
    if (builder.graph)
        driver.cuGraphDestroy(builder.graph);
    for (int i = 0; builder.vertex && i < kernels; i++)
        free(builder.vertex[i].dependencies);
    free(builder.vertex);
    free(builder.list);
    return ok;
}

bool build_graphs(Work *work, CUevent outputs_ready, Error *error) {
    for (int begin = 0, end = 0; begin < work->kernels; begin = ++end) {
        while (end < work->kernels && work->kernel[end].first->kind != VALUE_HOST)
            end++;
        if (end > begin && !build_graph(&work->kernel[begin], end - begin, outputs_ready, error))
            return false;
    }
    return true;
}
