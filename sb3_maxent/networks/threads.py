"""Keep small updates on one thread: waking others for each operation takes longer than the operation."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch as th
from torch import nn

# In multiplications. A second thread slows 2x128 networks with batches of 128, whose products are of this size.
LARGEST_SERIAL_PRODUCT = 2**21


def suitable_threads(encoder: nn.Module, weights: Iterable[th.Tensor], batch_size: int) -> AbstractContextManager[None]:
    """
    Inside, PyTorch uses one thread if every product is small.

    :param encoder: The features extractor. If it has weights, such as a convolution's, their size does not tell their cost.
    :param weights: Those of the optimizers
    :param batch_size: Rows in each product
    """
    may_limit = th.get_num_threads() > 1 and next(encoder.parameters(), None) is None
    is_small = may_limit and batch_size * max(map(th.Tensor.numel, weights), default=0) <= LARGEST_SERIAL_PRODUCT
    return one_thread() if is_small else nullcontext()


@contextmanager
def one_thread() -> Iterator[None]:
    """Inside, PyTorch uses one thread. That needs OpenMP: no other thread count can be changed after its first use."""
    if not th.backends.openmp.is_available():
        yield
        return
    n_threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(n_threads)
