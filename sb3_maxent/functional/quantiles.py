"""Distributions of returns that are given by their quantiles."""

import torch as th


def even_fractions(offsets: th.Tensor) -> th.Tensor:
    """One fraction in each of K equal parts of [0, 1], (K,) -> (K,). Offsets of ½ give the midpoints."""
    return (th.arange(len(offsets), device=offsets.device) + offsets) / len(offsets)


def cosines(fractions: th.Tensor, n: int) -> th.Tensor:
    """cos(π i τ) for i from 0 to n - 1, (K,) -> (K, n) (Dabney et al., 2018, equation 4)."""
    return (th.pi * fractions.unsqueeze(1) * th.arange(n, device=fractions.device)).cos()


def truncate(quantiles: th.Tensor, n_dropped: int) -> th.Tensor:
    """
    Pool the quantiles of E critics, and drop the highest (Kuznetsov et al., 2020).

    :param quantiles: (E, ..., K)
    :param n_dropped: How many are dropped for each critic, d
    :return: The others, in any order, (..., E (K - d))
    """
    n_kept = len(quantiles) * (quantiles.shape[-1] - n_dropped)
    return th.cat(quantiles.unbind(), dim=-1).topk(n_kept, largest=False, sorted=False).values


def quantile_huber_loss(quantiles: th.Tensor, fractions: th.Tensor, returns: th.Tensor, probs: th.Tensor) -> th.Tensor:
    """
    |τ - 1(u < 0)| · Huber(u) with u = return - quantile, as a mean over the quantiles and an expectation over the returns.

    :param quantiles: The estimates, which alone get a gradient, (..., B, K)
    :param fractions: The τ of each, (K,)
    :param returns: The possible returns, (B, M)
    :param probs: Their probabilities, (B, M)
    :return: (..., B)
    """
    errors = returns.unsqueeze(1) - quantiles.detach().unsqueeze(-1)  # (..., B, K, M)
    clipped = errors.clamp(-1, 1)
    # With c the clipped u, the slope is |τ - 1(u < 0)| c = (τ - ½) |c| + ½ c, and Huber(u) = c (u - ½ c).
    # In place, since allocating tensors of this size takes longer than the arithmetic.
    slopes = clipped.abs().mul_(2 * fractions.unsqueeze(1) - 1).add_(clipped).mul_(probs.unsqueeze(1) / 2)
    losses = errors.sub_(clipped, alpha=0.5).mul_(slopes).sum(-1)
    # This term is zero and has the gradient, which spares the backward pass all K · M pairs.
    return (losses + slopes.sum(-1) * (quantiles.detach() - quantiles)).mean(-1)
