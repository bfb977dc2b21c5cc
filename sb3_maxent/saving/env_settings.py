"""
Which layers of an env may be set back in time, and which of their values are settings and not state.

What changes during ``learn`` is state, and all else is what the layer was given. A checkpoint may overwrite a value only in a
layer that was given what the run's own layer had been given.
"""

import weakref
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from sb3_maxent.saving.physics import has_physics, model_fields
from sb3_maxent.saving.plain_data import NotPlainError, fingerprint

DECLARATION = "restore_from_checkpoint"
# No class of these packages drives hardware. A subclass that is defined elsewhere may.
LIBRARIES = {"gymnasium", "gymnasium_robotics", "stable_baselines3", "sb3_contrib", "rl_zoo3", "sb3_maxent"}

# By class, what its `reset` and `step` keep. A name that is missing here is judged like an attribute of a user's class.
_EPISODE_STATE = {
    "Env": "_np_random _np_random_seed screen clock isopen",
    "VecEnv": "reset_infos _seeds _options",
    **dict.fromkeys(("MountainCarEnv", "Continuous_MountainCarEnv", "AcrobotEnv"), "state"),
    **dict.fromkeys(("FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv"), "s lastaction fickle_step taxi_orientation"),
    "PendulumEnv": "state last_u",
    "CartPoleEnv": "state steps_beyond_terminated",
    "BlackjackEnv": "dealer dealer_top_card_suit dealer_top_card_value_str player",
    "ReacherEnv": "goal",
    "PusherEnv": "cylinder_pos goal_pos",
    "TimeLimit": "_elapsed_steps",
    "OrderEnforcing": "_has_reset",
    "Autoreset": "autoreset",
    "RecordEpisodeStatistics": "episode_count episode_lengths episode_returns episode_start_time length_queue return_queue "
    "time_queue",
    "StickyAction": "is_sticky_actions last_action num_repeats repeats_taken",
    "NormalizeReward": "discounted_reward return_rms",
    "NormalizeObservation": "obs_rms",
    "DelayObservation": "observation_queue",
    "TimeAwareObservation": "timesteps",
    "FrameStackObservation": "obs_queue stacked_obs",
    "MaxAndSkipObservation": "_obs_buffer",
    "Monitor": "current_reset_info episode_lengths episode_returns episode_times needs_reset rewards t_start total_steps",
    "VecMonitor": "episode_count episode_lengths episode_returns t_start",
    "VecCheckNan": "_actions _observations _user_warned",
    "BitFlippingEnv": "current_step state",
    "IdentityEnv": "current_step invalid_actions num_resets state",
    "FakeImageEnv": "current_step",
    "TimeFeatureWrapper": "_current_step",
    "TruncatedOnSuccessWrapper": "current_successes",
    "ActionSmoothingWrapper": "smoothed_action",
    "DelayedRewardWrapper": "accumulated_reward current_step",
    **dict.fromkeys(("HistoryWrapper", "HistoryWrapperObsDict"), "action_history obs_history"),
    "History": "past",
    "MultiGoalEnv": "position",
    "PointMassEnv": "position velocity",
    "GoalMazeEnv": "goal position",
    "GripperEnv": "holding object position queue target velocity",
}
# What is drawn anew for each episode under this value of an argument, and is a setting otherwise.
_STATE_UNDER = {
    "FrameStackObservation": ("padding_type", "reset", "padding_value"),
    "CrossMazeTask": ("goal_name", "random", "goal"),
}

# By the name of an attribute, or of a MuJoCo model's field with this in front. None stands for one that does not exist.
Fingerprints = dict[str, str | None]
MODEL = "model."


def is_simulated(layer: Any) -> bool:
    """Tell whether a task or a wrapper may be set back in time. No subclass inherits that: it may drive hardware."""
    kind = type(layer)
    if DECLARATION in vars(layer) or DECLARATION in vars(kind):
        return bool(getattr(layer, DECLARATION))
    return _is_from_library(kind) or {"get_checkpoint_state", "set_checkpoint_state"} <= vars(kind).keys()


def _possible_settings(layer: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return these attributes of the layer without what is state for certain: generators, and the libraries' episodes."""
    parents = {parent.__name__: parent for parent in type(layer).__mro__ if _is_from_library(parent)}
    drawn = [_STATE_UNDER[parent] for parent in parents.keys() & _STATE_UNDER.keys()]
    state = {name for parent in parents for name in _EPISODE_STATE.get(parent, "").split()}
    state |= {name for argument, value, name in drawn if vars(layer).get(argument) == value}
    state |= {name for name, value in attributes.items() if isinstance(value, np.random.Generator | np.random.RandomState)}
    settings = {name: value for name, value in attributes.items() if name not in state}
    if "init_qpos" in settings and "PusherEnv" in parents and parents["PusherEnv"].__module__.startswith("gymnasium"):
        settings["init_qpos"] = settings["init_qpos"][:-4]  # Its reset writes the object and the goal there.
    return settings | {name: value.maxlen for name, value in attributes.items() if name in state and isinstance(value, deque)}


def _is_from_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIBRARIES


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
    values = _possible_settings(layer, attributes) | {MODEL + name: value for name, value in model.items()}
    return {name: _fingerprint(value) for name, value in values.items()}


@lru_cache(maxsize=4096)
def _array_fingerprint(content: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> str:
    return fingerprint(np.frombuffer(content, dtype).reshape(shape))[:16]


def _fingerprint(value: Any) -> str:
    # Each call of `learn` looks at each env's small arrays, nearly all of which it has seen before.
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and 0 < value.nbytes <= 4096:
        return _array_fingerprint(value.tobytes(), value.dtype, value.shape)
    try:
        return fingerprint(value)[:16]
    except (NotPlainError, RecursionError):
        return type(value).__name__
