PYTHON ?= python3
BIN := .venv/bin

.PHONY: api demo gpu label-studio test

demo: .venv/.core
	$(BIN)/python -m benchmarks.demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

gpu: .venv/.dev
	$(if $(DATA),,$(error Name the data folder: make gpu DATA=folder))
	$(BIN)/pytest -q tests/test_encoders.py tests/test_gpu.py
	$(BIN)/python -m benchmarks.gpu $(DATA) $(if $(ROWS),--rows $(ROWS)) $(if $(TINY),--tiny)

# The server pins many libraries, so it gets an environment of its own.
label-studio: .venv/.dev .venv-label-studio/bin/label-studio
	$(BIN)/pip install -q -e ".[label-studio]"
	LABEL_STUDIO=.venv-label-studio/bin/label-studio $(BIN)/pytest -q tests/test_label_studio.py

.venv-label-studio/bin/label-studio:
	$(PYTHON) -m venv .venv-label-studio
	.venv-label-studio/bin/pip install -q label-studio

api: .venv/.dev
	$(BIN)/pdoc --docformat numpy --no-show-source -o build/api \
		skal skal.active skal.campaign skal.encoders skal.evaluation skal.nets

.venv/.core: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install -q -e ".[dask,dev,encoders,plot,torch]"
	touch $@
