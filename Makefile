PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu

demo: .venv/installed
	$(BIN)/spood theory sweep-beta --out runs/demo
	$(BIN)/spood empirical run --dataset colormnist --epochs 3 --detectors msp,energy,mahalanobis++,presence,contrast --out runs/demo
	$(BIN)/spood report runs/demo

# A process for each core, since few tests can use a second thread. A file stays in one process, with its fixtures.
test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# GPU_PYTHON=python3 takes a Python that has the dependencies already, and installs nothing. ARGS=--help lists the options.
gpu: $(if $(GPU_PYTHON),,.venv/installed)
	$(or $(GPU_PYTHON),$(BIN)/python) -m benchmarks.gpu $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
