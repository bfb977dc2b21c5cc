"""
Subclasses that override the update's hooks, ``_actor_loss``, ``_actor_q``, ``_value_sample`` and ``_soft_value``.

A hook may read any state of the model, so such a subclass always runs uncompiled. Learner parts do the same jobs, and can
be compiled.
"""

from __future__ import annotations

import warnings
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.learning.actor_losses import ActorResult, NoLoss
from sb3_maxent.learning.batch import Metrics, add_missing
from sb3_maxent.learning.learner import Learner
from sb3_maxent.learning.values import SoftValue
from sb3_maxent.networks.actors import ActionSample

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# Private methods of the first release's update, which nothing calls any more.
RETIRED = ("_update", "_update_critic", "_update_actor", "_update_temperature", "_critic_outputs_and_target")


# What each hook does unless it is overridden: it asks the Learner's part.


def actor_loss(model: MaxEntAlgorithm, obs: PyTorchObs, ent_coef: th.Tensor, stats: Metrics) -> Any:
    """The scalar that the actor minimizes. A learned temperature needs the mean entropy in ``stats["entropy"]``."""
    learner = model._make_learner()
    states = learner.encode(obs)
    result = learner.ask_actor_loss(states._replace(q=partial(model._actor_q, states.critic_features)), ent_coef)
    add_missing(stats, result.metrics)
    if result.entropy is not None:
        stats["entropy"] = result.entropy.detach()
    return result.loss


def actor_q(model: MaxEntAlgorithm, critic_features: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The Q that the actor climbs, (B, N, A) -> (B, N)."""
    return model._make_learner().actor_q(critic_features, actions)


def value_sample(model: MaxEntAlgorithm, obs: PyTorchObs) -> ActionSample:
    """The actions at which the target critics are asked."""
    return cast(SoftValue, model._make_value()).sample(obs)


def soft_value(
    model: MaxEntAlgorithm, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor, stats: Metrics
) -> th.Tensor:
    """V, from the Q-values (B, N) of a sample's actions -> (B,)."""
    values, metrics = cast(SoftValue, model._make_value()).combine(sample, q_values, ent_coef)
    stats.update(metrics)
    return values


HOOKS = {"_actor_loss": actor_loss, "_actor_q": actor_q, "_value_sample": value_sample, "_soft_value": soft_value}
ACTOR_HOOKS = ("_actor_loss", "_actor_q")


@dataclass
class HookedLearner(Learner):
    """A Learner that asks the model's hooks."""

    is_traceable = False
    model: MaxEntAlgorithm = field(kw_only=True)

    def __post_init__(self) -> None:
        self._value_stats: Metrics = {}
        self.value = copy(self.value)
        vars(self.value).update(sample=self.model._value_sample, combine=self._combine)

    def _combine(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor) -> tuple[th.Tensor, Metrics]:
        self._value_stats = {"ent_coef": ent_coef}
        return self.model._soft_value(sample, q_values, ent_coef, self._value_stats), self._value_stats

    def actor_result(self, obs: PyTorchObs, ent_coef: th.Tensor) -> ActorResult:
        if isinstance(self.actor_loss, NoLoss):
            return super().actor_result(obs, ent_coef)
        stats = {**self._value_stats, "ent_coef": ent_coef}
        loss = self.model._actor_loss(obs, ent_coef, stats)
        return ActorResult(loss, stats.get("entropy"), stats)


def overrides(model: MaxEntAlgorithm, *names: str) -> bool:
    """Whether the model's class or the model has replaced any of these hooks."""
    return any(getattr(getattr(model, name), "__func__", None) is not HOOKS[name] for name in names)


def with_hooks(learner: Learner, model: MaxEntAlgorithm) -> Learner:
    """The Learner itself, unless a hook is overridden."""
    if not overrides(model, *HOOKS):
        return learner
    if model.policy.is_resampled and overrides(model, *ACTOR_HOOKS):
        warnings.warn(
            f"{' and '.join(ACTOR_HOOKS)} only train the sampler of a ParticleActor, whose policy follows the critic. To make "
            "them shape the policy, pass policy_kwargs=dict(actor_class=ImplicitActor).",
            stacklevel=2,
        )
    if type(learner) is not Learner:
        raise ValueError(
            f"A {type(learner).__name__} cannot be combined with the hooks {', '.join(HOOKS)}. Move them into it."
        )
    return HookedLearner(**vars(learner), model=model)


def warn_of_retired_methods(model: MaxEntAlgorithm) -> None:
    for name in RETIRED:
        if hasattr(model, name):
            warnings.warn(
                f"{type(model).__name__} defines {name}, which training does not call. To change the update, supply a "
                "Learner part: see 'A new algorithm' in docs/architecture.md.",
                stacklevel=2,
            )
