"""Optimizer steps, target updates and mode switches without PyTorch's per-call overhead."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch as th
from torch import nn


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
    """``optimizer.zero_grad(); loss.backward(); optimizer.step()``, with gradients for the optimizer's own weights only."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            weight.grad = None
    weights = _trainable(optimizer)
    step(optimizer, th.autograd.grad(loss, weights, allow_unused=True) if weights else [])


def step(optimizer: th.optim.Optimizer, gradients: Sequence[th.Tensor | None]) -> None:
    """Take a step along one gradient per trainable weight, going straight to the kernel when that is all ``step`` would do."""
    for weight, gradient in zip(_trainable(optimizer), gradients, strict=True):
        # Fused kernels read a gradient as if it had its weight's layout.
        is_laid_out = gradient is None or gradient.stride() == weight.stride()
        weight.grad = gradient if is_laid_out else th.empty_like(weight).copy_(gradient)  # type: ignore[arg-type]
    if _is_plain_fused_adam(optimizer) and _fused_adam_works():
        _fused_adam_step(optimizer)
    else:
        optimizer.step()


def trained_weights(optimizers: Sequence[th.optim.Optimizer]) -> list[th.Tensor]:
    return [weight for optimizer in optimizers for weight in _trainable(optimizer)]


def _trainable(optimizer: th.optim.Optimizer) -> list[th.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]


def _is_plain_fused_adam(optimizer: th.optim.Optimizer) -> bool:
    if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) > 1 or "step" in vars(optimizer):
        return False
    if getattr(optimizer, "_optimizer_step_pre_hooks", True) or getattr(optimizer, "_optimizer_step_post_hooks", True):
        return False
    group = optimizer.param_groups[0]
    if not group["fused"] or group["amsgrad"] or group["maximize"] or group["weight_decay"]:
        return False
    return len(optimizer.state) == len(group["params"]) and all(weight.grad is not None for weight in group["params"])


def _fused_adam_step(optimizer: th.optim.Optimizer) -> None:
    group = optimizer.param_groups[0]
    weights = group["params"]
    states = [optimizer.state[weight] for weight in weights]
    steps = [state["step"] for state in states]
    with th.no_grad():
        th._foreach_add_(steps, [_one(steps[0].device)] * len(steps))
        th._fused_adam_(
            weights,
            [weight.grad for weight in weights],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )


@cache
def _one(device: th.device) -> th.Tensor:
    return th.ones((), device=device)


@cache
def _fused_adam_works() -> bool:
    """Whether the private operators exist, and a second step through them equals the optimizer's own."""
    results = []
    try:
        for second_step in (th.optim.Adam.step, _fused_adam_step):
            parameter = th.linspace(-1, 1, 5, requires_grad=True)
            optimizer = th.optim.Adam([parameter], lr=0.1, fused=True)
            for take_step in (th.optim.Adam.step, second_step):
                parameter.grad = parameter.detach().exp()
                take_step(optimizer)
            results.append(parameter)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return False
    return th.equal(*results)


def lerp_all(targets: list[th.Tensor], sources: list[th.Tensor], share: float) -> None:
    """Move each target that share of the way to its source."""
    with th.no_grad():
        if _foreach_lerp_works():
            th._foreach_lerp_(targets, sources, share)
        else:
            for target, source in zip(targets, sources, strict=True):
                target.lerp_(source, share)


@cache
def _foreach_lerp_works() -> bool:
    target = th.ones(2)
    try:
        th._foreach_lerp_([target], [th.full((2,), 5.0)], 0.25)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return target.tolist() == [2.0, 2.0]


def set_mode(module: nn.Module, training: bool) -> None:
    """``module.train(training)``, without ``nn.Module``'s slow attribute assignment."""
    if type(module).train is not nn.Module.train:
        module.train(training)
        return
    vars(module)["training"] = training
    for child in module._modules.values():
        if child is not None:
            set_mode(child, training)
