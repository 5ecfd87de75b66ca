# The build. BUILD names the object directory and BINARY the executable, so that build variants stay separate.
BUILD ?= build/release
BINARY ?= bgi
CFLAGS ?= -O2 -g
PREFIX ?= /usr/local
FONT ?= /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf
.DEFAULT_GOAL := $(BINARY)
.DELETE_ON_ERROR:
.SUFFIXES:

VERSION := $(shell sed -n 's/^.define VERSION "\(.*\)"/\1/p' src/bind/system.c)
LIBRARIES := lua5.4 openblas libpng stb jansson libdeflate libzip matio hdf5 libtiff-4 libjpeg libedit libxxhash
# The MPI libraries to build for, by their names in pkg-config; MPI= builds without.
MPI := $(shell for name in ompi-c mpich; do pkg-config --exists $$name 2>/dev/null && echo $$name; done)
ISAS := baseline $(if $(findstring x86_64,$(shell $(CC) -dumpmachine 2>/dev/null)),avx2 avx512)
FLAGS_avx2 := -mavx2 -mfma
FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512
KERNEL_FLAGS := -O3 -ffp-contract=fast -fno-trapping-math
ifneq ($(findstring clang,$(shell $(CC) --version 2>/dev/null)),)
# Clang would contract multiply-adds in the clones of WIDEST_VECTORS, whose results must be equal. It also warns
# that the loops over lgamma and polygamma, which have no vector form, stay scalar.
COMPILER_FLAGS := -ffp-contract=off
KERNEL_FLAGS += -Wno-pass-failed
else
# GCC's default cost model at -O2 vectorizes few loops.
COMPILER_FLAGS := -fvect-cost-model=dynamic
endif
COMPILE := -std=c11 -D_GNU_SOURCE -fopenmp-simd -fno-math-errno -Wall -Wextra -Isrc -I$(BUILD) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
# libnifti2 has no pkg-config file.
NIFTI_FLAGS ?= -isystem /usr/include/nifti
LDLIBS := -Wl,--as-needed $(shell pkg-config --libs $(LIBRARIES) 2>/dev/null) -lcsv -lmetis -lnifti2 -lm

