"""Target networks."""

import torch as th
from stable_baselines3.common.utils import get_parameters_by_name, polyak_update

from sb3_maxent.networks.fast import lerp_all
from sb3_maxent.networks.shell import Model


class Follower:
    """Starts a target network as a copy of its online network, and moves it after it."""

    def __init__(self, target: Model, online: Model) -> None:
        target.load_state_dict(online.state_dict())
        self.target, self.online = target, online
        self.target_weights: list[th.Tensor] = list(target.parameters())
        self.online_weights: list[th.Tensor] = list(online.parameters())
        self.find_stats()

    def find_stats(self) -> None:
        """Call after a move to another device, which replaces the tensors of batch-norm statistics."""
        self.target_stats = get_parameters_by_name(self.target, ["running_"])
        self.online_stats = get_parameters_by_name(self.online, ["running_"])

    def step(self, tau: float) -> None:
        """target ← (1 - tau) target + tau online. Batch-norm statistics are copied, as in SB3."""
        lerp_all(self.target_weights, self.online_weights, tau)
        if self.online_stats:
            polyak_update(self.online_stats, self.target_stats, 1.0)
