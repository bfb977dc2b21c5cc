"""Build optimizers, and take their steps."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch as th


def make_optimizer(
    optimizer_class: type[th.optim.Optimizer], parameters: Sequence[th.Tensor], **kwargs: Any
) -> th.optim.Optimizer:
    """Build the optimizer. Adam uses its fused kernel unless the arguments choose another."""
    if optimizer_class is not th.optim.Adam or kwargs.keys() & {"fused", "foreach", "differentiable"}:
        return optimizer_class(parameters, **kwargs)
    optimizer = optimizer_class(parameters, fused=True, **kwargs)
    optimizer.register_load_state_dict_pre_hook(_stay_fused)
    return optimizer


def _stay_fused(_optimizer: th.optim.Optimizer, state: dict[str, Any]) -> None:
    state["param_groups"] = [{**group, "fused": True, "foreach": None} for group in state["param_groups"]]


def minimize(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
    """One step on the loss. Gradients are computed for the optimizer's own weights only."""
    optimizer.zero_grad()
    if weights := trained_weights([optimizer]):
        loss.backward(inputs=weights)
    optimizer.step()


def trained_weights(optimizers: Iterable[th.optim.Optimizer]) -> list[th.Tensor]:
    """The optimizers' weights, without those that are frozen."""
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return [weight for group in groups for weight in group["params"] if weight.requires_grad]
