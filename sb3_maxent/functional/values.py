"""Estimates of values: distributions on evenly spaced atoms, and how much several estimates disagree."""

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


def project(positions: th.Tensor, probs: th.Tensor, atoms: th.Tensor) -> th.Tensor:
    """
    Share each mass linearly between the two atoms beside it, which keeps the mean (Bellemare et al., 2017).
    Mass beyond the ends goes to the end atoms.

    :param positions: Where the masses lie, (B, M)
    :param probs: The masses, (B, M)
    :param atoms: (Z,)
    :return: (B, Z)
    """
    last = len(atoms) - 1
    places = ((positions - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp(0, last)
    # The clamp on the integers also keeps a NaN from indexing out of range: it shows in the result instead.
    lower = places.long().clamp(0, last - 1)
    upper_mass = probs * (places - lower)
    projected = probs.new_zeros(len(probs), len(atoms))
    return projected.scatter_add_(1, lower, probs - upper_mass).scatter_add_(1, lower + 1, upper_mass)


def goal_probabilities(values: th.Tensor, measure: str) -> th.Tensor:
    """K estimates of the values of N goals, (K, N) -> δ / Σδ, (N,). It is uniform where all estimates agree."""
    weights = MEASURES[measure](values.cpu().double().var(0, correction=0))
    return th.full_like(weights, 1 / len(weights)) if weights.sum() <= NEGLIGIBLE else weights / weights.sum()


def mean_bonus(bonuses: th.Tensor, discounts: th.Tensor) -> th.Tensor:
    """
    What the entropy adds to the value of a step that does not end its episode, on average.

    That is a wage for staying alive, or with a negative entropy a fine. Without it, only differences of entropy count.

    :param bonuses: α H of the next states, (B,)
    :param discounts: The factor on their values, zero after a termination, (B,)
    """
    return (discounts * bonuses).sum() / discounts.sum().clamp(min=th.finfo(discounts.dtype).tiny)
