"""Target networks."""

import torch as th
from stable_baselines3.common.utils import get_parameters_by_name, polyak_update
from torch import nn


class Follower:
    """Moves a target network towards its online network. Batch-norm statistics are copied, as in SB3."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        self.target_weights: list[th.Tensor] = list(target.parameters())
        self.online_weights: list[th.Tensor] = list(online.parameters())
        self.target_stats = get_parameters_by_name(target, ["running_"])
        self.online_stats = get_parameters_by_name(online, ["running_"])

    def step(self, tau: float) -> None:
        """target ← (1 - tau) target + tau online."""
        with th.no_grad():
            th._foreach_lerp_(self.target_weights, self.online_weights, tau)
        if self.online_stats:
            polyak_update(self.online_stats, self.target_stats, 1.0)
