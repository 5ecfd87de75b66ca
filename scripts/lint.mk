# `make lint` and `make format`, on everything or on FILES="a.c b.lua".
FILES ?= $(shell find $(wildcard src lua tests experiments bench scripts .ci) -type f)
C_FILES := $(filter %.c %.h %.cu %.cuh,$(FILES))
LUA_FILES := $(filter %.lua,$(FILES))
TYPED_FILES := $(filter lua/% experiments/% bench/%,$(LUA_FILES))
LIBRARY_FILES := $(filter lua/%,$(LUA_FILES))
PYTHON_FILES := $(filter %.py,$(FILES))
SHELL_FILES := $(filter-out %.mk %.lua,$(filter scripts/% .ci/%,$(FILES)))
TIDY_STAMPS := $(patsubst %.c,build/lint/%.tidy,$(filter-out src/backends/cuda/% tests/cuda/% bench/peers/%,$(filter %.c,$(FILES))))

# Debian does not package these two. They are pinned because each release formats or warns differently.
LINTER_PACKAGES := lua-language-server=3.17.1 ruff=0.14
LINTERS ?= $(HOME)/.cache/bgi-linters/$(firstword $(shell echo $(LINTER_PACKAGES) | cksum))/bin
FORMAT_LUA := $(LINTERS)/lua-language-server $(CURDIR)/scripts/format.lua

linters:
	@scripts/install-packages build test mpi lint
	@test -x $(LINTERS)/ruff || micromamba create -q -y -p $(dir $(LINTERS)) -c conda-forge $(LINTER_PACKAGES)

CHECKS := lint-types lint-c lint-c-format lint-lua lint-lua-format lint-layers lint-scripts \
	$(if $(filter file,$(origin FILES)),lint-reference)

lint: linters
	+@$(SUBMAKE) -s -k -Otarget $(CHECKS)

format: linters
	$(if $(C_FILES),@clang-format -i $(C_FILES))
	$(if $(LUA_FILES),@$(FORMAT_LUA) write $(LUA_FILES))
	$(if $(PYTHON_FILES),@$(LINTERS)/ruff format -q --no-cache --line-length 120 $(PYTHON_FILES))

lint-c: $(TIDY_STAMPS)

lint-c-format:
	$(if $(C_FILES),@clang-format --dry-run -Werror $(C_FILES))

lint-lua-format:
	$(if $(LUA_FILES),@$(FORMAT_LUA) check $(LUA_FILES))

lint-lua:
	$(if $(LUA_FILES),@luacheck --no-color --formatter plain $(LUA_FILES))

# The type checker reads the whole project whichever files are named. Its report is reduced to one line per finding.
SUMMARIZE := sed -nE 's/.*\r//; s/\x1b\[[0-9;]*m//g; /^[^ ]/p'
lint-types:
	@mkdir -p build/lint
	$(if $(TYPED_FILES),@$(LINTERS)/lua-language-server --check=. --checklevel=Warning --check_format=pretty \
		--logpath=build/lint > build/lint/types.log || { $(SUMMARIZE) build/lint/types.log; exit 1; })

lint-layers: $(BINARY)
	$(if $(LIBRARY_FILES),@./$(BINARY) scripts/check_layers.lua $(LIBRARY_FILES))

lint-scripts:
	$(if $(SHELL_FILES),@shellcheck $(SHELL_FILES))
	$(if $(PYTHON_FILES),@$(LINTERS)/ruff check -q --no-cache --line-length 120 $(PYTHON_FILES))
	$(if $(PYTHON_FILES),@$(LINTERS)/ruff format -q --diff --no-cache --line-length 120 $(PYTHON_FILES))

lint-reference: $(BINARY)
	@for page in $(REFERENCE_PAGES); do ./$(BINARY) scripts/reference.lua $$page | cmp -s - docs/$$page.md || \
		{ echo "docs/$$page.md is stale; run 'make docs'"; exit 1; }; done

# A file is checked again only when it or one of its headers changes. A kernel is checked for the widest ISA.
build/lint/%.isa.tidy: COMPILE += -DISA=$(lastword $(ISAS)) $(FLAGS_$(lastword $(ISAS)))
build/lint/src/cluster/mpi.tidy: COMPILE += $(call mpi_flags,$(firstword $(MPI) ompi-c))
build/lint/src/io/nifti.tidy: COMPILE += $(NIFTI_FLAGS)
build/lint/%.tidy: %.c .clang-tidy | $(BUILD)/ops.def $(BUILD)/modules.def
	@mkdir -p $(@D)
	@$(CC) $(COMPILE) -Werror -fsyntax-only -MMD -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(COMPILE) -fno-caret-diagnostics -Wno-unknown-pragmas
	@touch $@

.PHONY: linters lint format $(CHECKS)
-include $(TIDY_STAMPS:=.d)
