"""Names that programs import from here. The package itself takes them from their own modules, or has no use for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch as th
from torch.nn.functional import linear

from sb3_maxent.networks.base_model import set_mode
from sb3_maxent.networks.mlp import join
from sb3_maxent.networks.optimizers import make_optimizer, minimize, trained_weights
from sb3_maxent.networks.precision import active_dtype, dense_path, hidden_linear, supports_bf16
from sb3_maxent.networks.targets import lerp_all
from sb3_maxent.networks.threads import suitable_threads

__all__ = [
    "Layout",
    "active_dtype",
    "dense_path",
    "lerp_all",
    "make_optimizer",
    "minimize",
    "run_stacks",
    "set_mode",
    "step",
    "suitable_threads",
    "supports_bf16",
]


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


def run_stacks(layout: Layout, parameters: Sequence[Any], context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    """
    Run E stacks of equal shape on the same input.

    :param layout: The shape of a stack
    :param parameters: Weight and bias of each layer of each stack, in order
    :param context: (B, F)
    :param particles: Further inputs (B, N, A), each joined to its state's context, or None
    :return: ([E,] B, outputs), or ([E,] B, N, outputs) with particles
    """
    outputs, remaining = [], iter(parameters)
    for _ in range(len(parameters) // (2 * layout.depth)):
        hidden = join(context, particles)
        for level in range(1, layout.depth + 1):
            is_last = level == layout.depth
            hidden = (linear if is_last and layout.has_head else hidden_linear)(hidden, next(remaining), next(remaining))
            hidden = hidden.relu() if layout.ends_in_relu or not is_last else hidden
        outputs.append(hidden)
    result = th.stack(outputs) if layout.is_ensemble else outputs[0]
    return result if particles is None else result.unflatten(-2, particles.shape[:2])


def step(optimizer: th.optim.Optimizer, gradients: Sequence[th.Tensor | None]) -> None:
    """Take a step along one gradient per trainable weight."""
    for weight, gradient in zip(trained_weights([optimizer]), gradients, strict=True):
        # Fused kernels read a gradient as if it had its weight's layout.
        weight.grad = None if gradient is None else th.empty_like(weight).copy_(gradient)
    optimizer.step()
