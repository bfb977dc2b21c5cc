"""Gaussian densities, the change of variables a = tanh u, and the entropy of a sampler that has no density."""

import math
from functools import cache

import torch as th
from torch.nn.functional import softplus

LOG_2 = math.log(2)
LOG_2_PI = math.log(2 * math.pi)
# Actions on a bound have no finite preimage, so they are read as lying just inside it.
LARGEST_ACTION = 1 - 1e-6
# Keeps the logarithms finite when samples coincide.
SMALLEST_SQUARE = 1e-12


def standard_normal_log_prob(noise: th.Tensor) -> th.Tensor:
    """log N(noise; 0, I), (..., A) -> (...)."""
    return -0.5 * (noise.square().sum(-1) + noise.shape[-1] * LOG_2_PI)


def normal_log_prob(value: th.Tensor, mean: th.Tensor, log_std: th.Tensor) -> th.Tensor:
    """Log density of a diagonal Gaussian, (..., A) -> (...)."""
    return standard_normal_log_prob((value - mean) * th.exp(-log_std)) - log_std.sum(-1)


def tanh_log_det(pre_squash: th.Tensor) -> th.Tensor:
    """Σ log(1 - tanh² u), (..., A) -> (...), in a form that stays exact where tanh saturates."""
    return th.rsub(_log_2_cosh(pre_squash).sum(-1), 2 * LOG_2 * pre_squash.shape[-1], alpha=2)


def squashed_normal_log_prob(pre_squash: th.Tensor, noise: th.Tensor, log_std: th.Tensor) -> th.Tensor:
    """Log density of tanh u, where u = μ + σ · noise, (..., A) -> (...). Every SAC update runs it, so its terms are merged."""
    surprise = th.addcmul(log_std, noise, noise, value=0.5).sub(_log_2_cosh(pre_squash), alpha=2)
    return th.rsub(surprise.sum(-1), -(0.5 * LOG_2_PI + 2 * LOG_2) * noise.shape[-1])


def _log_2_cosh(values: th.Tensor) -> th.Tensor:
    """x + log(1 + exp(-2x))."""
    return th.sub(values, softplus(values, beta=-2), alpha=2)


def unsquash(actions: th.Tensor) -> th.Tensor:
    """The u with tanh u = a, finite on the bounds too."""
    return th.atanh(actions.clamp(-LARGEST_ACTION, LARGEST_ACTION))


def sample_entropy(samples: th.Tensor) -> th.Tensor:
    """
    A nearest-neighbour entropy estimate (Kozachenko and Leonenko, 1987) on per-axis standardized samples.

    The textbook constant holds only for many samples in few dimensions. This one is calibrated instead, so that the estimate
    is unbiased for any diagonal Gaussian. Unlike a fitted Gaussian's entropy, it falls when the samples form clusters.

    :param samples: At least two per state, (B, N, A)
    :return: (B,)
    """
    _, n_samples, dim = samples.shape
    return _log_volume_per_sample(samples) + _calibration(n_samples, dim)


def standardize(samples: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """Samples (B, N, A) at mean 0 and variance 1 per state and axis, and their log std (B, 1, A). Moments are detached."""
    centered = samples - samples.detach().mean(1, keepdim=True)
    variance = centered.detach().square().mean(1, keepdim=True) + SMALLEST_SQUARE
    return centered * variance.rsqrt(), 0.5 * variance.log()


def _log_volume_per_sample(samples: th.Tensor) -> th.Tensor:
    standardized, log_std = standardize(samples)
    squared_distances = (standardized.unsqueeze(1) - standardized.unsqueeze(2)).square().sum(-1)
    squared_distances.diagonal(dim1=1, dim2=2).fill_(th.inf)
    log_nearest = (squared_distances.amin(-1) + SMALLEST_SQUARE).log()
    return log_std.sum((1, 2)) + 0.5 * samples.shape[2] * log_nearest.mean(1)


@cache
def _calibration(n_samples: int, dim: int) -> float:
    """What the estimate lacks on average for a standard normal, by Monte Carlo with a generator of its own."""
    generator = th.Generator().manual_seed(0)
    n_sets = max(2**20 // (n_samples**2 * dim), 1)
    estimates = [_log_volume_per_sample(th.randn(n_sets, n_samples, dim, generator=generator)).mean() for _ in range(16)]
    return 0.5 * dim * (LOG_2_PI + 1) - th.stack(estimates).mean().item()
