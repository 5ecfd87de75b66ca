# The GPU backend, for `make CUDA=1`. It is plain C: NVRTC compiles the kernels when a program first runs, and the
# driver is opened then too, so the binary starts on a machine without one. All other objects are the default build's.
CUDA_HOME ?= /usr/local/cuda
CUDA_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard src/backends/cuda/*.c)))
LDLIBS += -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lnvrtc -ldl
OBJECTS += $(CUDA_OBJECTS)

$(CUDA_OBJECTS): COMPILE += -isystem $(CUDA_HOME)/include
$(CUDA_OBJECTS): $(BUILD)/cuda.list
$(BUILD)/src/backends/cuda/module.o: $(wildcard src/backends/cuda/device/*) src/kernels/pointwise.def src/kernels/special.h

$(BUILD)/cuda.list: FORCE
	$(call update,echo $(realpath $(CUDA_HOME)))

# The mock defines a few functions. The others that bgi loads, under the names that cuda.h gives them, only succeed.
MOCK_DRIVER := $(BUILD)/mock-driver/libcuda.so.1
$(MOCK_DRIVER): tests/cuda/mock_driver.c src/backends/cuda/driver.h $(BUILD)/cuda.list
	@mkdir -p $(@D)
	printf '#include "backends/cuda/driver.h"\n#define ALIAS(name) PROVIDE(name = return_success); EXTERN(name);\nDRIVER_FUNCTIONS(ALIAS)' | \
		$(CC) -E -P -Isrc -isystem $(CUDA_HOME)/include - | tail -n 1 > $@.ld
	$(CC) -std=c11 -Wall -Wextra -Isrc -isystem $(CUDA_HOME)/include -shared -fPIC -o $@ $< $@.ld

test-cuda: $(BINARY) $(MOCK_DRIVER)
	@BGI_MOCK_DRIVER=$(abspath $(dir $(MOCK_DRIVER))) SPECS=tests/cuda_spec.lua scripts/run-tests ./$(BINARY)

.PHONY: test-cuda
