"""Gaussian densities and the change of variables a = tanh u."""

import math

import torch as th
from torch.nn.functional import softplus

LOG_2 = math.log(2)
LOG_2_PI = math.log(2 * math.pi)
# Actions on a bound have no finite preimage, so they are read as lying just inside it.
LARGEST_ACTION = 1 - 1e-6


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
