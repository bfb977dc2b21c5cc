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
    # softplus(u, beta=-2) = -log(1 + exp(-2u)) / 2
    return 2 * (LOG_2 - pre_squash + 2 * softplus(pre_squash, beta=-2)).sum(-1)


def unsquash(actions: th.Tensor) -> th.Tensor:
    """The u with tanh u = a, finite on the bounds too."""
    return th.atanh(actions.clamp(-LARGEST_ACTION, LARGEST_ACTION))
