"""How much several estimates of a value differ, and the distribution over goals that follows from it."""

from collections.abc import Callable

import torch as th

# From the variance over the estimates, (N,), to a weight for each goal. The last is exp(std) up to a common factor.
MEASURES: dict[str, Callable[[th.Tensor], th.Tensor]] = {
    "std": th.sqrt,
    "variance": lambda variance: variance,
    "tanh_variance": th.tanh,
    "exp_std": lambda variance: (variance.sqrt() - variance.max().sqrt()).exp(),
}
NEGLIGIBLE = 1e-8


def goal_probabilities(values: th.Tensor, measure: str) -> th.Tensor:
    """K estimates of the values of N goals, (K, N) -> δ / Σδ, (N,). It is uniform where all estimates agree."""
    weights = MEASURES[measure](values.cpu().double().var(0, correction=0))
    return th.full_like(weights, 1 / len(weights)) if weights.sum() <= NEGLIGIBLE else weights / weights.sum()
