"""Keep small updates on one thread: waking others for each operation takes longer than the operation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch as th
from torch import nn

# In multiplications. A second thread slows 2x128 networks with batches of 128, whose products are of this size.
LARGEST_SERIAL_PRODUCT = 2**21


@contextmanager
def suitable_threads(encoder: nn.Module, weights: Iterable[th.Tensor], batch_size: int) -> Iterator[None]:
    """
    Inside, PyTorch uses one thread if every product is small.

    :param encoder: The features extractor. If it has weights, such as a convolution's, their size does not tell their cost.
    :param weights: Those that are trained
    :param batch_size: Rows in each product
    """
    n_threads = th.get_num_threads()
    # Only OpenMP's thread count can be changed after its first use.
    may_limit = n_threads > 1 and th.backends.openmp.is_available() and next(encoder.parameters(), None) is None
    if not may_limit or batch_size * max(map(th.Tensor.numel, weights), default=0) > LARGEST_SERIAL_PRODUCT:
        yield
        return
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(n_threads)
