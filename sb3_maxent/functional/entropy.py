"""The entropy of a sampler that has no density, from its samples alone."""

from functools import cache

import torch as th

from sb3_maxent.functional.densities import LOG_2_PI

# Keeps the logarithms finite when samples coincide.
SMALLEST_SQUARE = 1e-12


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
