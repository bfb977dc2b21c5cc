"""
An LSTM's pass over a whole window is one operator of a graph, which calls PyTorch's own kernel.

Unrolled, it would take minutes to compile. And the kernel's own operators hand a workspace of unknown size from the forward
pass to the backward pass, which Inductor cannot describe, so the backward operator here repeats the forward pass.
"""

from typing import Any

import torch as th


def _run(inputs: th.Tensor, hidden: th.Tensor, cell: th.Tensor, *weights: th.Tensor) -> tuple[th.Tensor, ...]:
    n_layers = len(hidden)
    return th.lstm(inputs, (hidden, cell), weights, len(weights) > 2 * n_layers, n_layers, 0.0, True, False, False)


@th.library.custom_op("sb3_maxent::lstm", mutates_args=())
def lstm(tensors: list[th.Tensor]) -> list[th.Tensor]:
    """The inputs (T, B, F), h, c and the weights -> the outputs (T, B, H), and the last h and c."""
    with th.no_grad():
        return [result.contiguous() for result in _run(*tensors)]


@th.library.custom_op("sb3_maxent::lstm_backward", mutates_args=())
def lstm_backward(tensors: list[th.Tensor], gradients: list[th.Tensor]) -> list[th.Tensor]:
    """The gradients of the results -> those of the tensors."""
    # Inside an operator, autograd is switched off.
    with th._C._SetExcludeDispatchKeyGuard(th._C.DispatchKey.AutogradFunctionality, False), th.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        return [gradient.contiguous() for gradient in th.autograd.grad(_run(*leaves), leaves, gradients)]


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
