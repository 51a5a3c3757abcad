PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Each worker imports JAX and PyTorch, so more than a few only cost memory.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

# The programs that load an export. Set these two to use installs of your own.
CONSUMERS := $(CURDIR)/.consumers
export LLAMA_CPP_BIN ?= $(CONSUMERS)/llama.cpp/bin
export VLLM_SITE ?= $(CONSUMERS)/vllm
OWN_CONSUMERS := $(filter $(CONSUMERS)/%,$(LLAMA_CPP_BIN).stamp $(VLLM_SITE).stamp)
CONSUMER_TESTS ?= tests/consumers

.PHONY: demo install test test-consumers lint bench

demo: .venv/core.stamp
	$(BIN)/convert inspect examples/tiny-llama/run
	$(BIN)/convert orbax2hf examples/tiny-llama/run out/demo --config examples/tiny-llama/config.json --overwrite
	$(BIN)/convert verify out/demo --source examples/tiny-llama/run

install: .venv/dev.stamp

test: install
	$(BIN)/python -m pytest $(PARALLEL)

test-consumers: install $(OWN_CONSUMERS)
	$(BIN)/python -m pytest $(CONSUMER_TESTS)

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

$(CONSUMERS)/llama.cpp/bin.stamp:
	@command -v micromamba > /dev/null || { echo "Install micromamba, or set LLAMA_CPP_BIN to llama.cpp's programs."; exit 1; }
	rm -rf "$(@D)"
	micromamba create --quiet --yes --prefix "$(@D)" --override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
	@touch "$@"

$(CONSUMERS)/vllm.stamp: tests/consumers/vllm-requirements.txt | $(BIN)/python
	rm -rf "$(CONSUMERS)/vllm"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target "$(CONSUMERS)/vllm" --requirement $<
	@touch "$@"
