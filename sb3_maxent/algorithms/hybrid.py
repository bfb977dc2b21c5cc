"""What a model adds for actions with a discrete and a continuous part: a second temperature, and the sums over the choices."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sb3_maxent.algorithms import hooks
from sb3_maxent.learning.actor_losses import ActorLoss
from sb3_maxent.learning.hybrid import DiscreteTemperature, HybridLoss, HybridValue
from sb3_maxent.learning.temperature import parse_ent_coef, parse_target_entropy
from sb3_maxent.learning.values import SoftValue, Value
from sb3_maxent.networks.actors import HybridActor

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def build_temperature(model: MaxEntAlgorithm) -> None:
    """α_d is saved and resumed as an added network. Assembling the parts once refuses the settings that cannot work."""
    if isinstance(model.actor, HybridActor):
        model._add_network("discrete_temperature", DiscreteTemperature(_ent_coef(model)), eps=1e-8)
        over_choices(model, model._make_value(), ActorLoss(model.actor))


def follow_setting(model: MaxEntAlgorithm) -> None:
    """Make an assignment to ``discrete_ent_coef`` or ``ent_coef`` take effect."""
    if isinstance(model.actor, HybridActor):
        model.discrete_temperature.follow(_ent_coef(model))


def over_choices(model: MaxEntAlgorithm, value: Value, actor_loss: ActorLoss) -> tuple[Value, ActorLoss]:
    """The algorithm's parts, which for a hybrid actor serve its continuous actor, inside those that sum over the choices."""
    actor: Any = model.actor
    if not isinstance(actor, HybridActor):
        return value, actor_loss
    if not isinstance(value, SoftValue) or hooks.overrides(model, *hooks.HOOKS):
        raise ValueError("Hybrid actions need a SoftValue, and no overridden hooks. See 'A new algorithm' in architecture.md.")
    follow_setting(model)
    target = parse_target_entropy(model.discrete_target_entropy, actor.codec.discrete, "discrete_target_entropy")
    hybrid_value = HybridValue(actor, replace(value, actor=actor.continuous), model.discrete_temperature)
    # The choices follow the soft W, also where the targets leave the entropy out.
    soft_value = replace(hybrid_value, continuous=replace(hybrid_value.continuous, has_entropy=True))
    continuous_loss = replace(actor_loss, actor=actor.continuous)
    return hybrid_value, HybridLoss(actor, continuous_loss, soft_value, target, model.critic, n_states=actor_loss.n_states)


def _ent_coef(model: MaxEntAlgorithm) -> str | float:
    if model.discrete_ent_coef is None:
        return model.ent_coef
    parse_ent_coef(model.discrete_ent_coef, "discrete_ent_coef")
    return model.discrete_ent_coef
