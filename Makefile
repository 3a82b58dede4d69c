PYTHON ?= python3
BIN := .venv/bin

.PHONY: api demo test

demo: .venv/.core
	$(BIN)/python -m benchmarks.demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

api: .venv/.dev
	$(BIN)/pdoc --docformat numpy --no-show-source -o build/api \
		skal skal.active skal.evaluation skal.nets

.venv/.core: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install -q -e ".[dask,dev,plot,torch]"
	touch $@
