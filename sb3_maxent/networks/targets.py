"""Target networks."""

from dataclasses import dataclass

import torch as th
from stable_baselines3.common.utils import get_parameters_by_name

from sb3_maxent.networks.base_model import Model


@dataclass(eq=False)
class TargetUpdater:
    """Moves a target network after its online network."""

    target: Model
    online: Model

    def copy(self) -> None:
        """target ← online."""
        self.target.load_state_dict(self.online.state_dict())

    def statistics(self) -> tuple[list[th.Tensor], list[th.Tensor]]:
        """The batch-norm statistics of the online network, and those of the target."""
        return get_parameters_by_name(self.online, ["running_"]), get_parameters_by_name(self.target, ["running_"])

    @th.no_grad()
    def step(self, tau: float | th.Tensor) -> None:
        """target ← (1 - tau) target + tau online. Batch-norm statistics are copied, as in SB3."""
        lerp_all(list(self.target.parameters()), list(self.online.parameters()), tau)
        for (name, target), online in zip(self.target.named_buffers(), self.online.buffers(), strict=True):
            if "running_" in name:
                target.copy_(online)


@th.no_grad()
def lerp_all(targets: list[th.Tensor], sources: list[th.Tensor], share: float | th.Tensor) -> None:
    """Move each target that share of the way to its source."""
    for target, source in zip(targets, sources, strict=True):
        target.lerp_(source, share)


# Policies that the first release pickled whole name the class so.
Follower = TargetUpdater
