PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/.core
	$(BIN)/python -m benchmarks.demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

.venv/.core: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install -q -e ".[dask,dev,plot,torch]"
	touch $@
