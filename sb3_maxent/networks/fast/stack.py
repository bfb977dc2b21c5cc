"""Whole stacks of linear and ReLU layers as one autograd node, which computes only the gradients that are asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch as th

from sb3_maxent.networks.fast.products import input_gradient, product, weight_gradient

_dtype: ContextVar[th.dtype | None] = ContextVar("dense_dtype", default=None)
active_dtype = _dtype.get
_relu_backward = th.ops.aten.threshold_backward.grad_input

# One layer's input, weight and, if a ReLU follows it, output, as the backward pass needs them
Record = tuple[th.Tensor, th.Tensor, th.Tensor | None]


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


def run_stacks(
    parameters: Sequence[Any], relus: Sequence[bool], has_head: bool, context: th.Tensor, particles: th.Tensor | None
) -> th.Tensor:
    """
    Run E stacks of equal shape on the same input.

    :param parameters: Weight and bias of each layer of each stack, in order
    :param relus: For each layer of a stack, whether a ReLU follows it
    :param has_head: Whether the last layer gives a network's outputs, which are always computed in the input's type
    :param context: (B, F)
    :param particles: Further inputs (B, N, A), each joined to its state's context, or None
    :return: (E, B, outputs), or (E, B, N, outputs) with particles
    """
    if th.is_grad_enabled():
        return _Stacks.apply(relus, has_head, context, particles, *parameters)
    return _forward(relus, has_head, context, particles, parameters, records=None)


def _forward(
    relus: Sequence[bool],
    has_head: bool,
    context: th.Tensor,
    particles: th.Tensor | None,
    parameters: Sequence[Any],
    records: list[Record] | None,
) -> th.Tensor:
    is_shared = particles is not None and particles.shape[1] > 1
    if particles is None:
        inputs = context
    else:
        inputs = particles.flatten(0, 1) if is_shared else th.cat([context, particles.squeeze(1)], dim=1)
    depth, outputs = len(relus), []
    is_rounded = active_dtype() is th.bfloat16 and depth > has_head
    if is_rounded:
        inputs = inputs.bfloat16()

    for index in range(len(parameters) // 2):
        level, weight, bias = index % depth, parameters[2 * index], parameters[2 * index + 1]
        relu, is_last = relus[level], level == depth - 1
        if level == 0:
            hidden = inputs
        layer_inputs = hidden
        if is_rounded and has_head and is_last:
            hidden = hidden.float()
        elif is_rounded:
            weight, bias = weight.bfloat16(), None if bias is None else bias.bfloat16()
        if is_shared and level == 0:
            hidden = _shared_product(context.to(hidden.dtype), hidden, weight, bias, relu)
        else:
            hidden = product(hidden, weight, bias, relu)
        if records is not None:
            records.append((layer_inputs, weight, hidden if relu else None))
        if is_last:
            outputs.append(hidden.float() if is_rounded else hidden)

    stacked = th.stack(outputs)
    return stacked if particles is None else stacked.view(len(outputs), *particles.shape[:2], -1)


def _shared_product(context: th.Tensor, rows: th.Tensor, weight: th.Tensor, bias: th.Tensor | None, relu: bool) -> th.Tensor:
    """A first layer that multiplies each state's context once, however many particles the state has."""
    batch_size, width = context.shape
    outputs = product(rows, weight[:, width:])
    outputs.view(batch_size, -1, weight.shape[0]).add_(product(context, weight[:, :width], bias).unsqueeze(1))
    return outputs.relu_() if relu else outputs


def _backward(
    gradient: th.Tensor, records: Sequence[Record], needed: Sequence[bool]
) -> tuple[th.Tensor, list[th.Tensor | None]]:
    """One stack's gradient at its first layer's product, and the ``needed`` ones of its weights and biases."""
    gradients: list[th.Tensor | None] = [None] * len(needed)
    for level in reversed(range(len(records))):
        inputs, weight, relu_outputs = records[level]
        if gradient.dtype is not inputs.dtype:
            gradient, weight = gradient.to(inputs.dtype), weight.to(inputs.dtype)
        elif relu_outputs is not None and level == len(records) - 1:
            gradient = gradient.clone()  # It is autograd's, and the next line writes into it.
        if relu_outputs is not None:
            _relu_backward(gradient, relu_outputs, 0, grad_input=gradient)
        if needed[2 * level]:
            gradients[2 * level] = weight_gradient(gradient, inputs)
        if needed[2 * level + 1]:
            gradients[2 * level + 1] = gradient.sum(0)
        if level > 0:
            gradient = input_gradient(gradient, weight)
    return gradient, gradients


class _Stacks(th.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, relus: Sequence[bool], has_head: bool, context: th.Tensor, particles: Any, *parameters: Any
    ) -> th.Tensor:
        ctx.records = []
        ctx.save_for_backward(context, particles)
        return _forward(relus, has_head, context, particles, parameters, ctx.records)

    @staticmethod
    def backward(ctx: Any, output_gradients: th.Tensor) -> tuple[th.Tensor | None, ...]:
        if th.is_grad_enabled():
            raise RuntimeError("The fast path has no second derivatives. Compute this loss inside `with dense_path(None):`.")
        context, particles = ctx.saved_tensors
        batch_size, width = context.shape
        is_shared = particles is not None and particles.shape[1] > 1
        _, _, needs_context, needs_particles, *needed = ctx.needs_input_grad
        depth = len(ctx.records) // output_gradients.shape[0]
        context_parts, particle_parts, parameter_gradients = [], [], []

        for member, gradient in enumerate(output_gradients.flatten(1, -2).unbind()):
            records = ctx.records[member * depth : (member + 1) * depth]
            gradient, gradients = _backward(gradient, records, needed[2 * member * depth : 2 * (member + 1) * depth])
            first_weight = records[0][1]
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
        return None, None, _total(context_parts, context), _total(particle_parts, particles), *parameter_gradients


def _total(parts: list[th.Tensor], like: th.Tensor) -> th.Tensor | None:
    return sum(parts[1:], parts[0]).view(like.shape) if parts else None
