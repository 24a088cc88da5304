PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

KERNELS := $(wildcard capsjax/native/kernels/*)
MARKS ?= not slow
DEV = --quiet --editable '.[dev]' $(PINS)

# Without its byte code, each of the tests' processes would compile every library that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test test-slow test-jax test-oldest lint docs wheel bench sweep accelerator compile-gpu

# Flags go in ARGS, as in: make run ARGS=--epochs=3
run: $(VENV)/.installed
	$(BIN)/python -m experiments.mnist --routing_iters=3 $(ARGS)

install: $(VENV)/.installed-dev

test: install
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "$(MARKS)" $(ARGS)

test-slow:
	$(MAKE) test MARKS=slow

test-jax:
	CAPSJAX_NATIVE=0 $(MAKE) test MARKS="not slow and not pure_jax" ARGS="tests/core tests/model tests/release"

test-oldest:
	$(MAKE) test MARKS= VENV=.venv-oldest PINS="$$(sed -n 's/^    "\([^[>]*\).*>=\([0-9.]*\)".*/\1==\2/p' pyproject.toml | xargs)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)
	$(BIN)/python -W error::UserWarning -c 'import pathlib, tempfile; from capsjax.native import build; \
	    folder = tempfile.TemporaryDirectory(); build.build(pathlib.Path(folder.name))'

docs: install
	$(BIN)/python -m scripts.gather_site
	$(BIN)/zensical build --clean --strict

wheel: install
	rm -rf dist
	$(BIN)/python -m build --quiet
	$(BIN)/python scripts/check_install.py dist/*.whl git+file://$(CURDIR) .

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

sweep: $(VENV)/.installed
	$(BIN)/python -m benchmarks --suites=routing_sweep,network_sweep,image_sweep --rounds=3 $(ARGS)

# It installs nothing, and so uses the Python that has JAX for this machine's devices.
accelerator:
	$(PYTHON) -m scripts.check_accelerator $(ARGS)

# The plugin is kept apart, or every other command would look for a GPU.
compile-gpu: install
	version=$$($(BIN)/python -c 'import jax; print(jax.__version__)'); $(BIN)/python -m pip install --quiet --upgrade \
	    --no-deps --target $(VENV)/cuda jax-cuda13-pjrt==$$version jax-cuda13-plugin==$$version
	PYTHONPATH=$(VENV)/cuda $(BIN)/python -m scripts.compile_for_gpus

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.installed: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# uv takes a fraction of pip's time, but only pip knows of a mirror in pip's settings.
$(VENV)/.installed-dev: pyproject.toml $(KERNELS) | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --reinstall-package capsjax $(DEV) || $(BIN)/python -m pip install $(DEV)
	touch $@ $(VENV)/.installed

$(VENV)/.installed-%: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.installed
