"""SB3's attributes for the temperature, and how α moves from one model to another. A ``Temperature`` owns it."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

import torch as th

from sb3_maxent.learning.temperature import Temperature, has_start, parse_ent_coef, parse_target_entropy
from sb3_maxent.networks.actors import TemperedActor, unwrapped

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def owned_attribute(name: str) -> Any:
    """An attribute of SB3's SAC that the ``Temperature`` holds. As in SB3, ``vars(model)`` lists it too."""

    def read(model: MaxEntAlgorithm) -> Any:
        # The model has no Temperature before it is set up.
        return vars(getattr(model, "_temperature", model)).get(name)

    def write(model: MaxEntAlgorithm, value: Any) -> None:
        owner = getattr(model, "_temperature", None)
        if owner is not None and value is None and name != "ent_coef_tensor" and owner.is_learned:
            _hold(owner)
        if name == "ent_coef_tensor" and value is not None:
            value = th.as_tensor(value, dtype=th.float32, device=model.device)
        vars(model)[name] = vars(owner or model)[name] = value

    return property(read, write)


def _hold(owner: Temperature) -> None:
    """Dropping the optimizer holds α where it is, unless the user has assigned a value to hold."""
    if owner.ent_coef_tensor is None or hasattr(owner.ent_coef_tensor, "was_learned"):
        owner.ent_coef_tensor = owner()
        vars(owner.ent_coef_tensor)["was_learned"] = True


def _assign_ent_coef(model: MaxEntAlgorithm, ent_coef: str | float) -> None:
    """A number fixes α, ``"auto_0.1"`` learns it from that start, and ``"auto"`` learns it from where it is."""
    if hasattr(model, "_temperature"):
        value, is_learned = parse_ent_coef(ent_coef)
        if not has_start(ent_coef):
            value = float(model._temperature()) or value
        if not is_learned and value == 0 and isinstance(unwrapped(model.actor), TemperedActor):
            raise ValueError("This policy is exp(Q / ent_coef), so ent_coef must be above 0.")
        if has_start(ent_coef) or not model._temperature.is_learned:
            _start(model, value, is_learned)
    vars(model)["ent_coef"] = ent_coef


ent_coef_attribute: Any = property(lambda model: vars(model)["ent_coef"], _assign_ent_coef)


def _start(model: MaxEntAlgorithm, value: float, is_learned: bool) -> None:
    model._temperature.start(value, is_learned, model.device, model.lr_schedule(model._current_progress_remaining))
    vars(model).update(vars(model._temperature))


def build_temperature(model: MaxEntAlgorithm) -> None:
    model._temperature = Temperature(model.ent_coef, model.device, model.lr_schedule(1))
    vars(model).update(vars(model._temperature))
    model.target_entropy = parse_target_entropy(model.target_entropy, model.policy.codec)
    share_temperature(model)


def share_temperature(model: MaxEntAlgorithm) -> None:
    """SQL's actors read α from its owner. An actor that two models share reads that of the one which uses it."""
    actor = unwrapped(model.actor)
    if isinstance(actor, TemperedActor) and actor.temperature is not model._temperature:
        actor.temperature = model._temperature


def adopt_actor(model: MaxEntAlgorithm) -> None:
    """After the policy or the actor was assigned: if that brings an α along, the model goes on from it."""
    if hasattr(model, "_temperature") and isinstance(actor := unwrapped(model.actor), TemperedActor):
        take_over(model, actor.current_ent_coef())
        share_temperature(model)


def saved_ent_coef(params: dict[str, Any], variables: dict[str, Any]) -> th.Tensor | None:
    """The α of the model that these state dicts and variables come from, if they tell."""
    log_ent_coef = variables.get("log_ent_coef", params.get("ent_coef_optimizer", {}).get("log_ent_coef"))
    if log_ent_coef is not None:
        return log_ent_coef.detach().exp().reshape(())
    return variables.get("ent_coef_tensor", params.get("policy", {}).get("actor.ent_coef"))


def take_over(model: MaxEntAlgorithm, value: th.Tensor) -> None:
    """Go on from another model's α. A fixed one is a setting of this model, and stays."""
    own = float(model._temperature())
    if model._temperature.is_learned and float(value) > 0:
        model._temperature.continue_from(value)
    elif not math.isclose(own, float(value), rel_tol=1e-6):
        warnings.warn(
            f"The weights were learned at ent_coef={float(value):.4g}, but this model keeps its own {own:.4g}. Assign "
            "model.ent_coef to change that.",
            stacklevel=3,
        )


def make_room_for_saved(model: MaxEntAlgorithm, was_learned: bool) -> None:
    """SB3's ``load`` writes the saved α into ``log_ent_coef`` or ``ent_coef_tensor``, so begin with the saved kind."""
    if was_learned != model._temperature.is_learned:
        _start(model, 1.0, was_learned)


def settle_loaded(model: MaxEntAlgorithm, is_given: bool) -> None:
    """An ``ent_coef`` that was passed to ``load`` overrules the saved α. Otherwise the attribute follows that."""
    value, is_learned = parse_ent_coef(model.ent_coef)
    if is_given and not (is_learned and model._temperature.is_learned):
        model.ent_coef = model.ent_coef
    elif is_learned != model._temperature.is_learned or not (is_learned or model._temperature() == value):
        vars(model)["ent_coef"] = "auto" if model._temperature.is_learned else float(model._temperature())
