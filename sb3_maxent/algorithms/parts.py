"""An algorithm is a choice of Learner parts. These are the methods that choose them, and the update's hooks."""

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.algorithms.choices import Choices
from sb3_maxent.buffers.sources import Source
from sb3_maxent.learning.actor_losses import ActorLoss, ActorResult, NoLoss
from sb3_maxent.learning.batch import Batch, Metrics, add_missing
from sb3_maxent.learning.hybrid import DiscreteTemperature, HybridLoss, HybridValue
from sb3_maxent.learning.learner import Learner
from sb3_maxent.learning.logged import Cloning
from sb3_maxent.learning.temperature import parse_ent_coef, parse_target_entropy
from sb3_maxent.learning.values import SoftValue, Value
from sb3_maxent.networks.actors import ActionSample, HybridActor
from sb3_maxent.networks.quantiles import TruncatedQuantileCritic

ACTOR_HOOKS = ("_actor_loss", "_actor_q")
HOOKS = (*ACTOR_HOOKS, "_value_sample", "_soft_value")


class Parts(Choices):
    """Assembles the Learner and its sources, from the attributes as they are now."""

    #: With hybrid actions, the owner of the discrete part's temperature, which calling it gives
    discrete_temperature: DiscreteTemperature
    discrete_ent_coef: str | float | None
    discrete_target_entropy: str | float
    max_grad_norm: float | None
    policy_delay: int
    target_update_interval: int
    _dense_dtype: th.dtype
    # Whether a part reads the returns of logged transitions.
    _needs_returns: Any = False

    def _make_value(self) -> Value:
        """The part that gives the next state's value."""
        return SoftValue(self.actor, self.critic_target, self.n_target_critics)

    def _make_actor_loss(self) -> ActorLoss:
        """The part that improves the actor."""
        return ActorLoss(self.actor)

    def _make_learner(self) -> Learner:
        """Extend this to add a reward or auxiliary steps."""
        weight = self._as_input("bc_weight") if self.bc_weight else None
        return Learner(
            self.policy,
            self.critic,
            self._temperature,
            *self._over_choices(self._target_value(), self._make_actor_loss()),
            averages_critics=self.n_target_critics is not None or isinstance(self.critic, TruncatedQuantileCritic),
            policy_delay=self.policy_delay,
            target_update_interval=self.target_update_interval,
            dtype=self._dense_dtype,
            max_grad_norm=self.max_grad_norm,
            cloning=Cloning(self.actor, weight, self.bc_updates) if self.bc_weight or self.bc_updates else None,
        )

    def _make_sources(self) -> dict[str, Source]:
        """The source of each step that has one of its own, in the order in which they draw."""
        normalizer, progress = self._collector.replay_normalizer, self._current_progress_remaining
        convert = self._as_batch if overrides(self, "_as_batch") else self._replay.as_batch
        return self._replay.sources(normalizer, convert, progress, self._run.is_offline, self._needs_returns)

    def _as_batch(self, samples: Any) -> Batch:
        return self._replay.as_batch(samples)

    def _as_input(self, name: str) -> th.Tensor:
        """A setting as a tensor, which can follow a schedule without a new compilation."""
        return self._trainer.as_input(name, getattr(self, name))

    def assemble_learner(self) -> Learner:
        """The Learner of the next updates. It has no state, so assigning an attribute takes effect."""
        self._share_temperature()
        learner = self._make_learner()
        if not overrides(self, *HOOKS):
            return learner
        if self.policy.is_resampled and overrides(self, *ACTOR_HOOKS):
            warnings.warn(
                f"{' and '.join(ACTOR_HOOKS)} only train the sampler of a ParticleActor, whose policy follows the critic. "
                "To make them shape the policy, pass policy_kwargs=dict(actor_class=ImplicitActor).",
                stacklevel=2,
            )
        if type(learner) is not Learner:
            raise ValueError(
                f"A {type(learner).__name__} cannot be combined with the hooks {', '.join(HOOKS)}. Move them into it."
            )
        hooks = dict(value_sample=self._value_sample, combine=self._soft_value, loss=self._actor_loss)
        return HookedLearner(**vars(learner), hooks=hooks)  # type: ignore[arg-type]

    def _target_value(self) -> Value:
        """The algorithm's part for the next state's value, with the entropy bonus that ``backup_entropy`` asks for."""
        value: Any = self._make_value()
        has_plain_bonus = isinstance(value, SoftValue) and type(value).combine is SoftValue.combine
        if self.backup_entropy:
            return replace(value, is_centered=True) if has_plain_bonus and self._centers_entropy() else value
        if not has_plain_bonus:
            raise ValueError(f"The entropy cannot be taken out of a {type(value).__name__}. Leave backup_entropy at True.")
        return replace(value, has_entropy=False)

    def _centers_entropy(self) -> bool:
        """A fixed temperature states an objective, of which the whole bonus is a part. So may a hook."""
        if self.backup_entropy != "auto" or overrides(self, "_soft_value"):
            return False
        return self._temperature.is_learned and parse_ent_coef(self._discrete_ent_coef())[1]

    def _over_choices(self, value: Value, actor_loss: ActorLoss) -> tuple[Value, ActorLoss]:
        """With hybrid actions, the algorithm's parts serve the continuous actor, inside others that sum over the choices."""
        actor: Any = self.actor
        if not isinstance(actor, HybridActor):
            return value, actor_loss
        if not isinstance(value, SoftValue) or overrides(self, *HOOKS):
            raise ValueError(
                "Hybrid actions need a SoftValue, and no overridden hooks. See 'A new algorithm' in architecture.md."
            )
        self.discrete_temperature.follow(self._discrete_ent_coef())
        target = parse_target_entropy(self.discrete_target_entropy, actor.codec.discrete, "discrete_target_entropy")
        hybrid_value = HybridValue(actor, replace(value, actor=actor.continuous), self.discrete_temperature)
        # The choices follow the soft W, also where the targets leave the entropy out.
        soft_value = replace(hybrid_value, continuous=replace(hybrid_value.continuous, has_entropy=True))
        continuous_loss = replace(actor_loss, actor=actor.continuous)
        return hybrid_value, HybridLoss(actor, continuous_loss, soft_value, target, self.critic, n_states=actor_loss.n_states)

    def _discrete_ent_coef(self) -> str | float:
        setting = self.ent_coef if self.discrete_ent_coef is None else self.discrete_ent_coef
        value, is_learned = parse_ent_coef(setting, "discrete_ent_coef")
        return setting if is_learned else value * self._chosen_factor

    # The hooks. Each asks the Learner's part. An override may read any state of the model, so its update is never compiled.

    def _actor_loss(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Metrics) -> Any:
        """The scalar that the actor minimizes. A learned temperature needs the mean entropy in ``stats["entropy"]``."""
        learner = self._make_learner()
        states = learner.encode(obs)
        result = learner.ask_actor_loss(states._replace(q=partial(self._actor_q, states.critic_features)), ent_coef)
        add_missing(stats, result.metrics)
        if result.entropy is not None:
            stats["entropy"] = result.entropy.detach()
        return result.loss

    def _actor_q(self, critic_features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The Q that the actor climbs, (B, N, A) -> (B, N)."""
        return self._make_learner().actor_q(critic_features, actions)

    def _value_sample(self, obs: PyTorchObs) -> ActionSample:
        """The actions at which the target critics are asked."""
        return cast(SoftValue, self._make_value()).sample(obs)

    def _soft_value(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor, stats: Metrics) -> th.Tensor:
        """V, from the Q-values (B, N) of a sample's actions -> (B,)."""
        values, metrics = cast(SoftValue, self._make_value()).combine(sample, q_values, ent_coef)
        stats.update(metrics)
        return values


def overrides(model: Parts, *names: str) -> bool:
    """Whether the model's class or the model has replaced any of these hooks."""
    return any(getattr(getattr(model, name), "__func__", None) is not vars(Parts)[name] for name in names)


@dataclass
class HookedLearner(Learner):
    """A Learner that asks a model's hooks."""

    is_traceable = False
    hooks: dict[str, Callable[..., Any]] = field(kw_only=True)

    def __post_init__(self) -> None:
        self._value_stats: Metrics = {}
        self.value = copy(self.value)
        vars(self.value).update(sample=self.hooks["value_sample"], combine=self._combine)

    def _combine(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor) -> tuple[th.Tensor, Metrics]:
        self._value_stats = {"ent_coef": ent_coef}
        return self.hooks["combine"](sample, q_values, ent_coef, self._value_stats), self._value_stats

    def actor_result(self, obs: PyTorchObs, ent_coef: th.Tensor) -> ActorResult:
        if isinstance(self.actor_loss, NoLoss):
            return super().actor_result(obs, ent_coef)
        stats = {**self._value_stats, "ent_coef": ent_coef}
        loss = self.hooks["loss"](obs, ent_coef, stats)
        return ActorResult(loss, stats.get("entropy"), stats)
