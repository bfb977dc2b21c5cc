"""The soft value V = ent_coef · log ∫ exp(Q / ent_coef) da by importance sampling, and its proposals on (-1, 1)^A."""

import math

import torch as th

from sb3_maxent.functional.densities import LOG_2, normal_log_prob, tanh_log_det, unsquash
from sb3_maxent.functional.resampling import Weighing, pool_log_prob

UNIFORM_SHARE = 0.25
STD_INFLATION = 1.5
SMALLEST_STD = 1e-3


def importance_soft_value(q_values: th.Tensor, proposal_log_prob: th.Tensor, ent_coef: th.Tensor | float) -> th.Tensor:
    """Equation 10 of Haarnoja et al. (2017), (B, N) -> (B,)."""
    return ent_coef * Weighing.of(q_values, proposal_log_prob, ent_coef).log_partition()


def effective_sample_size(q_values: th.Tensor, proposal_log_prob: th.Tensor, ent_coef: th.Tensor | float) -> th.Tensor:
    """How many of the N samples carry the importance weight, (B, N) -> (B,)."""
    return Weighing.of(q_values, proposal_log_prob, ent_coef).effective_sample_size()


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
