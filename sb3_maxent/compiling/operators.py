"""
What stands for three of PyTorch's operators in a traced graph.

Fused Adam is spelled out in elementwise operators, which Inductor can fuse with the backward pass.

A GPU's dropout draws its mask and applies it in one operator. Here those are two, so that the mask can be an input.

An LSTM's pass over a whole window is one operator, which calls PyTorch's own kernel: unrolled, it would take minutes to
compile. The kernel's operators hand a workspace of unknown size from the forward pass to the backward pass, which Inductor
cannot describe, so the backward operator here repeats the forward pass.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch as th
from torch import fx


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


def written_inputs(graph: fx.Graph, tensors: Sequence[th.Tensor], before: Sequence[tuple[int, th.Tensor]]) -> list[fx.Node]:
    """
    Those of the graph's first inputs that a run has written to.

    A step at a rate of zero shows only in the version, and batch norm's statistics only in their values.

    :param tensors: These inputs, after the run
    :param before: The version and the values of each before it
    """
    stepped, states = _stepped_by_adam(graph), zip(graph.find_nodes(op="placeholder"), tensors, before, strict=False)
    return [node for node, new, (version, old) in states if node in stepped or new._version != version or not new.equal(old)]


def _stepped_by_adam(graph: fx.Graph) -> set[fx.Node]:
    """The weights and moments of PyTorch's own fused steps. Those count up no version, and without a gradient move nothing."""
    kernels = th.ops.aten._fused_adam_.tensor_lr, th.ops.aten._fused_adamw_.tensor_lr
    steps = [node for kernel in kernels for node in graph.find_nodes(op="call_function", target=kernel)]
    return {tensor for step in steps for tensors in step.args[:5] for tensor in tensors}


@th.library.custom_op("sb3_maxent::dropout_mask", mutates_args=())
def dropout_mask(like: th.Tensor, rate: float) -> th.Tensor:
    """The entries that dropout keeps of such a tensor."""
    return th.native_dropout(like, rate, True)[1]


def dropout(values: th.Tensor, rate: float, is_training: bool | None) -> Any:
    """``torch.native_dropout``."""
    if is_training is False or rate == 1:
        return NotImplemented
    mask = dropout_mask(values, rate)
    return values * mask * (1 / (1 - rate)), mask


def _run_lstm(inputs: th.Tensor, hidden: th.Tensor, cell: th.Tensor, *weights: th.Tensor) -> tuple[th.Tensor, ...]:
    n_layers = len(hidden)
    return th.lstm(inputs, (hidden, cell), weights, len(weights) > 2 * n_layers, n_layers, 0.0, True, False, False)


@th.library.custom_op("sb3_maxent::lstm", mutates_args=())
def lstm(tensors: list[th.Tensor]) -> list[th.Tensor]:
    """The inputs (T, B, F), h, c and the weights -> the outputs (T, B, H), and the last h and c."""
    with th.no_grad():
        return [result.contiguous() for result in _run_lstm(*tensors)]


@th.library.custom_op("sb3_maxent::lstm_backward", mutates_args=())
def lstm_backward(tensors: list[th.Tensor], gradients: list[th.Tensor]) -> list[th.Tensor]:
    """The gradients of the results -> those of the tensors."""
    # Inside an operator, autograd is switched off.
    with th._C._SetExcludeDispatchKeyGuard(th._C.DispatchKey.AutogradFunctionality, False), th.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        return [gradient.contiguous() for gradient in th.autograd.grad(_run_lstm(*leaves), leaves, gradients)]


@lstm.register_fake
def _results_like(tensors: list[th.Tensor]) -> list[th.Tensor]:
    inputs, hidden, *_ = tensors
    return [inputs.new_empty(shape) for shape in ((*inputs.shape[:2], hidden.shape[2]), hidden.shape, hidden.shape)]


lstm_backward.register_fake(lambda tensors, _gradients: [tensor.new_empty(tensor.shape) for tensor in tensors])
lstm.register_autograd(
    lambda ctx, gradients: lstm_backward(list(ctx.saved_tensors), gradients),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0]),
)


def traced_lstm(*arguments: Any) -> Any:
    """What stands for ``torch.lstm`` while tracing. Options that our encoder does not use are left to PyTorch."""
    inputs, memory, weights, _has_biases, _n_layers, dropout, _is_training, is_bidirectional, is_batch_first = arguments
    if dropout or is_bidirectional or is_batch_first or memory[0].shape != memory[1].shape:
        return th.lstm(*arguments)
    return tuple(lstm([inputs, *memory, *weights]))
