"""
Keep every route that loses less than a margin Δ.

The policy exp(Q / α) gives a mode that loses R against the best one the weight exp(-R / α). A learned α is far smaller than
the critics' error, so that error picks one winner. Here a mode's weight is max(exp(-R / α), 1 - (R / Δ)²), whose top is flat.
Within a mode nothing changes: its energies Q / α are all lifted by the same number of nats.
"""

import math

import torch as th

from sb3_maxent.functional.transport import QFunction

# A rarer group of actions is no mode, but the policy's tail.
SMALLEST_SHARE = 0.01
# Keeps R / Δ finite where there is no margin.
SMALLEST_MARGIN = 1e-12


def lifts(log_masses: th.Tensor, margin: th.Tensor) -> th.Tensor:
    """
    The nats by which each mode is lifted, (..., M).

    :param log_masses: Each mode's soft value over α, (..., M). For a discrete action that is Q / α.
    :param margin: Δ / α
    """
    regrets = log_masses.amax(-1, keepdim=True) - log_masses
    weights = 1 - (regrets / margin.clamp(min=SMALLEST_MARGIN)).square()
    return (regrets + weights.relu().log()).relu()


def nearest_peaks(actions: th.Tensor, q_values: th.Tensor, q: QFunction, depth: th.Tensor) -> th.Tensor:
    """
    For each of a few actions, the index of the best of its mode, (B, N).

    Each joins the nearest better action (Preuss, 2010), unless Q has a valley halfway there (Ursem, 1999). A Q with convex
    level sets has no valleys, so it has one mode, however many axes there are and however few actions.

    :param actions: (B, N, A)
    :param q_values: Their values, (B, N)
    :param q: From actions to their values
    :param depth: How far below the action the valley must lie
    """
    own = th.arange(actions.shape[1], device=actions.device)
    # Entry (i, j) says whether j is better than i. The first of equal ones is.
    gains = q_values.unsqueeze(1) - q_values.unsqueeze(2)
    is_better = (gains > 0) | ((gains == 0) & (own < own.unsqueeze(1)))
    squares = _squared_distances(actions, actions)
    nearest = squares.masked_fill(~is_better, th.inf).argmin(2)
    halfway = (actions + actions.gather(1, nearest.unsqueeze(2).expand_as(actions))) / 2
    peaks = th.where(is_better.any(2) & (q(halfway) >= q_values - depth), nearest, own)
    for _ in range(math.ceil(math.log2(len(own)))):
        peaks = peaks.gather(1, peaks)
    return peaks


def mode_lifts(peaks: th.Tensor, log_weights: th.Tensor, margin: th.Tensor) -> th.Tensor:
    """The lift of each action's mode, from ``nearest_peaks``, the log importance weights and Δ / α, (B, N) -> (B, N)."""
    is_together = peaks.unsqueeze(1) == peaks.unsqueeze(2)
    return lifts(log_weights.unsqueeze(1).masked_fill(~is_together, -th.inf).logsumexp(2), margin)


def count_modes(peaks: th.Tensor, shares: th.Tensor) -> th.Tensor:
    """How many modes a policy takes that gives the actions these shares, (B, N) -> (B,)."""
    is_together = peaks.unsqueeze(1) == peaks.unsqueeze(2)
    is_taken = (is_together * shares.unsqueeze(1)).sum(2) >= SMALLEST_SHARE
    return (is_taken / is_together.sum(2)).sum(1)


def best_elsewhere(candidates: th.Tensor, q_values: th.Tensor, usual: th.Tensor) -> th.Tensor:
    """
    The index (B,) of the best candidate that lies at least as far from the usual actions as the first one does.

    :param candidates: Random actions, (B, N, A)
    :param q_values: Their values, (B, N)
    :param usual: The policy's draws, (B, M, A)
    """
    squares = _squared_distances(candidates, usual).amin(2)
    # Discrete actions are all equally far apart. A random direction puts them in an order.
    squares = squares + 1e-3 * (candidates * th.randn_like(candidates[:, :1])).sum(2)
    return q_values.masked_fill(squares < squares[:, :1], -th.inf).argmax(1)


def _squared_distances(actions: th.Tensor, others: th.Tensor) -> th.Tensor:
    """(B, N, A) and (B, M, A) -> (B, N, M)."""
    return (actions.unsqueeze(2) - others.unsqueeze(1)).square().sum(3)
