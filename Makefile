PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
# An editable install copies the start-up hook, so a change to it needs a new install.
INSTALL_INPUTS := pyproject.toml constraints.txt sb3_maxent/zoo/hook.py sb3_maxent/zoo/hook.pth
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow lint format

demo: $(VENV)/.package
	$(BIN)/python -m rl_zoo3.train --algo sql --env MaxEnt/MultiGoal-v0 --seed 0 --num-threads 1 --progress --log-interval -2 -f logs/demo
	$(BIN)/sb3-maxent plot logs/demo --output logs/demo/multigoal.png

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

# PyTorch goes first and alone, so that a build installed beforehand (CPU, CUDA, ROCm) is kept.
$(VENV)/.package: $(INSTALL_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.package
	$(INSTALL) --editable ".[dev]"
	touch $@
