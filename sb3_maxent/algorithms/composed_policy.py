"""The policy of a composed model. Saved models name these two classes, so they stay where they are."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from gymnasium import spaces

from sb3_maxent.networks import actors
from sb3_maxent.networks.composed import ComposedBoltzmannActor, ComposedCritic, ComposedDiscreteCritic, FrozenCritic
from sb3_maxent.observations import Moments
from sb3_maxent.policies import MaxEntPolicy

UNSUPPORTED = ("n_atoms", "n_quantiles", "dueling", "weight_projection", "share_features_extractor")


class Term(NamedTuple):
    """
    How to build one of the frozen critics. Its weights are saved with the policy's.

    :param policy_class: The policy that it was a part of
    :param policy_kwargs: That policy's arguments
    :param moments: The normalization under which it was trained
    :param factor: The factor on its values
    """

    policy_class: type[MaxEntPolicy]
    policy_kwargs: dict[str, Any]
    moments: Moments
    factor: float


class ComposedPolicy(MaxEntPolicy):
    """
    A policy whose critics start as a sum of frozen ones. The other arguments are those of ``MaxEntPolicy``.

    :param terms: The terms of the sum
    """

    reads_raw_observations = True
    starts_trained = True
    critic: ComposedCritic
    critic_target: ComposedCritic

    def __init__(self, *args: Any, terms: Sequence[Term], **kwargs: Any) -> None:
        for name in UNSUPPORTED:
            if kwargs.get(name):
                raise ValueError(f"A composed model cannot use {name}, though its parents can. Leave it out of policy_kwargs.")
        self.terms = terms
        super().__init__(*args, **kwargs)
        self._arguments["terms"] = terms

    def _checked_actor(self, actor_class: type[actors.Actor] | None, use_sde: bool) -> type[actors.Actor]:
        actor_class = super()._checked_actor(actor_class, use_sde)
        return ComposedBoltzmannActor if actor_class is actors.BoltzmannActor else actor_class

    def _critic_class(self, dueling: bool, n_atoms: int | None, n_quantiles: int | None) -> Any:
        kind = ComposedCritic if isinstance(self.action_space, spaces.Box) else ComposedDiscreteCritic
        return partial(kind, make_frozen=self._make_frozen)

    def _make_frozen(self) -> list[FrozenCritic]:
        shared = (self.observation_space, self.action_space, self._dummy_schedule)
        return [
            FrozenCritic(term.policy_class(*shared, **term.policy_kwargs).critic, term.moments, term.factor)
            for term in self.terms
        ]
