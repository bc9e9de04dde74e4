# Each target sets up what it needs, in VENV. docs/dev/development.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WORKERS ?= logical

# Each is CPYTHON-PYTORCH.
PAIRS ?= 3.10-2.4 3.11-2.6 3.12-2.9 3.13-2.14 3.14-newest
SUITE ?= test
# A release other than the one in VENV, for the wheel to run on as well.
OTHER_TORCH ?= 2.13.0
# Which of tests/cuda test-cuda runs, as pytest's -m takes it.
CUDA_MARKS ?=
# Where test-gpu saves its log, figures and traces.
OUT ?= build/test-gpu

# The tests that reach most directly into CPython and PyTorch. CI has time for no more.
HOOK_TESTS := tests/integration/api/test_api.py \
	$(patsubst %,tests/integration/record/test_%.py,capture holder_kinds holders shapes steps) \
	$(patsubst %,tests/contracts/test_%.py,compatibility torch_abi) \
	tests/integration/live/test_attach.py::test_a_main_thread_that_waits_for_another_is_no_obstacle
HOOK_CUDA_TESTS := $(patsubst %,tests/cuda/test_%.py,accounts block_maps cupti_use oom peak)
# All that depends on the version of CPython or PyTorch.
CORE_TESTS := $(HOOK_TESTS) tests/integration/record/test_bounds.py \
	$(patsubst %,tests/integration/diagnose/test_%.py,healthy leaks) \
	tests/safety/test_compiled.py tests/safety/test_threads_and_forks.py
# These fill the core's own tables, whichever version allocates.
CORE_TESTS += $(addprefix --deselect tests/integration/record/test_bounds.py::test_,many_sites very_many_blocks)
# Those have each kind of leak already, and the device does not change how its holder is found.
CORE_CUDA_TESTS := tests/cuda \
	--deselect tests/cuda/test_device_leaks.py::test_leak_is_named_and_its_fix_is_clean \
	--ignore tests/cuda/test_real_models.py
# test_fit.py has all that `fit` asks of PyTorch.
CORE_CUDA_TESTS += --ignore tests/cuda/test_fit_scripts.py --ignore tests/cuda/test_fit_frameworks.py
# The walkthrough's figures are those of one PyTorch.
CORE_CUDA_TESTS += --ignore tests/cuda/test_walkthrough.py

