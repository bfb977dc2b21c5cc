"""Build optimizers and take their steps, on one thread where they are small."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch as th
from torch import nn

MOMENTS = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}
# In multiplications. A second thread slows 2x128 networks with batches of 128, whose products are of this size.
LARGEST_SERIAL_PRODUCT = 2**21


def make_optimizer(
    optimizer_class: type[th.optim.Optimizer], parameters: Sequence[th.Tensor], **kwargs: Any
) -> th.optim.Optimizer:
    """Build the optimizer. Adam uses its fused kernel unless the arguments choose another, or a weight is complex."""
    may_fuse = optimizer_class is th.optim.Adam and not kwargs.keys() & {"fused", "foreach", "differentiable"}
    if not may_fuse or any(weight.is_complex() for weight in parameters):
        return optimizer_class(parameters, **kwargs)
    optimizer = th.optim.Adam(parameters, fused=True, **kwargs)
    optimizer.register_load_state_dict_pre_hook(_stay_fused)
    return optimizer


def _stay_fused(_optimizer: th.optim.Optimizer, state: dict[str, Any]) -> None:
    state["param_groups"] = [{**group, "fused": True, "foreach": None} for group in state["param_groups"]]


def minimize(optimizer: th.optim.Optimizer, loss: th.Tensor, max_grad_norm: float | None = None) -> None:
    """One step on the loss. Gradients are computed for the optimizer's own weights only, and clipped to a joint norm."""
    optimizer.zero_grad()
    if weights := trained_weights([optimizer]):
        loss.backward(inputs=weights)
        if max_grad_norm is not None:
            th.nn.utils.clip_grad_norm_(weights, max_grad_norm, foreach=False)
        _align_moments(optimizer, weights)
    optimizer.step()


def _align_moments(optimizer: th.optim.Optimizer, weights: list[th.Tensor]) -> None:
    """Fused kernels read the moments as if they had their weight's layout, which a load or ``channels_last`` can change."""
    for weight in weights:
        state = optimizer.state.get(weight, {})
        if "exp_avg" in state and (state["exp_avg"].stride(), state["exp_avg"].dtype) != (weight.stride(), weight.dtype):
            state.update({name: th.empty_like(weight).copy_(state[name]) for name in state.keys() & MOMENTS})


def trained_weights(optimizers: Iterable[th.optim.Optimizer]) -> list[th.Tensor]:
    """The optimizers' weights, without those that are frozen."""
    return [weight for weight in all_weights(optimizers) if weight.requires_grad]


def all_weights(optimizers: Iterable[th.optim.Optimizer]) -> Iterator[th.Tensor]:
    return (weight for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"])


def suitable_threads(encoder: nn.Module, weights: Iterable[th.Tensor], batch_size: int) -> AbstractContextManager[None]:
    """
    Inside, PyTorch uses one thread if every product is small: waking others would take longer than the operation.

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
