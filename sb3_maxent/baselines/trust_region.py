"""The mathematics of the KL penalty: the divergence, its price, the rule that adapts the price, and a full-batch solver."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch as th
from stable_baselines3.common.distributions import Distribution
from torch import nn
from torch.distributions import Bernoulli, Categorical

from sb3_maxent.errors import NonFiniteError

CUTOFF_COEF = 1000.0
# Where the target is out of reach for long, an unbounded coefficient would need as long to come back.
KL_COEF_RANGE = (1e-4, 1e4)
OVERSHOOT_LOSS = 1e12


def kl_divergence(old: Distribution, new: Distribution) -> th.Tensor:
    """KL(old ‖ new) at each of B states, summed over the action's axes."""
    if isinstance(old.distribution, list) and isinstance(new.distribution, list):  # MultiDiscrete
        return th.stack([_kl(*pair) for pair in zip(old.distribution, new.distribution, strict=True)]).sum(0)
    return _kl(old.distribution, new.distribution)


def _kl(old: Any, new: Any) -> th.Tensor:
    # PyTorch's formulas for discrete actions give infinity once a probability rounds to 0 or 1, so these use the logits.
    if isinstance(old, Categorical):
        terms = old.probs * (old.logits - new.logits)
    elif isinstance(old, Bernoulli):
        log_old, log_new = (nn.functional.logsigmoid(th.stack([each.logits, -each.logits], -1)) for each in (old, new))
        terms = log_old.exp() * (log_old - log_new)
    else:
        terms = th.distributions.kl_divergence(old, new)
    return terms.flatten(1).sum(1)


def kl_penalty(kl: th.Tensor, kl_coef: float, target_kl: float) -> th.Tensor:
    """β·K, and a steep wall beyond twice the target that holds while β is still too small."""
    return kl_coef * kl + CUTOFF_COEF * (kl - 2 * target_kl).relu().square()


def adapted_kl_coef(kl_coef: float, kl: float, target_kl: float) -> float:
    """The next β: 1.5 times larger or smaller if the KL missed its target by more than 30%."""
    if kl > 1.3 * target_kl:
        return min(kl_coef * 1.5, KL_COEF_RANGE[1])
    if kl < 0.7 * target_kl:
        return max(kl_coef / 1.5, KL_COEF_RANGE[0])
    return kl_coef


def minimize_by_lbfgs(loss: Callable[[], th.Tensor], parameters: list[nn.Parameter], n_iterations: int) -> None:
    """Run L-BFGS from the current weights, with no memory of earlier calls, whose losses were other functions."""
    optimizer = th.optim.LBFGS(parameters, max_iter=n_iterations, line_search_fn="strong_wolfe")

    def evaluate() -> th.Tensor:
        optimizer.zero_grad()
        with suppress(NonFiniteError):
            if (value := loss()).isfinite():
                value.backward(inputs=parameters)
                return value.detach()
        # The line search tried too long a step. It backs away from a high loss, but not from NaN.
        return th.tensor(OVERSHOOT_LOSS)

    optimizer.step(evaluate)