# Most modules of PyTorch and the tools are never imported, so each is compiled when it first is.
# Twice quiet leaves only its errors.
PIP := $(BIN)/python -m pip install --quiet --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Files go out in order, so the unit tests come last. By default the slow files of few tests would.
PYTEST := $(BIN)/python -m pytest -n $(WORKERS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# msgspec for each CPython, since a machine with a GPU may have neither it nor a network.
GPU_PACKAGES := build/gpu-packages
GPU_PATH = $(CURDIR)/python:$(CURDIR)/$(GPU_PACKAGES)/$(shell $(PYTHON) -c \
	'import sysconfig; print(sysconfig.get_python_version())')$${PYTHONPATH:+:$$PYTHONPATH}

ifdef TORCH
# Pip cannot know that transformers 5 refuses a PyTorch before 2.6.
TOOLS := -r tests/requirements.txt $(if $(filter newest,$(TORCH)),torch,'torch==$(TORCH).*') \
	$(if $(filter 2.4 2.5,$(TORCH)),'transformers<5')
else
TOOLS := -r requirements-dev.txt
endif

C_SOURCES := $(shell find src -name '*.c')
C_FILES := $(shell find src tests -name '*.[ch]' -o -name '*.cpp')
# Python's calling conventions leave parameters unused.
C_FLAGS = -std=c11 -D_GNU_SOURCE=1 -Isrc -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror \
	-isystem $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')

.PHONY: demo test test-cpu test-cuda test-unit test-core test-hooks test-install matrix sanitize \
	lint bench gpu-packages test-gpu test-gpu-simulated tools system-packages clean

demo: $(VENV)/.core $(VENV)/.torch
	$(BIN)/tensorblame run -o $(VENV)/demo.tbt examples/leaky_training.py

test-cpu test-cuda test-core test-hooks test-install test-gpu-simulated sanitize: \
	export OMP_NUM_THREADS = 1

test: $(VENV)/.core $(VENV)/.tools
	$(MAKE) --keep-going test-cpu test-cuda

test-cpu: $(VENV)/.core $(VENV)/.tools system-packages
	$(PYTEST)

test-cuda: $(VENV)/.core $(VENV)/.tools
	tests/gpusim/run $(PYTEST) tests/cuda -m '$(CUDA_MARKS)'

test-unit: $(VENV)/.core $(VENV)/.tools
	$(BIN)/python -m pytest tests/unit tests/corpus

test-core: $(VENV)/.core $(VENV)/.tools
	$(PYTEST) $(CORE_TESTS); status=$$?; tests/gpusim/run $(PYTEST) $(CORE_CUDA_TESTS) && exit $$status

test-hooks: $(VENV)/.core $(VENV)/.tools
	$(PYTEST) $(HOOK_TESTS); status=$$?; tests/gpusim/run $(PYTEST) $(HOOK_CUDA_TESTS) && exit $$status

test-install: $(VENV)/.core $(VENV)/.tools $(VENV)/.torch-$(OTHER_TORCH)
	OTHER_TORCH_FOLDER=$(abspath $(VENV))/torch-$(OTHER_TORCH)/site-packages \
		$(BIN)/python -m pytest tests/install

matrix:
	@failed=; for pair in $(PAIRS); do \
		echo "CPython $${pair%-*} with PyTorch $${pair#*-}"; \
		python=$$(tools/find-python $${pair%-*}) && \
		$(MAKE) $(SUITE) PYTHON="$$python" VENV=$(VENV)-$$pair TORCH=$${pair#*-} || \
		failed="$$failed $$pair"; \
	done; \
	test -z "$$failed" || { echo "These pairs failed:$$failed" >&2; exit 1; }

sanitize: $(VENV)/.core $(VENV)/.tools
	$(BIN)/python -m pytest tests/sanitize

lint: $(VENV)/.core $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run -Werror $(C_FILES)
	for source in $(C_SOURCES); do $(CC) $(C_FLAGS) -O2 -c $$source -o /dev/null || exit 1; done
	echo $(C_SOURCES) | xargs -n 6 -P 2 sh -c '$(BIN)/clang-tidy --quiet "$$@" -- $(C_FLAGS)' tidy

bench: $(VENV)/.core $(VENV)/.tools $(VENV)/.memray
	$(BIN)/python benchmarks/run_all.py

gpu-packages: | $(BIN)/python
	rm -rf $(GPU_PACKAGES)
	for version in 3.10 3.11 3.12 3.13 3.14; do \
		$(PIP) --only-binary :all: --python-version $$version --target $(GPU_PACKAGES)/$$version \
			msgspec || exit 1; \
	done

# For a machine with a GPU and no network: it uses the torch and pytest that PYTHON already has.
test-gpu:
	@PYTHONPATH=$(GPU_PATH) $(PYTHON) -c 'import msgspec' 2>/dev/null || { echo "$(PYTHON) lacks" \
		"msgspec. Run 'make gpu-packages' where there is a network, and bring $(GPU_PACKAGES)." >&2; \
		exit 1; }
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no GPU here.")'
	$(BUILD_SETTINGS) $(PYTHON) setup.py --quiet build_ext --inplace --parallel 8
	PYTHONPATH=$(GPU_PATH) $(PYTHON) tests/gpu/run.py "$(OUT)"

# The same, on a machine like the usual rented one, so that no GPU is spent on a broken test.
# The core is in place already, and other tests may be loading it.
test-gpu-simulated: $(VENV)/.core $(VENV)/.tools
	GPUSIM_DEVICES=1 GPUSIM_MEMORY_MIB=81920 GPUSIM_CAPABILITY=9.0 PYTHONPATH=$(CURDIR)/tests/gpu/absent \
		tests/gpusim/run $(BIN)/python -c 'import os, sys; os.execvp(sys.argv[1], sys.argv[1:])' \
		$(MAKE) test-gpu PYTHON=$(BIN)/python OUT=build/test-gpu-simulated \
		BUILD_SETTINGS=TENSORBLAME_NO_CORE=1

tools: $(VENV)/.tools

system-packages:
	tools/install-package chromium 'the HTML report' chromium-browser
	tools/install-package gdb attach
	tools/install-package libjemalloc2 "other mallocs"
	tools/install-package libtcmalloc-minimal4 "other mallocs"

clean:
	rm -rf $(VENV) $(VENV)-3.* build python/*.egg-info python/tensorblame/*.so

$(BIN)/python:
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/.core: $(shell find src -type f) setup.py pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.torch: | $(BIN)/python
	$(PIP) torch numpy
	touch $@

$(VENV)/.tools: requirements-dev.txt tests/requirements.txt | $(BIN)/python
	$(PIP) $(TOOLS)
	touch $@ $(VENV)/.torch

$(VENV)/.torch-%: | $(BIN)/python
	rm -rf $(VENV)/torch-$*
	$(PIP) --target $(VENV)/torch-$*/site-packages torch==$* numpy
	touch $@

$(VENV)/.memray: | $(BIN)/python
	$(PIP) memray
	touch $@
