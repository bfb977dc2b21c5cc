PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ROBOTICS_VENV := $(VENV)/robotics
OLDEST_VENV := $(VENV)/oldest
TORCH := torch==2.13.0
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
# An editable install copies the start-up hook, so a change to it needs a new install.
INSTALL_INPUTS := pyproject.toml constraints.txt sb3_maxent/zoo/hook.py sb3_maxent/zoo/hook.pth
PRINT_SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-cuda test-robotics test-oldest docs lint format

demo: $(VENV)/.package
	$(BIN)/python -m rl_zoo3.train --algo sql --env MaxEnt/MultiGoal-v0 --seed 0 --num-threads 1 --progress --log-interval -2 -f logs/demo
	$(BIN)/sb3-maxent plot logs/demo --n-rollouts 1000 --output logs/demo/multigoal.png --overwrite

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

# cuBLAS needs this workspace to be deterministic.
test-cuda: $(VENV)/.dev
	CUBLAS_WORKSPACE_CONFIG=:4096:8 $(PYTEST) -m cuda

test-robotics: $(ROBOTICS_VENV)/.installed
	$(ONE_THREAD) $(ROBOTICS_VENV)/bin/python -m pytest tests/algorithms/test_robotics.py

test-oldest: $(OLDEST_VENV)/.installed
	$(ONE_THREAD) $(OLDEST_VENV)/bin/python -m pytest -n 2 --dist worksteal -m "not slow"

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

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
	$(INSTALL) $(TORCH)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.package
	$(INSTALL) --editable ".[dev]"
	touch $@

# The robotics extra needs an older MuJoCo, so it gets its own environment. All other packages come from the main one.
$(ROBOTICS_VENV)/.installed: $(VENV)/.dev constraints-robotics.txt
	$(PYTHON) -m venv $(ROBOTICS_VENV)
	echo "import site; site.addsitedir('$$($(BIN)/python $(PRINT_SITE))')" > "$$($(ROBOTICS_VENV)/bin/python $(PRINT_SITE))/main.pth"
	$(ROBOTICS_VENV)/bin/python -m pip install --disable-pip-version-check --no-build-isolation --no-warn-conflicts \
		--constraint constraints-robotics.txt --editable ".[robotics]"
	touch $@

# Every lower bound of pyproject.toml becomes an exact version, so one that cannot be installed fails too. PyTorch is left out
# because each of its builds is gigabytes.
$(OLDEST_VENV)/.installed: $(INSTALL_INPUTS)
	$(PYTHON) -m venv --clear $(OLDEST_VENV)
	grep -oE '"[^" ]+>=[0-9.]+' pyproject.toml | sed -E 's/^"//; s/\[.*\]//; s/>=/==/; /^torch=/d' > $(OLDEST_VENV)/floors.txt
	$(OLDEST_VENV)/bin/python -m pip install --disable-pip-version-check --constraint $(OLDEST_VENV)/floors.txt \
		$(TORCH) --editable ".[test]"
	touch $@
