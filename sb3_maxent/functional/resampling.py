"""
Sampling importance resampling (Rubin, 1987): what a pool of weighted actions tells about the policy π ∝ exp(Q / α).

A pool holds one draw from each of a sampler's K Gaussians, followed by U uniform actions. Each action is weighed against
the density q of the whole pool (the balance heuristic of Veach and Guibas, 1995), which is exact in any dimension.
A sampler without a density has no pool, and weighs the actions of one of the two proposals instead.
"""

import math
from typing import NamedTuple

import torch as th

from sb3_maxent.functional.densities import LOG_2, normal_log_prob, tanh_log_det, unsquash

# Keeps Gumbel noise finite.
SMALLEST_PROBABILITY = 1e-7
# The fitted proposal's share of uniform actions, and how its Gaussian is widened.
UNIFORM_SHARE = 0.25
STD_INFLATION = 1.5
SMALLEST_STD = 1e-3


class Weighing(NamedTuple):
    """
    N actions per state, weighed by w = exp(Q / α) / q.

    :param energies: Q / α, (B, N)
    :param log_weights: log w, (B, N)
    :param lifts: What a margin has added to both, if there is one: see ``routes``
    :param peaks: With a margin, the index of the best action of each one's mode
    """

    energies: th.Tensor
    log_weights: th.Tensor
    lifts: th.Tensor | None = None
    peaks: th.Tensor | None = None

    @classmethod
    def of(cls, q_values: th.Tensor, log_prob: th.Tensor, ent_coef: th.Tensor | float) -> "Weighing":
        """From the actions' Q-values and log q, both (B, N)."""
        energies = q_values / ent_coef
        return cls(energies, energies - log_prob)

    def lifted(self, lifts: th.Tensor, peaks: th.Tensor) -> "Weighing":
        """The weighing of the policy ∝ exp(Q / α + lifts)."""
        return Weighing(self.energies + lifts, self.log_weights + lifts, lifts, peaks)

    def shares(self) -> th.Tensor:
        """The probability with which the policy takes each action, (B, N)."""
        return self.log_weights.softmax(1)

    def effective_sample_size(self) -> th.Tensor:
        """How many of the actions carry the weight, (B,)."""
        return self.shares().square().sum(1).reciprocal()

    def log_partition(self) -> th.Tensor:
        """V / α = log ∫ exp(Q / α) da, as the log of the mean weight, (B,). On average it is never too high."""
        return self.log_weights.logsumexp(1) - math.log(self.log_weights.shape[1])

    def soft_value(self) -> th.Tensor:
        """E[Q] / α + H under the policy, (B,). Lifts are no part of Q."""
        return self.log_partition() if self.lifts is None else self.log_partition() - (self.shares() * self.lifts).sum(1)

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


def uniform_proposal(shape: tuple[int, int, int], device: th.device) -> tuple[th.Tensor, th.Tensor]:
    """Uniform actions of ``shape`` (B, N, A), drawn anew for each state, and their log density (B, N)."""
    return 2 * th.rand(shape, device=device) - 1, th.full(shape[:2], -shape[2] * LOG_2, device=device)


def fitted_proposal(pre_squash: th.Tensor, n: int) -> tuple[th.Tensor, th.Tensor]:
    """
    Fresh actions from a mixture of the uniform law and a widened, squashed Gaussian fitted to a sampler's output.

    :param pre_squash: The sampler's output before the tanh, (B, K, A)
    :param n: Number of actions per state, at least 2
    :return: Actions (B, n, A) and their log density under the whole mixture (B, n)
    """
    batch_size, _, dim = pre_squash.shape
    n_uniform = math.ceil(UNIFORM_SHARE * n)
    mean = pre_squash.mean(1, keepdim=True)
    std = STD_INFLATION * pre_squash.std(1, keepdim=True) + SMALLEST_STD

    uniform, _ = uniform_proposal((batch_size, n_uniform, dim), pre_squash.device)
    gaussian = mean + std * th.randn(batch_size, n - n_uniform, dim, device=pre_squash.device)
    draws = th.cat([unsquash(uniform), gaussian], dim=1)

    gaussian_log_prob = normal_log_prob(draws, mean, std.log()) - tanh_log_det(draws)
    return draws.tanh(), pool_log_prob(gaussian_log_prob, 1 - n_uniform / n, dim)
