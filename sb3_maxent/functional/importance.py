"""The soft value V = ent_coef · log ∫ exp(Q / ent_coef) da by importance sampling, and its proposals on (-1, 1)^A."""

import math

import torch as th

from sb3_maxent.functional.densities import LOG_2, normal_log_prob, tanh_log_det, unsquash

UNIFORM_SHARE = 0.25
STD_INFLATION = 1.5
SMALLEST_STD = 1e-3


def importance_soft_value(q_values: th.Tensor, proposal_log_prob: th.Tensor, ent_coef: th.Tensor | float) -> th.Tensor:
    """Equation 10 of Haarnoja et al. (2017), (B, N) -> (B,)."""
    return ent_coef * (th.logsumexp(q_values / ent_coef - proposal_log_prob, dim=1) - math.log(q_values.shape[1]))


def effective_sample_size(q_values: th.Tensor, proposal_log_prob: th.Tensor, ent_coef: th.Tensor | float) -> th.Tensor:
    """How many of the N samples carry the importance weight, (B, N) -> (B,)."""
    return th.softmax(q_values / ent_coef - proposal_log_prob, dim=1).square().sum(1).reciprocal()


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

    gaussian_part = normal_log_prob(draws, mean, std.log()) - tanh_log_det(draws) + math.log(1 - n_uniform / n)
    uniform_part = th.full_like(gaussian_part, math.log(n_uniform / n) - dim * LOG_2)
    return draws.tanh(), th.logaddexp(gaussian_part, uniform_part)
