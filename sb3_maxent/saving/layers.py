"""
The state of one layer of an environment: the task itself, a wrapper, or a ``VecEnv`` wrapper.

By default the state is the layer's attributes. A layer that holds anything but plain data, functions and a MuJoCo
simulation cannot be captured, unless it defines ``get_checkpoint_state()`` and ``set_checkpoint_state(state)``.
"""

import time
from functools import partial
from inspect import isclass, isroutine
from pathlib import PurePath
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_maxent.layout import members
from sb3_maxent.saving.env_settings import DECLARATION, initial_values, is_simulated, setting_at_risk
from sb3_maxent.saving.physics import capture_physics, has_physics, restore_physics, unrestorable_field
from sb3_maxent.saving.plain_data import fingerprint, is_plain

Name = TypeVar("Name")

# Attributes to which Gymnasium and SB3 give a meaning: how the layer was made, and where its output goes.
NOT_STATE = {
    *("spec", "_cached_spec", "metadata", "_metadata", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "fullpath"),
    *("venv", "class_attributes", "render_mode", "mujoco_renderer", "results_writer", DECLARATION),
}


class EnvStateError(Exception):
    """The state of an environment cannot be captured or restored. The message completes "... because"."""


def has_own_state_methods(layer: Any) -> bool:
    """Tell whether the layer's own class has the two methods; a wrapper may forward those of what it wraps."""
    return hasattr(type(layer), "get_checkpoint_state") and hasattr(type(layer), "set_checkpoint_state")


def check_simulated(layer: Any) -> None:
    """Refuse a layer whose state may lie in the real world."""
    if not is_simulated(layer):
        raise EnvStateError(
            f"{type(layer).__name__} is not known to be simulated (if it is, give that class `{DECLARATION} = True`, or the "
            "methods `get_checkpoint_state()` and `set_checkpoint_state(state)`)"
        )


def check_settings(layer: Any, state: dict[str, Any]) -> None:
    """Refuse to restore a state that would undo something that the layer was given."""
    if "own" not in state and (name := setting_at_risk(layer, state)):
        raise EnvStateError(f"{type(layer).__name__}.{name} is not what the run's env was given, and settings are kept")


def capture_layer(layer: Any) -> dict[str, Any]:
    """Return the state of ``layer`` as plain data, which may share memory with it."""
    if has_own_state_methods(layer):
        own_state = layer.get_checkpoint_state()
        if not is_plain(own_state):
            raise EnvStateError(f"{type(layer).__name__}.get_checkpoint_state() returns more than plain data")
        # Gymnasium's generator is stored for the layer, as nearly every task has one and it is easily forgotten.
        return {"own": own_state, "np_random": vars(layer).get("_np_random")}

    attributes = {name: value for name, value in vars(layer).items() if name not in NOT_STATE and not _is_stateless(value)}
    state: dict[str, Any] = {"values": {}, "parts": {}}
    if isinstance(layer, gym.Wrapper):
        # Wrappers often keep the task, or its simulation, under a name of their own. The task stores those.
        task: Any = layer.unwrapped
        below = [layer.env, task, *([task.model, task.data] if has_physics(task) else [])]
        attributes = {name: value for name, value in attributes.items() if not any(value is other for other in below)}
    if has_physics(layer) and "data" in attributes:
        attributes = {name: value for name, value in attributes.items() if name not in ("model", "data")}
        state["physics"] = capture_physics(layer)
    if isinstance(layer, Monitor | VecMonitor):
        state["seconds"] = time.time() - attributes.pop("t_start")
    for name, value in attributes.items():
        if is_plain(value):
            state["values"][name] = value
        elif parts := _parts(value):
            state["parts"][name] = {key: _capture_part(part) for key, part in parts.items()}
        else:
            raise EnvStateError(
                f"{type(layer).__name__}.{name} holds a {type(value).__name__}, which a checkpoint cannot capture "
                "(give the class the methods `get_checkpoint_state()` and `set_checkpoint_state(state)`)"
            )
    return {**state, "aliases": aliases(state["values"]), "initial": initial_values(layer)}


def restore_layer(layer: Any, state: dict[str, Any]) -> None:
    """Undo ``capture_layer``, on a layer that has been reset."""
    if "own" in state:
        layer.set_checkpoint_state(state["own"])
        if state["np_random"] is not None:
            layer.np_random = state["np_random"]
        return

    if "physics" in state:
        if field := unrestorable_field(layer, state["physics"]):
            raise EnvStateError(f"its simulation differs from the saved one in `{field}`")
        restore_physics(layer, state["physics"])
    if "seconds" in state:
        layer.t_start = time.time() - state["seconds"]
    _restore_values(vars(layer), state["values"], state["aliases"])
    for name, part_states in state["parts"].items():
        for key, part in _parts(vars(layer).get(name)).items():
            _restore_part(part, part_states[key])


def _restore_values(attributes: dict[str, Any], values: dict[str, Any], first_names: dict[str, str]) -> None:
    for name, value in values.items():
        # What is already right stays: it may be a view of the simulation, or be shared with another layer.
        current = attributes.setdefault(name, value)
        if not (is_plain(current) and fingerprint(current) == fingerprint(value)):
            attributes[name] = value
    for name, first_name in first_names.items():
        attributes[name] = attributes[first_name]


def _is_stateless(value: Any) -> bool:
    is_for_drawing = type(value).__module__.startswith("pygame") and type(value).__name__ in ("Surface", "Clock")
    return is_for_drawing or isroutine(value) or isclass(value) or isinstance(value, partial | np.ufunc | np.dtype | PurePath)


def aliases(values: dict[Name, Any]) -> dict[Name, Name]:
    """Map each further name of one mutable object to its first, so that they are one object again after restoring."""
    first_names: dict[int, Name] = {}
    mutable = {name: value for name, value in values.items() if not isinstance(value, int | float | str | tuple | None)}
    return {name: first for name, value in mutable.items() if (first := first_names.setdefault(id(value), name)) != name}


def _parts(value: Any) -> dict[Any, Any]:
    """Return by name the spaces and frame stacks that make up ``value``, or nothing if it is something else."""
    if isinstance(value, spaces.Dict | spaces.Tuple):
        value = members(value)
    elif isinstance(value, StackedObservations) and isinstance(value.observation_space, spaces.Dict):
        value = value.sub_stacked_observations
    if isinstance(value, spaces.Space | StackedObservations):
        return {"": value}
    if isinstance(value, dict) and all(found := [_parts(member) for member in value.values()]):
        return {f"{key}/{name}": part for key, parts in zip(value, found, strict=True) for name, part in parts.items()}
    return {}


def _capture_part(part: spaces.Space | StackedObservations) -> Any:
    # A space has a generator, from which some tasks draw their start or goal.
    return part._np_random if isinstance(part, spaces.Space) else part.stacked_obs


def _restore_part(part: spaces.Space | StackedObservations, state: Any) -> None:
    if isinstance(part, spaces.Space):
        part._np_random = state
    else:
        part.stacked_obs = state
