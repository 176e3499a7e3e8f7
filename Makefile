PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Stamps of the two installs: what users need, and what tests need on top of it.
ENV := $(VENV)/.installed
DEV_ENV := $(VENV)/.installed-dev

.DEFAULT_GOAL := demo
.PHONY: test lint gpu-inputs test-gpu bench-gpu

$(ENV): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[compiler,plot]'
	touch $@

$(DEV_ENV): requirements-dev.txt | $(ENV)
	$(BIN)/python -m pip install --quiet --requirement $<
	touch $@

test: $(ENV) $(DEV_ENV)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(ENV) $(DEV_ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The GPU's machine may have no network, so these two install nothing and run in $(PYTHON), under
# any WRAPPER such as compute-sanitizer. `make gpu-inputs` fills build/gpu for them beforehand.
ON_GPU = PYTHONPATH=runtime:compiler$${PYTHONPATH:+:$$PYTHONPATH} $(WRAPPER) $(PYTHON)

gpu-inputs: $(ENV)
	$(BIN)/python benchmarks/gpu_inputs.py

test-gpu:
	ARCLOOM_TEST_GPU=1 $(ON_GPU) -m pytest $(ARGS)

bench-gpu:
	$(ON_GPU) benchmarks/gpu.py $(ARGS)

# `make recipe-NAME` runs recipes/NAME.py and `make bench-NAME` benchmarks/NAME.py, with ARGS.
recipe-%: recipes/%.py $(ENV) $(DEV_ENV)
	$(BIN)/python $< $(ARGS)

bench-%: benchmarks/%.py $(ENV) $(DEV_ENV)
	$(BIN)/python $< $(ARGS)

-include recipes/graph.mk
