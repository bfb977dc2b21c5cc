"""Whole stacks of linear and ReLU layers as one autograd node, which computes only the gradients that are asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch as th
from torch import nn
from torch.autograd.function import once_differentiable

from sb3_maxent.networks.fast.products import product, weight_gradient

# Narrower layers gain nothing from bfloat16, so they keep their precision.
NARROWEST_BF16_LAYER = 64

_dtype: ContextVar[th.dtype | None] = ContextVar("dense_dtype", default=None)
active_dtype = _dtype.get


@contextmanager
def dense_path(dtype: th.dtype | None) -> Iterator[None]:
    """
    Choose how the ``MLP`` modules run in this thread.

    :param dtype: Type of the fast path's wide hidden products, or None for plain autograd, which second derivatives need
    """
    token = _dtype.set(dtype)
    try:
        yield
    finally:
        _dtype.reset(token)


class _Plan(NamedTuple):
    """For each layer of a stack, whether a ReLU follows it and the type that it computes in."""

    relus: Sequence[bool]
    dtypes: Sequence[th.dtype]


class _Record(NamedTuple):
    """What one layer's backward pass needs, in the type that the layer computes in."""

    inputs: th.Tensor
    weight: th.Tensor
    relu_outputs: th.Tensor | None
    # Set in a first layer whose ``inputs`` are N particles per state: the (B, F) input that they share.
    context: th.Tensor | None = None


def run_stacks(
    stacks: Sequence[Sequence[nn.Linear]], context: th.Tensor, particles: th.Tensor | None, last_relu: bool, has_head: bool
) -> th.Tensor:
    """
    Run stacks of equal shape on the same input, with a ReLU between layers.

    :param stacks: The linear layers of each of E networks
    :param context: (B, F)
    :param particles: Further inputs (B, N, A), each joined to its state's context, or None
    :param last_relu: Whether a ReLU follows the last layer too
    :param has_head: Whether the last layer gives a network's outputs, which always keep their precision
    :return: (E, B * N, outputs)
    """
    dtypes = [
        active_dtype() or context.dtype
        if min(layer.in_features, layer.out_features) >= NARROWEST_BF16_LAYER
        else context.dtype
        for layer in stacks[0]
    ]
    if has_head:
        dtypes[-1] = context.dtype
    plan = _Plan([True] * (len(dtypes) - 1) + [last_relu], dtypes)
    parameters = [parameter for stack in stacks for layer in stack for parameter in layer._parameters.values()]
    if th.is_grad_enabled():
        return _Stacks.apply(plan, context, particles, *parameters)
    return _forward(plan, context, particles, parameters)[0]


def _cast(tensor: Any, dtype: th.dtype) -> Any:
    return tensor if tensor is None or tensor.dtype is dtype else tensor.to(dtype)


def _forward(
    plan: _Plan, context: th.Tensor, particles: th.Tensor | None, parameters: Sequence[Any]
) -> tuple[th.Tensor, list[list[_Record]]]:
    is_shared = particles is not None and particles.shape[1] > 1
    if particles is None:
        inputs = context
    else:
        inputs = particles.flatten(0, 1) if is_shared else th.cat([context, particles.squeeze(1)], dim=1)
    inputs = _cast(inputs, plan.dtypes[0])
    shared = _cast(context, plan.dtypes[0]) if is_shared else None

    outputs, records = [], []
    remaining = iter(parameters)
    for _ in range(len(parameters) // (2 * len(plan.relus))):
        hidden, stack_records = inputs, []
        for relu, dtype in zip(*plan, strict=True):
            layer_inputs, weight, bias = _cast(hidden, dtype), _cast(next(remaining), dtype), _cast(next(remaining), dtype)
            layer_context = None if stack_records else shared
            if layer_context is None:
                hidden = product(layer_inputs, weight, bias, relu)
            else:
                hidden = _shared_product(layer_context, layer_inputs, weight, bias, relu)
            stack_records.append(_Record(layer_inputs, weight, hidden if relu else None, layer_context))
        outputs.append(_cast(hidden, context.dtype))
        records.append(stack_records)
    return th.stack(outputs), records


def _shared_product(context: th.Tensor, rows: th.Tensor, weight: th.Tensor, bias: th.Tensor | None, relu: bool) -> th.Tensor:
    """A first layer that multiplies each state's context once, however many particles the state has."""
    batch_size, width = context.shape
    outputs = product(rows, weight[:, width:])
    outputs.view(batch_size, -1, len(weight)).add_(product(context, weight[:, :width], bias).unsqueeze(1))
    return outputs.relu_() if relu else outputs


def _parameter_gradients(record: _Record, gradient: th.Tensor, needed: Sequence[bool]) -> list[th.Tensor | None]:
    weight = weight_gradient(gradient, record.inputs) if needed[0] else None
    if weight is not None and record.context is not None:
        weight = th.cat([weight_gradient(_sum_particles(gradient, len(record.context)), record.context), weight], dim=1)
    return [weight, gradient.sum(0) if needed[1] else None]


def _sum_particles(gradient: th.Tensor, batch_size: int) -> th.Tensor:
    return gradient.view(batch_size, -1, gradient.shape[1]).sum(1)


class _Stacks(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, context: th.Tensor, particles: th.Tensor | None, *parameters: th.Tensor) -> th.Tensor:
        outputs, ctx.records = _forward(plan, context, particles, parameters)
        # Saved so that autograd notices if one of them changes before the backward pass.
        ctx.save_for_backward(context, particles, *parameters)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradients: th.Tensor) -> tuple[th.Tensor | None, ...]:
        context, particles, *_ = ctx.saved_tensors
        batch_size, width = context.shape
        _, needs_context, needs_particles, *needed = ctx.needs_input_grad
        context_gradient = particle_gradient = None
        parameter_gradients: list[th.Tensor | None] = []

        for records, gradient in zip(ctx.records[::-1], output_gradients.unbind()[::-1], strict=True):
            for record in reversed(records):
                gradient = _cast(gradient, record.weight.dtype).contiguous()
                if record.relu_outputs is not None:
                    gradient = th.ops.aten.threshold_backward.default(gradient, record.relu_outputs, 0)
                parameter_gradients[:0] = _parameter_gradients(record, gradient, needed[-2:])
                del needed[-2:]
                if record is not records[0]:
                    gradient = product(gradient, record.weight.t())

            first_weight = records[0].weight
            if needs_context:
                part = product(_sum_particles(gradient, batch_size), first_weight[:, :width].t())
                context_gradient = part if context_gradient is None else context_gradient + part
            if needs_particles:
                part = product(gradient, first_weight[:, width:].t()).view(particles.shape)
                particle_gradient = part if particle_gradient is None else particle_gradient + part
        # Autograd casts each gradient to the type of its input.
        return None, context_gradient, particle_gradient, *parameter_gradients
