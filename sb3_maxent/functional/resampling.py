"""
Sampling importance resampling (Rubin, 1987): what a pool of weighted actions tells about the policy π ∝ exp(Q / α).

A pool holds one draw from each of a sampler's K Gaussians, followed by U uniform actions. Each action is weighed against
the density q of the whole pool (the balance heuristic of Veach and Guibas, 1995), which is exact in any dimension.
"""

import math
from typing import NamedTuple

import torch as th

from sb3_maxent.functional.densities import LOG_2

# Keeps Gumbel noise finite.
SMALLEST_PROBABILITY = 1e-7


class Weighing(NamedTuple):
    """
    N actions per state, weighed by w = exp(Q / α) / q.

    :param energies: Q / α, (B, N)
    :param log_weights: log w, (B, N)
    """

    energies: th.Tensor
    log_weights: th.Tensor

    @classmethod
    def of(cls, q_values: th.Tensor, log_prob: th.Tensor, ent_coef: th.Tensor | float) -> "Weighing":
        """From the actions' Q-values and log q, both (B, N)."""
        energies = q_values / ent_coef
        return cls(energies, energies - log_prob)

    def shares(self) -> th.Tensor:
        """The probability with which the policy takes each action, (B, N)."""
        return self.log_weights.softmax(1)

    def effective_sample_size(self) -> th.Tensor:
        """How many of the actions carry the weight, (B,)."""
        return self.shares().square().sum(1).reciprocal()

    def log_partition(self) -> th.Tensor:
        """V / α = log ∫ exp(Q / α) da, as the log of the mean weight, (B,). On average it is never too high."""
        return self.log_weights.logsumexp(1) - math.log(self.log_weights.shape[1])

    def entropy(self) -> th.Tensor:
        """The policy's entropy, from V = E[Q] + α H, (B,)."""
        return (self.shares() * (self.log_partition().unsqueeze(1) - self.energies)).sum(1)

    def sampler_kl(self, sampler_log_prob: th.Tensor) -> th.Tensor:
        """
        KL(sampler ‖ π), which is how far the sampler's own value E[Q / α] + H falls short of V / α.

        :param sampler_log_prob: The sampler's log density at its own draws, which are the first K actions, (B, K)
        :return: (B,)
        """
        return self.log_partition() - (self.energies[:, : sampler_log_prob.shape[1]] - sampler_log_prob).mean(1)


def pool_log_prob(sampler_log_prob: th.Tensor, own_share: float, dim: int) -> th.Tensor:
    """log q, from the sampler's log density at the same actions, its share K / (K + U) of a pool, and the number of axes."""
    uniform_part = th.full_like(sampler_log_prob, math.log(1 - own_share) - dim * LOG_2)
    return th.logaddexp(sampler_log_prob + math.log(own_share), uniform_part)


def gumbel(normal_noise: th.Tensor) -> th.Tensor:
    """Gumbel noise from standard normal noise. With it added to log weights, the largest is a draw from their softmax."""
    return -(-th.special.ndtr(normal_noise).clamp(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY).log()).log()
