import pytest
import torch as th

th.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed():
    th.manual_seed(0)
