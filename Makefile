PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dask,dev,encoders,plot,torch

.PHONY: demo docs gpu label-studio scoreboard test test-lowest

demo: .venv/.core
	$(BIN)/python -m benchmarks.demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

# The tests again, on the lowest version of each library that setup.cfg accepts.
test-lowest: .venv-lowest/.dev
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n 2

# Installs and downloads nothing, since a GPU machine often has no network.
gpu:
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.gpu_targets $(if $(DATA),--data "$(DATA)") \
		$(if $(ROWS),--rows $(ROWS)) $(if $(TINY),--tiny)

scoreboard: .venv/.benchmarks
	$(BIN)/python -m benchmarks.scoreboard $(if $(DATA),--data $(DATA)) $(if $(WORK),--work $(WORK)) $(if $(FULL),--full)

# The server pins many libraries, so it gets an environment of its own.
label-studio: .venv/.dev .venv-label-studio/bin/label-studio
	$(BIN)/pip install -q -e ".[label-studio]"
	LABEL_STUDIO=.venv-label-studio/bin/label-studio $(BIN)/pytest -q tests/campaign/test_label_studio.py

.venv-label-studio/bin/label-studio:
	$(PYTHON) -m venv .venv-label-studio
	.venv-label-studio/bin/pip install -q label-studio

docs: .venv/.dev
	$(BIN)/pip install -q -e ".[docs]"
	$(BIN)/sphinx-build -q -W --keep-going docs build/site

.venv/.core: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install -q -e ".[$(EXTRAS)]" scikit-activeml
	touch $@

.venv/.benchmarks: .venv/.core
	$(BIN)/pip install -q -e ".[benchmarks]"
	touch $@

# scikit-activeml, which only tests use, asks for a later NumPy than it needs there.
.venv-lowest/.dev: setup.cfg
	$(PYTHON) -m venv .venv-lowest
	sed -n 's/^ *\([a-z-]*\)>=\([0-9.]*\)$$/\1==\2/p' setup.cfg > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/pins.txt -e ".[$(EXTRAS)]" makefun
	.venv-lowest/bin/pip install -q --no-deps scikit-activeml
	touch $@
