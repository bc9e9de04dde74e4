# Each target sets up what it needs, in .venv. PYTHON picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

C_SOURCES := $(shell find src -name '*.c')
C_FILES := $(shell find src tests -name '*.[ch]' -o -name '*.cpp')
# Python's calling conventions leave parameters unused.
C_FLAGS = -std=c11 -D_GNU_SOURCE=1 -Isrc -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror \
	-isystem $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')

.PHONY: demo test lint bench test-gpu clean

demo: $(VENV)/.core $(VENV)/.torch
	$(BIN)/tensorblame run -o $(VENV)/demo.tbt examples/leaky_training.py

test: $(VENV)/.core $(VENV)/.tools
	$(BIN)/python -m pytest
	tests/gpusim/run $(BIN)/python -m pytest tests/cuda

lint: $(VENV)/.core $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run -Werror $(C_FILES)
	for source in $(C_SOURCES); do $(CC) $(C_FLAGS) -O2 -c $$source -o /dev/null || exit 1; done
	echo $(C_SOURCES) | xargs -n 6 -P 2 sh -c '$(BIN)/clang-tidy --quiet "$$@" -- $(C_FLAGS)' tidy

bench: $(VENV)/.core $(VENV)/.torch
	tests/gpusim/run $(BIN)/python benchmarks/allocation_cost.py

# For a machine with a GPU and no network: it uses the torch and pytest that PYTHON already has.
test-gpu:
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no GPU here.")'
	$(PYTHON) setup.py --quiet build_ext --inplace --parallel 8
	status=0; export PYTHONPATH=$(CURDIR)/python; \
	$(PYTHON) tests/gpu/questions.py || status=1; \
	$(PYTHON) -m tensorblame doctor || status=1; \
	$(PYTHON) -m pytest tests/cuda -m 'not simulator' || status=1; \
	$(PYTHON) benchmarks/allocation_cost.py || status=1; \
	exit $$status

clean:
	rm -rf $(VENV) build python/*.egg-info python/tensorblame/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(shell find src -type f) setup.py pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.torch: | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch numpy
	touch $@

$(VENV)/.tools: requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt
	touch $@ $(VENV)/.torch
