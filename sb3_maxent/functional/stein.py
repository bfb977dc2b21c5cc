"""Stein variational gradient descent (Liu and Wang, 2016), between disjoint sets of particles."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch as th


class KernelValues(NamedTuple):
    """
    A kernel between J fixed and I updated particles.

    :param value: κ(x_j, x_i), (B, J, I)
    :param gradient: Its gradient with respect to the fixed particle x_j, (B, J, I, A)
    :param bandwidth: The kernel's scale, which is only logged, (B,)
    """

    value: th.Tensor
    gradient: th.Tensor
    bandwidth: th.Tensor


Kernel = Callable[[th.Tensor, th.Tensor], KernelValues]


def adaptive_rbf_kernel(fixed: th.Tensor, updated: th.Tensor, min_bandwidth: float = 1e-3) -> KernelValues:
    """
    The paper's κ = exp(-|x_j - x_i|² / h), where h is each state's median squared distance over log J.

    :param fixed: (B, J, A)
    :param updated: (B, I, A)
    :param min_bandwidth: Floor on h
    """
    offsets, squares = _offsets(fixed, updated)
    # This equals median(), which Inductor compiles only with a warning.
    median = squares.flatten(1).kthvalue((fixed.shape[1] * updated.shape[1] + 1) // 2).values
    bandwidth = (median / math.log(fixed.shape[1])).clamp(min=min_bandwidth)
    value = th.exp(-squares / bandwidth[:, None, None])
    return KernelValues(value, (2 * value / bandwidth[:, None, None]).unsqueeze(-1) * offsets, bandwidth)


def multiscale_rbf_kernel(fixed: th.Tensor, updated: th.Tensor, min_bandwidth: float = 1e-3) -> KernelValues:
    """
    A sum of three RBF kernels, with bandwidths h / 10, h and 10 h.

    With several modes the median is the distance between them, and their weights drift until one is lost: the narrow kernel
    steadies them. Its weight is 10 / A, since with many axes it finds few neighbours and adds mostly noise. The wide kernel
    reaches stray particles. The median is among the updated particles, as Stein's identity needs an h that ignores the fixed.
    """
    _, n_updated, dim = updated.shape
    offsets, squares = _offsets(fixed, updated)
    # The first I of the I² sorted distances are each particle's to itself.
    pairs, rank = (_offsets(updated, updated)[1], (n_updated**2 + n_updated) // 2) if n_updated > 1 else (squares, 1)
    bandwidth = (pairs.flatten(1).kthvalue(rank).values / math.log(fixed.shape[1])).clamp(min=min_bandwidth)
    exponent = -squares / bandwidth[:, None, None]
    # The floor keeps the results clear of denormal numbers, which are slow.
    narrow, middle, wide = 10 / dim * (10 * exponent).clamp(min=-30).exp(), exponent.exp(), (exponent / 10).exp()
    slope = 2 * (10 * narrow + middle + wide / 10) / bandwidth[:, None, None]
    return KernelValues(narrow + middle + wide, slope.unsqueeze(-1) * offsets, bandwidth)


KERNELS: dict[str, Kernel] = {"multiscale_rbf": multiscale_rbf_kernel, "rbf": adaptive_rbf_kernel}


def _offsets(fixed: th.Tensor, updated: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """x_i - x_j, (B, J, I, A), and its squared length, (B, J, I)."""
    offsets = updated.unsqueeze(1) - fixed.unsqueeze(2)
    return offsets, offsets.square().sum(-1)


def stein_direction(scores: th.Tensor, kernel: KernelValues) -> th.Tensor:
    """
    Δ_i = mean over j of κ_ji ∇log p(x_j) + ∇κ_ji: climb the density, and keep away from the other particles.

    :param scores: ∇log p at the fixed particles, (B, J, A)
    :param kernel: The kernel between the fixed and the updated particles
    :return: (B, I, A)
    """
    return (kernel.value.unsqueeze(-1) * scores.unsqueeze(2) + kernel.gradient).mean(1)


def pre_squash_score(actions: th.Tensor, q_gradient: th.Tensor, ent_coef: th.Tensor | float) -> th.Tensor:
    """
    ∇log p(u) for the u whose squashed action a = tanh u has density proportional to exp(Q / ent_coef).

    :param actions: tanh u, (..., A)
    :param q_gradient: ∇Q with respect to the action, (..., A)
    :param ent_coef: The temperature
    """
    return (1 - actions.square()) * q_gradient / ent_coef - 2 * actions