SOURCES := $(sort $(filter-out src/cluster/mpi.c,$(wildcard src/*/*.c src/backends/cpu/*.c)))
VECTOR_SOURCES := $(filter %.isa.c,$(SOURCES))
LIBRARY := $(sort $(shell find lua -name '*.lua'))
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %.isa.c,$(SOURCES))) $(BUILD)/embedded.o \
	$(foreach isa,$(ISAS),$(VECTOR_SOURCES:%.isa.c=$(BUILD)/%.$(isa).o)) $(MPI:%=$(BUILD)/mpi/%.o)
C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/c/*_test.c))
OBJECT_LIST := build/$(notdir $(BINARY)).objects

ifeq ($(CUDA),1)
include src/backends/cuda/cuda.mk
endif

LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $(filter %.o %.a,$^) $(LDLIBS)

$(BINARY): $(OBJECTS) $(OBJECT_LIST)
	$(LINK)

# C tests link against the layers below bind.
$(BUILD)/engine.a: $(filter-out $(BUILD)/src/bind/% $(BUILD)/src/host/%,$(OBJECTS)) $(OBJECT_LIST)
	@rm -f $@
	$(AR) qcs $@ $(filter %.o,$^)

$(C_TESTS): %: %.o $(BUILD)/engine.a
	$(LINK) -lcmocka

libraries:
	@pkg-config --exists $(LIBRARIES) || { echo "Libraries are missing; 'make packages' installs them."; exit 1; }

$(BUILD)/src/io/nifti.o: COMPILE += $(NIFTI_FLAGS)

$(BUILD)/%.o: %.c | libraries $(BUILD)/ops.def $(BUILD)/modules.def
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(COMPILER_FLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

define vector_rule
$(BUILD)/%.$(1).o: %.isa.c | libraries
	@mkdir -p $$(@D)
	$$(CC) $$(COMPILE) $$(CFLAGS) $$(KERNEL_FLAGS) $$(FLAGS_$(1)) -DISA=$(1) -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call vector_rule,$(isa))))

# MPI is not linked: under a launcher the program opens libNAME.so.MAJOR, which needs no development package.
mpi_name = $(patsubst -l%,lib%.so,$(firstword $(shell pkg-config --libs-only-l $(1))))
mpi_file = $(basename $(basename $(realpath $(shell pkg-config --variable=libdir $(1))/$(call mpi_name,$(1)))))
mpi_flags = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(1))) -DMPI_LIBRARY='"$(call mpi_file,$(1))"'

$(MPI:%=$(BUILD)/mpi/%.o): $(BUILD)/mpi/%.o: src/cluster/mpi.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE) $(call mpi_flags,$*) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/embedded.o: scripts/embed $(wildcard $(FONT)) $(LIBRARY) $(BUILD)/library.list | libraries
	@scripts/embed $(FONT) $(LIBRARY) | $(CC) -c -x assembler -o $@ -

# Lists are regenerated on every run and rewritten only when they change, so removing a file rebuilds its dependents.
update = @mkdir -p $(@D); $(1) > $@.new; cmp -s $@.new $@ && rm $@.new || mv $@.new $@
definitions = sed -n 's/$(1)/$(2)/p' $(sort $(wildcard $(3))) /dev/null

$(OBJECT_LIST): FORCE
	$(call update,echo $(OBJECTS))

$(BUILD)/library.list: FORCE
	$(call update,echo $(LIBRARY))

# The lists of operations and of Lua modules come from their definitions, so adding one touches one file.
$(BUILD)/ops.def: FORCE
	$(call update,$(call definitions,^const Op op_\([a-z0-9_]*\) =.*,OP(\1),src/ops/*.c))

$(BUILD)/modules.def: FORCE
	$(call update,$(call definitions,^int bind_open_\([a-z0-9_]*\).lua_State.*,MODULE(\1),src/bind/*.c src/host/*.c))

# Packages are installed before a second make reads their flags.
SUBMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

packages:
	@scripts/install-packages build

run: packages
	+@$(SUBMAKE) -s $(BINARY)
	./$(BINARY) experiments/thermal.lua

test:
	@scripts/install-packages build test
	+@$(SUBMAKE) -s $(BINARY) $(C_TESTS)
	@scripts/run-tests ./$(BINARY) $(C_TESTS)

# Builds with AddressSanitizer and UBSan. `sanitize` runs the tests except whole experiments. An oversized allocation
# must return NULL instead of aborting.
SANITIZED := BUILD=build/sanitize BINARY=bgi-sanitize KERNEL_FLAGS=-ffp-contract=fast \
	CFLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer'

sanitize:
	@SKIP_TAG=long ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=16:malloc_context_size=4 \
		$(MAKE) --no-print-directory $(SANITIZED) test

ifneq ($(BINARY),bgi-sanitize)
bgi-sanitize: FORCE
	@$(MAKE) --no-print-directory $(SANITIZED)
endif

# The executable finds share/bgi relative to its own path, so an installed tree is relocatable.
install: ROOT = $(DESTDIR)$(PREFIX)
install: packages
	+@$(SUBMAKE) -s $(BINARY)
	install -D $(BINARY) "$(ROOT)/bin/bgi"
	install -D -m 644 -t "$(ROOT)/share/man/man1" docs/bgi.1
	install -D -m 644 -t "$(ROOT)/share/doc/bgi" LICENSE $(wildcard README.md docs/*.md)
	./$(BINARY) scripts/reference.lua annotations > $(BUILD)/bgi.lua
	install -D -m 644 -t "$(ROOT)/share/bgi/annotations" $(BUILD)/bgi.lua
	@for file in $$(find $(wildcard experiments assets) /dev/null -type f); do \
		install -D -m 644 $$file "$(ROOT)/share/bgi/$$file" || exit; done

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/bgi share/bgi share/doc/bgi share/man/man1/bgi.1

REFERENCE_PAGES := reference reference-wildfire reference-discs

docs: $(BINARY)
	@for page in $(REFERENCE_PAGES); do ./$(BINARY) scripts/reference.lua $$page > $(BUILD)/$$page.md && \
		cp $(BUILD)/$$page.md docs/$$page.md || exit; done

# Benchmarks every feature against its fastest peer. Both sides choose their own BLAS kernels.
bench: $(BINARY)
	@env -u OPENBLAS_CORETYPE ./$(BINARY) bench/speed.lua $(ARGS)

# A source archive of the last commit.
dist:
	@mkdir -p dist
	git archive --prefix=bgi-$(VERSION)/ -o dist/bgi-$(VERSION).tar.gz HEAD

clean:
	rm -rf build dist bgi bgi-sanitize

include scripts/lint.mk

.PHONY: FORCE libraries packages run test sanitize install uninstall docs bench dist clean
-include $(OBJECTS:.o=.d) $(C_TESTS:=.d)
