PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-oldest lint docs wheel bench sweep

# Flags go in ARGS, as in: make run ARGS=--epochs=3
run: $(VENV)/.installed
	$(BIN)/python -m experiments.mnist --routing_iters=3 $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-oldest:
	$(MAKE) test VENV=.venv-oldest PINS="$$(sed -n 's/^    "\([^[>]*\).*>=\([0-9.]*\)".*/\1==\2/p' pyproject.toml | xargs)"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

wheel: $(VENV)/.installed-dev
	rm -rf dist
	$(BIN)/python -m build --quiet
	$(BIN)/python scripts/check_install.py dist/*.whl

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

sweep: $(VENV)/.installed
	$(BIN)/python -m benchmarks --suites=routing_sweep,network_sweep --rounds=3 $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]' $(PINS)
	touch $@ $(VENV)/.installed
