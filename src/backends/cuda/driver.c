#include "backends/cuda/driver.h"

#include <dlfcn.h>
#include <nvrtc.h>

Driver driver;

bool driver_check(CUresult result, Error *error) {
    const char *reason = NULL;
    if (result == CUDA_SUCCESS)
        return true;
    if (result == CUDA_ERROR_NO_DEVICE)
        return fail(error, "cuda: no GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
    driver.cuGetErrorString(result, &reason);
    return fail(error, "cuda: %s (driver error %d)", reason ? reason : "unknown failure", (int)result);
}

/* cuda.h renames functions to their current versions, so a name is expanded before it is quoted. */
#define QUOTE(name) #name

/* Within a major version of CUDA, any driver runs the machine code of any toolkit. */
static bool check_driver_version(void *library, Error *error) {
    __typeof__(cuDriverGetVersion) *get_version = dlsym(library, "cuDriverGetVersion");
    int version = 0;
    if (get_version)
        get_version(&version);
    if (version / 1000 >= CUDA_VERSION / 1000)
        return true;
    return fail(error,
                "cuda: the driver supports CUDA %d.%d, but bgi was built with CUDA %d: update the driver, rebuild with "
                "an older toolkit in CUDA_HOME, or use --device cpu",
                version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
}

static bool load_functions(Error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return fail(error, "cuda: NVIDIA's driver was not found (%s): install it, or use --device cpu", dlerror());
    if (!check_driver_version(library, error))
        return false;
    const char *missing = NULL;
#define LOAD(name) missing = (driver.name = dlsym(library, QUOTE(name))) ? missing : QUOTE(name);
    DRIVER_FUNCTIONS(LOAD)
#undef LOAD
    return !missing || fail(error, "cuda: the driver lacks the function %s: update it, or use --device cpu", missing);
}

static bool select_target_architecture(int architecture, Error *error) {
    enum { MAX_ARCHITECTURES = 64 };
    int count = 0, supported[MAX_ARCHITECTURES]; /* in ascending order */
    if (nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count < 1 || count > MAX_ARCHITECTURES ||
        nvrtcGetSupportedArchs(supported) != NVRTC_SUCCESS)
        return fail(error, "cuda: NVRTC did not list its architectures");
    if (architecture < supported[0])
        return fail(error,
                    "cuda: the GPU has compute capability %d.%d, but CUDA %d requires at least %d.%d: rebuild with an "
                    "older toolkit in CUDA_HOME, or use --device cpu",
                    architecture / 10, architecture % 10, CUDA_VERSION / 1000, supported[0] / 10, supported[0] % 10);
    for (int i = 0; i < count && supported[i] <= architecture; i++)
        driver.target_architecture = supported[i];
    return true;
}

bool driver_open(Error *error) {
    if (driver.architecture)
        return true;
    CUdevice device;
    CUcontext context;
    int major, minor;
    if (!(load_functions(error) && DRIVER(error, cuInit, 0) && DRIVER(error, cuDeviceGet, &device, 0) &&
          DRIVER(error, cuDevicePrimaryCtxRetain, &context, device) && DRIVER(error, cuCtxSetCurrent, context) &&
          DRIVER(error, cuDeviceTotalMem, &driver.memory, device) &&
          DRIVER(error, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) &&
          DRIVER(error, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) &&
          select_target_architecture(10 * major + minor, error)))
        return false;
    driver.architecture = 10 * major + minor;
    return true;
}

bool device_allocate(CUdeviceptr *address, size_t bytes, Error *error) {
    CUresult result = driver.cuMemAlloc(address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return fail(error, "cuda: out of GPU memory allocating %zu MB (the total is %zu MB): use a smaller batch",
                    (bytes >> 20) + 1, driver.memory >> 20);
    return driver_check(result, error);
}

typedef struct {
    Mirror mirror;
    CUdeviceptr address;
} DeviceMirror;

CUdeviceptr mirror_address(const Tensor *tensor) {
    return ((const DeviceMirror *)tensor->mirror)->address;
}

static bool mirror_fetch(Tensor *tensor, Error *error) {
    return DRIVER(error, cuMemcpyDtoH, tensor->data, mirror_address(tensor), tensor_bytes(tensor));
}

static void mirror_release(Mirror *mirror) {
    driver.cuStreamSynchronize(NULL);
    driver.cuMemFree(((DeviceMirror *)mirror)->address);
    free(mirror);
}

static bool mirror_attach(Tensor *tensor, Error *error) {
    DeviceMirror *copy = malloc(sizeof *copy);
    if (!copy)
        return fail(error, "not enough memory");
    if (!device_allocate(&copy->address, tensor_bytes(tensor), error)) {
        free(copy);
        return false;
    }
    copy->mirror = (Mirror){mirror_fetch, mirror_release, .device_stale = true};
    tensor->mirror = &copy->mirror;
    return true;
}

bool mirror_upload(Tensor *tensor, Error *error) {
    if (!tensor->mirror && !mirror_attach(tensor, error))
        return false;
    if (tensor->mirror->device_stale)
        tensor->mirror->device_stale =
            !DRIVER(error, cuMemcpyHtoD, mirror_address(tensor), tensor->data, tensor_bytes(tensor));
    return !tensor->mirror->device_stale;
}
