"""
Tell a layer's settings from its state. What changes during ``learn`` is state, and all else is what the layer was given.

A checkpoint may overwrite a value only in a layer that was given what the run's own layer had been given.
"""

import weakref
from dataclasses import dataclass, field
from typing import Any

from sb3_maxent.saving.physics import has_physics, model_fields
from sb3_maxent.saving.plain_data import NotPlainError, fingerprint
from sb3_maxent.saving.simulators import possible_settings

# By the name of an attribute, or of a MuJoCo model's field with this in front. None stands for one that does not exist.
Fingerprints = dict[str, str | None]
MODEL = "model."


@dataclass
class _History:
    """
    :param last: The layer at the last look
    :param initial: For each value that training has changed, what it was before
    :param is_training: Whether it is training that changes the layer now
    """

    last: Fingerprints
    initial: Fingerprints = field(default_factory=dict)
    is_training: bool = False


# By the layer's id, since an env need not be hashable, and must get no attribute from us.
_histories: dict[int, _History] = {}


def note_training(layer: Any, is_training: bool) -> None:
    """Say whether what changes in the layer from now on is training's work."""
    _updated_history(layer).is_training = is_training


def initial_values(layer: Any) -> Fingerprints:
    """Return what the layer was given, for each value that training has changed."""
    return dict(_updated_history(layer).initial)


def setting_at_risk(layer: Any, state: dict[str, Any]) -> str | None:
    """Name a value that restoring ``state`` would overwrite, although it may be a setting of this layer."""
    saved = _fingerprints(layer, state["values"], state["physics"]["model"] if "physics" in state else {})
    now, initial = _current(layer), state["initial"] or {}
    history = _histories.get(id(layer), _History(now))
    for name, value in saved.items():
        current = now.get(name)
        is_trainings = history.is_training or current == history.last.get(name)
        given = history.initial.get(name, current) if is_trainings else current
        # A state need not say what training has added. Nor need a MuJoCo release have another's fields.
        may_be_added = name in initial or state["initial"] is None or name.startswith(MODEL)
        if current is None and may_be_added and not hasattr(type(layer), name):
            continue
        if current != value and given != initial.get(name, value):
            return name
    return None


def _updated_history(layer: Any) -> _History:
    now = _current(layer)
    if id(layer) not in _histories:
        _histories[id(layer)] = _History(now)
        weakref.finalize(layer, _histories.pop, id(layer))
    history = _histories[id(layer)]
    if history.is_training:
        changed = {name: history.last.get(name) for name in now if now[name] != history.last.get(name)}
        history.initial = changed | history.initial
    history.last = now
    return history


def _current(layer: Any) -> Fingerprints:
    return _fingerprints(layer, vars(layer), model_fields(layer)[0] if has_physics(layer) else {})


def _fingerprints(layer: Any, attributes: dict[str, Any], model: dict[str, Any]) -> Fingerprints:
    values = possible_settings(layer, attributes) | {MODEL + name: value for name, value in model.items()}
    return {name: _fingerprint(value) for name, value in values.items()}


def _fingerprint(value: Any) -> str:
    try:
        return fingerprint(value)[:16]
    except (NotPlainError, RecursionError):
        return type(value).__name__
