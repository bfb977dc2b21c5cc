"""The state behind ``route_tolerance``. It is saved with the actor, which needs it to act."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from torch import nn


class Margin(nn.Module):
    """Δ = tolerance · restraint · the range of Q: how much a mode may lose against the best one, and still be taken."""

    tolerance: th.Tensor
    #: How far apart the best and the worst values lie, in the critics' units. It is 0 until the first update.
    q_range: th.Tensor
    #: At most 1, and less where an episode has so many choices that their losses would add up
    restraint: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, value in {"tolerance": 0.0, "q_range": 0.0, "restraint": 1.0}.items():
            self.register_buffer(name, th.tensor(value))
        #: Whether the tolerance is above 0. Traced code can branch on this.
        self.is_on = False

    def follow(self, tolerance: float) -> None:
        self.tolerance.fill_(tolerance)
        self.is_on = tolerance > 0

    @contextmanager
    def off(self) -> Iterator[None]:
        """Inside, the policy is exp(Q / α), on which the critics' targets rest."""
        was_on, self.is_on = self.is_on, False
        try:
            yield
        finally:
            self.is_on = was_on

    @property
    def stake(self) -> th.Tensor:
        """Δ at a tolerance of 1."""
        return self.restraint * self.q_range

    def forward(self) -> th.Tensor:
        return self.tolerance * self.stake

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.is_on = bool(self.tolerance > 0)
