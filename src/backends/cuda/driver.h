/* NVIDIA's driver, opened on first use. All work goes to the first visible GPU, in the order of its default stream. */
#pragma once

#include "core/tensor.h"

#include <cuda.h>

#if CUDA_VERSION < 11070
#error "bgi requires CUDA 11.7 or later: set CUDA_HOME to such a toolkit"
#endif

/* clang-format off */
#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceTotalMem)                           \
    X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuStreamSynchronize) X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) \
    X(cuMemFreeHost) X(cuMemcpyHtoD) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoH) X(cuModuleLoadData) X(cuModuleGetFunction)   \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) X(cuGraphCreate) X(cuGraphDestroy)       \
    X(cuGraphAddKernelNode) X(cuGraphAddEventRecordNode) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch)                \
    X(cuGraphExecDestroy)
/* clang-format on */

typedef struct {
#define MEMBER(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(MEMBER)
#undef MEMBER
    int architecture;        /* of the GPU: 90 for compute capability 9.0 */
    int target_architecture; /* NVRTC's newest up to the GPU's; an older one is compiled to PTX, for the driver's JIT */
    size_t memory;
} Driver;

extern Driver driver;

/* Loads the driver. Call it before using any field of `driver`. */
bool driver_open(Error *error);

bool driver_check(CUresult result, Error *error);
#define DRIVER(error, name, ...) driver_check(driver.name(__VA_ARGS__), error)

bool device_allocate(CUdeviceptr *address, size_t bytes, Error *error);

/* Creates or updates the GPU's copy of a tensor. Its address is valid for the lifetime of the tensor. */
bool mirror_upload(Tensor *tensor, Error *error);
CUdeviceptr mirror_address(const Tensor *tensor);
