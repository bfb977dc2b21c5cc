import pytest
import torch as th
from stable_baselines3.common.utils import set_random_seed

th.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed():
    set_random_seed(0)
