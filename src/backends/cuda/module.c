/* Compiles kernels with NVRTC, on all threads. A kernel is compiled once in a process, whichever programs use it. */
#include "backends/cuda/work.h"

#include "core/threads.h"

#include <nvrtc.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

/* clang-format off */
#define HEADERS(X)                                                                                                     \
    X(values, "backends/cuda/device/", "values.cuh")                                                                   \
    X(map, "backends/cuda/device/", "map.cuh")                                                                         \
    X(reduce, "backends/cuda/device/", "reduce.cuh")                                                                   \
    X(product, "backends/cuda/device/", "product.cuh")                                                                 \
    X(pointwise, "kernels/", "pointwise.def")                                                                          \
    X(special, "kernels/", "special.h")
/* clang-format on */

#define EMBED(name, directory, file)                                                                                   \
    __asm__(".pushsection .rodata\n" #name "_header: .incbin \"src/" directory file "\"\n.byte 0\n.popsection");       \
    extern const char name##_header[];
HEADERS(EMBED)

#define TEXT(name, directory, file) name##_header,
#define FILE_NAME(name, directory, file) file,
static const char *const header_texts[] = {HEADERS(TEXT)}, *const header_names[] = {HEADERS(FILE_NAME)};

typedef struct {
    char *source, name[NAME_BYTES];
    CUfunction function;
    bool queued;
    char *binary; /* between compiling and loading */
    Error error;
} Module;

static void *modules; /* a search tree, by source */

static int compare_sources(const void *a, const void *b) {
    return strcmp(((const Module *)a)->source, ((const Module *)b)->source);
}

static Module *find_or_add_module(const Work *work, int index) {
    Module *module = calloc(1, sizeof *module);
    if (!module)
        return NULL;
    module->source = kernel_source(work, index, module->name);
    Module **entry = module->source ? tsearch(module, &modules, compare_sources) : NULL;
    if (!entry || *entry != module) {
        free(module->source);
        free(module);
    }
    return entry ? *entry : NULL;
}

static void record_compile_error(Module *module, nvrtcProgram program, nvrtcResult result) {
    size_t bytes = 0;
    char *log = nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS ? calloc(bytes + 1, 1) : NULL;
    if (log)
        nvrtcGetProgramLog(program, log);
    fail(&module->error, "cuda: %s did not compile for architecture %d (%s): %s", module->name,
         driver.target_architecture, nvrtcGetErrorString(result), log ? log : "");
    free(log);
}

/* Leaves a binary or an error in the module. */
static bool compile_module(void *queue, int64_t index) {
    Module *module = ((Module **)queue)[index];
    if (interrupted)
        return !fail(&module->error, "interrupted");
    char target[32];
    bool native = driver.target_architecture == driver.architecture;
    (void)snprintf(target, sizeof target, "-arch=%s_%d", native ? "sm" : "compute", driver.target_architecture);
    const char *options[] = {target, "-std=c++17", "-default-device", "-w"};
    nvrtcProgram program = NULL;
    size_t bytes = 0;
    nvrtcResult result =
        nvrtcCreateProgram(&program, module->source, "kernel.cu", LENGTH(header_texts), header_texts, header_names);
    result = result ? result : nvrtcCompileProgram(program, LENGTH(options), options);
    result = result ? result : (native ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &bytes);
    module->binary = result ? NULL : malloc(bytes);
    if (module->binary)
        (native ? nvrtcGetCUBIN : nvrtcGetPTX)(program, module->binary);
    else
        record_compile_error(module, program, result ? result : NVRTC_ERROR_OUT_OF_MEMORY);
    nvrtcDestroyProgram(&program);
    return true;
}

static bool load_module(Module *module, Error *error) {
    CUmodule loaded;
    return (module->binary || fail(error, "%s", module->error.text)) &&
           DRIVER(error, cuModuleLoadData, &loaded, module->binary) &&
           DRIVER(error, cuModuleGetFunction, &module->function, loaded, module->name);
}

bool load_kernels(Work *work, Error *error) {
    Module **kernel_modules = calloc(2 * (size_t)work->kernels + 1, sizeof(Module *));
    if (!kernel_modules)
        return fail(error, "not enough memory");
    Module **queue = kernel_modules + work->kernels;
    int queued = 0;
    bool ok = true;
    for (int i = 0; ok && i < work->kernels; i++) {
        if (work->kernel[i].first->kind == VALUE_HOST)
            continue;
        kernel_modules[i] = find_or_add_module(work, i);
        ok = kernel_modules[i] || fail(error, "not enough memory");
        if (kernel_modules[i] && !kernel_modules[i]->function && !kernel_modules[i]->queued)
            (queue[queued++] = kernel_modules[i])->queued = true;
    }
    parallel_for(ok ? queued : 0, compile_module, queue);
    for (int i = 0; i < queued; i++) {
        ok = ok && load_module(queue[i], error);
        free(queue[i]->binary);
        queue[i]->binary = NULL;
        queue[i]->queued = false;
    }
    for (int i = 0; i < work->kernels; i++)
        work->kernel[i].function = kernel_modules[i] ? kernel_modules[i]->function : NULL;
    free(kernel_modules);
    return ok;
}
