"""PyTorch's fused Adam operators, spelled out in elementwise ones, which Inductor can fuse with the backward pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch as th


@contextmanager
def traceable_steps(groups: Sequence[dict[str, Any]], rates: Sequence[th.Tensor]) -> Iterator[None]:
    """Inside, ``optimizer.step`` calls the fused operator for these parameter groups, with their rates as tensors."""
    originals = [dict(group) for group in groups]
    for group, rate in zip(groups, rates, strict=True):
        group.update(lr=rate, fused=True, foreach=None)
    try:
        yield
    finally:
        for group, original in zip(groups, originals, strict=True):
            group.update(original)


def adam(
    weights: list[th.Tensor],
    gradients: list[th.Tensor],
    means: list[th.Tensor],
    squares: list[th.Tensor],
    largest_squares: list[th.Tensor],
    steps: list[th.Tensor],
    *,
    lr: th.Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    decouples_decay: bool,
    grad_scale: None = None,
    found_inf: None = None,
) -> None:
    """One step of Adam or AdamW, in place. The arguments are the operator's, whose ``steps`` are already counted up."""
    counts = th.stack(steps).double()
    step_sizes = (lr / _bias_correction(beta1, counts)).float()
    square_factors = _bias_correction(beta2, counts).rsqrt().float()
    for index, (weight, gradient, mean, square) in enumerate(zip(weights, gradients, means, squares, strict=True)):
        gradient = -gradient if maximize else gradient
        if weight_decay and decouples_decay:
            weight.mul_(1 - lr * weight_decay)
        elif weight_decay:
            gradient = gradient + weight_decay * weight
        mean.copy_(_without_tiny(beta1 * mean + (1 - beta1) * gradient))
        square.copy_(_without_tiny(beta2 * square + (1 - beta2) * gradient * gradient))
        if amsgrad:
            square = largest_squares[index].copy_(th.maximum(largest_squares[index], square))
        weight.sub_(step_sizes[index] * mean / (square.sqrt() * square_factors[index] + eps))


def _without_tiny(moment: th.Tensor) -> th.Tensor:
    """The moments of a unit that gets no gradient would decay into denormal numbers, which are slow, and stay there."""
    return th.where(moment.abs() < th.finfo(moment.dtype).tiny, 0, moment)


def _bias_correction(beta: float, counts: th.Tensor) -> th.Tensor:
    """1 - β^t. Inductor computes an exponential once, where it would repeat a power for every entry of a weight."""
    return 1 - th.exp(counts * (math.log(beta) if beta > 0 else -math.inf))


def decompositions() -> dict[Any, Callable[..., None]]:
    return {
        th.ops.aten._fused_adam_.tensor_lr: partial(adam, decouples_decay=False),
        th.ops.aten._fused_adamw_.tensor_lr: partial(adam, decouples_decay=True),
    }
