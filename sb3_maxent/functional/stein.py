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
    κ = exp(-|x_j - x_i|² / h), where h is each state's median squared distance over log J.

    :param fixed: (B, J, A)
    :param updated: (B, I, A)
    :param min_bandwidth: Floor on h
    """
    offsets = updated.unsqueeze(1) - fixed.unsqueeze(2)
    squared_distances = offsets.square().sum(-1)
    median = squared_distances.flatten(1).median(dim=1).values
    bandwidth = (median / math.log(fixed.shape[1])).clamp(min=min_bandwidth)
    inverse_bandwidth = bandwidth.reciprocal()[:, None, None]
    value = th.exp(-squared_distances * inverse_bandwidth)
    return KernelValues(value, (2 * value * inverse_bandwidth).unsqueeze(-1) * offsets, bandwidth)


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
