/* A libcuda.so.1 with no GPU behind it. It reports the version MOCK_DRIVER_VERSION and the architecture
 * MOCK_ARCHITECTURE, and at the first kernel it prints the kind of code that it was given and exits. */
#include "backends/cuda/driver.h"

#include <stdio.h>
#include <string.h>

static int get_setting(const char *name, int default_value) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : default_value;
}

CUresult cuDriverGetVersion(int *version) {
    *version = get_setting("MOCK_DRIVER_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    (void)device;
    int architecture = get_setting("MOCK_ARCHITECTURE", 80);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? architecture / 10 : architecture % 10;
    return CUDA_SUCCESS;
}

/* NVRTC asks the driver for the private functions of its cache, and does without them. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)table, (void)id;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    (void)module;
    bool is_elf = strncmp(image, "\177ELF", 4) == 0;
    puts(is_elf ? "machine code" : strstr(image, "\n.target sm_") ? "PTX" : "unknown");
    exit(EXIT_SUCCESS);
}

/* The linker makes every other function of the driver an alias of this one. */
CUresult return_success(void) {
    return CUDA_SUCCESS;
}
