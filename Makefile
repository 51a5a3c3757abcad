PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Each worker imports JAX and PyTorch, so more than a few only cost memory.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo install test lint bench

demo: .venv/core.stamp
	$(BIN)/convert inspect examples/tiny-llama/run
	$(BIN)/convert orbax2hf examples/tiny-llama/run out/demo --config examples/tiny-llama/config.json --overwrite
	$(BIN)/convert verify out/demo --source examples/tiny-llama/run

install: .venv/dev.stamp

test: install
	$(BIN)/python -m pytest $(PARALLEL)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/exports.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@# pip does this for an ordinary install, and the benchmarks should start as fast as one.
	$(BIN)/python -m compileall -q converters cli
	@touch $@ .venv/core.stamp
