import pytest
import torch as th


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Sums depend on the number of threads, and the processes that these tests start have one."""
    n_threads = th.get_num_threads()
    th.set_num_threads(1)
    yield
    th.set_num_threads(n_threads)
