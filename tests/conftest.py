import getpass
import os
import tempfile
from pathlib import Path

import pytest
import torch as th
from stable_baselines3.common.utils import set_random_seed

th.set_num_threads(1)
# Tests share their compiled code, with later test runs too, but stay out of the user's own cache.
COMPILED = Path(tempfile.gettempdir(), f"sb3_maxent-compiled-for-tests-{getpass.getuser()}")
COMPILED.mkdir(0o700, exist_ok=True)
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(COMPILED)


def pytest_configure(config):
    # Tests compare models bit for bit, so device="auto" must mean the CPU, in the processes that they start too.
    if config.option.markexpr != "cuda":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.fixture(autouse=True)
def _seed():
    set_random_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not th.cuda.is_available():
        pytest.skip("needs a CUDA device, and `make test-cuda`")
