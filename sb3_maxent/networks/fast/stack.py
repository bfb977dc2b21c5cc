"""Whole stacks of linear and ReLU layers as one autograd node, which computes only the gradients that are asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch as th

from sb3_maxent.networks.fast.products import input_gradient, product, weight_gradient

_dtype: ContextVar[th.dtype | None] = ContextVar("dense_dtype", default=None)
active_dtype = _dtype.get
_relu_backward = th.ops.aten.threshold_backward.grad_input

# A layer's input and weight, in the type in which they were multiplied
Record = tuple[th.Tensor, th.Tensor]


class Layout(NamedTuple):
    """
    :param depth: Number of linear layers in a stack. A ReLU lies between each two.
    :param ends_in_relu: Whether one also follows the last
    :param has_head: Whether the last gives a network's outputs, which are never computed in bf16
    :param is_ensemble: Whether the result has a first axis for the stacks. Without it there is only one.
    """

    depth: int
    ends_in_relu: bool
    has_head: bool
    is_ensemble: bool


@contextmanager
def dense_path(dtype: th.dtype | None) -> Iterator[None]:
    """
    Choose how the ``MLP`` modules run in this thread.

    :param dtype: Type of the fast path's hidden products, or None for plain autograd, which second derivatives need
    """
    token = _dtype.set(dtype)
    try:
        yield
    finally:
        _dtype.reset(token)


def run_stacks(layout: Layout, parameters: Sequence[Any], context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    """
    Run E stacks of equal shape on the same input.

    :param layout: The shape of a stack
    :param parameters: Weight and bias of each layer of each stack, in order
    :param context: (B, F)
    :param particles: Further inputs (B, N, A), each joined to its state's context, or None
    :return: ([E,] B, outputs), or ([E,] B, N, outputs) with particles
    """
    if th.is_grad_enabled():
        return _Stacks.apply(layout, context, particles, *parameters)
    return _forward(layout, context, particles, parameters, records=None)


def _forward(
    layout: Layout, context: th.Tensor, particles: th.Tensor | None, parameters: Sequence[Any], records: list[Record] | None
) -> th.Tensor:
    depth, ends_in_relu, has_head, is_ensemble = layout
    n_rounded = depth - has_head if active_dtype() is th.bfloat16 else 0
    is_shared = particles is not None and particles.shape[1] > 1
    if particles is None:
        inputs = context
    else:
        inputs = particles.flatten(0, 1) if is_shared else th.cat([context, particles.squeeze(1)], dim=1)
    if n_rounded:
        inputs = inputs.bfloat16()

    outputs, remaining = [], iter(parameters)
    for _ in range(len(parameters) // (2 * depth)):
        hidden = inputs
        for level in range(depth):
            weight, bias, relu = next(remaining), next(remaining), ends_in_relu or level < depth - 1
            if level < n_rounded:
                weight = weight.bfloat16()
            if records is not None:
                records.append((hidden, weight))
            if is_shared and level == 0:
                hidden = _shared_product(context.to(hidden.dtype), hidden, weight, bias, relu)
            else:
                hidden = product(hidden, weight, bias, relu)
            if level == n_rounded - 1:
                hidden = hidden.float()
        outputs.append(hidden)

    result = th.stack(outputs) if is_ensemble else hidden
    # Detached, since autograd forbids writing into a view that a custom function returns.
    return result if particles is None else result.unflatten(-2, particles.shape[:2]).detach()


def _shared_product(context: th.Tensor, rows: th.Tensor, weight: th.Tensor, bias: th.Tensor | None, relu: bool) -> th.Tensor:
    """A first layer that multiplies each state's context once, however many particles the state has."""
    batch_size, width = context.shape
    outputs = product(rows, weight[:, width:])
    outputs.view(batch_size, -1, weight.shape[0]).add_(product(context, weight[:, :width], bias).unsqueeze(1))
    return outputs.relu_() if relu else outputs


def _backward(
    gradient: th.Tensor, records: Sequence[Record], needed: Sequence[bool]
) -> tuple[th.Tensor, list[th.Tensor | None]]:
    """From the gradient at a stack's last product: that at its first, and the ``needed`` ones of its weights and biases."""
    gradients: list[th.Tensor | None] = [None] * len(needed)
    for level in range(len(records) - 1, -1, -1):
        inputs, weight = records[level]
        if needed[2 * level + 1]:
            gradients[2 * level + 1] = gradient.sum(0)
        if gradient.dtype is not inputs.dtype:
            gradient = gradient.to(inputs.dtype)
        if needed[2 * level]:
            gradients[2 * level] = weight_gradient(gradient, inputs)
        if level > 0:
            gradient = input_gradient(gradient, weight)
            _relu_backward(gradient, inputs, 0, grad_input=gradient)
    return gradient, gradients


class _Stacks(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: Layout, context: th.Tensor, particles: Any, *parameters: Any) -> th.Tensor:
        ctx.layout, ctx.records = layout, []
        outputs = _forward(layout, context, particles, parameters, ctx.records)
        ctx.save_for_backward(context, particles, outputs if layout.ends_in_relu else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_gradients: th.Tensor) -> tuple[th.Tensor | None, ...]:
        if th.is_grad_enabled():
            raise RuntimeError("The fast path has no second derivatives. Compute this loss inside `with dense_path(None):`.")
        context, particles, relu_outputs = ctx.saved_tensors
        batch_size, width = context.shape
        is_shared = particles is not None and particles.shape[1] > 1
        _, needs_context, needs_particles, *needed = ctx.needs_input_grad
        depth, records = ctx.layout.depth, ctx.records
        if relu_outputs is not None:
            output_gradients = th.ops.aten.threshold_backward(output_gradients, relu_outputs, 0)
        if particles is not None:
            output_gradients = output_gradients.flatten(-3, -2)
        context_parts, particle_parts, parameter_gradients = [], [], []

        for member, gradient in enumerate(output_gradients.unbind() if ctx.layout.is_ensemble else [output_gradients]):
            start, stop = member * depth, (member + 1) * depth
            gradient, gradients = _backward(gradient, records[start:stop], needed[2 * start : 2 * stop])
            first_weight = records[start][1]
            if needs_particles:
                particle_parts.append(input_gradient(gradient, first_weight[:, width:]))
            if is_shared and (needs_context or gradients[0] is not None):
                gradient = gradient.view(batch_size, -1, gradient.shape[1]).sum(1)
            if is_shared and gradients[0] is not None:
                gradients[0] = th.cat([weight_gradient(gradient, context.to(gradient.dtype)), gradients[0]], dim=1)
            if needs_context:
                context_parts.append(input_gradient(gradient, first_weight[:, :width]))
            parameter_gradients += gradients
        # Autograd casts each gradient to the type of its input.
        return None, _total(context_parts, context), _total(particle_parts, particles), *parameter_gradients


def _total(parts: list[th.Tensor], like: th.Tensor) -> th.Tensor | None:
    return sum(parts[1:], parts[0]).view(like.shape) if parts else None
