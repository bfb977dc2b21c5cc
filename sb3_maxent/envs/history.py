"""A wrapper that shows the last observations and actions: the cheap alternative to a recurrent policy."""

from collections import deque
from collections.abc import Iterable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_maxent.checks import check_count
from sb3_maxent.errors import did_you_mean
from sb3_maxent.layout import members
from sb3_maxent.observations import PLAIN_KEY
from sb3_maxent.spaces import FLAT_SPACES

MAX_LENGTH = 1000
ACTIONS_KEY = "last_actions"
# Hindsight replay and action masking read these, and need the present value alone.
UNSTACKED_KEYS = ("achieved_goal", "desired_goal", "action_mask")

Observation = dict[str, Any]


class History(gym.Wrapper[Observation, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """
    Observe the last ``length`` observations and actions, oldest first, as a ``Dict`` without nesting.

    Keys keep their names, and an observation that is not a ``Dict`` gets the key ``"observation"``. Images are joined along
    their channels and other arrays along their last axis. Discrete entries become one ``MultiDiscrete`` that starts at 0,
    and nested entries are flattened to a ``Box``. The first observation of an episode stands in for the earlier ones.

    The key ``"last_actions"`` holds the actions as one vector: one-hot for ``Discrete`` and ``MultiDiscrete`` parts, scaled to
    [-1, 1] for the bounded axes of a ``Box``, and zero before the start of the episode.

    :param env: The environment to wrap
    :param length: How many observations and actions to show, from 1 to 1,000
    :param keys: The keys to stack; the others show their present value. By default, all but ``"achieved_goal"``,
        ``"desired_goal"`` and ``"action_mask"``.
    """

    def __init__(self, env: gym.Env, length: int = 4, keys: str | Iterable[str] | None = None) -> None:
        entries = _entries(env.observation_space)
        self.length = check_count("length", length, high=MAX_LENGTH)
        self.keys = _choose_keys(keys, entries)
        gym.utils.RecordConstructorArgs.__init__(self, length=self.length, keys=self.keys)
        gym.Wrapper.__init__(self, env)

        shown = {key: _unnested_space(key, space) for key, space in entries.items()}
        shown |= {key: _stacked_space(key, shown[key], self.length) for key in self.keys}
        limits = np.where(np.isfinite(_action_bounds(env.action_space)[0]), 1, np.inf).astype(np.float32)
        shown[ACTIONS_KEY] = _stacked_space(ACTIONS_KEY, spaces.Box(-limits, limits), self.length)
        self.observation_space = spaces.Dict(shown)
        self.past: dict[str, deque[np.ndarray]] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.past = {key: deque(maxlen=self.length) for key in (*self.keys, ACTIONS_KEY)}
        return self._observe(obs, np.zeros(spaces.flatdim(self.env.action_space), np.float32), repeats=self.length), info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self.past:
            raise gym.error.ResetNeeded("Call reset() before step().")
        # Before the step, as an environment may change the action in place.
        encoded_action = _encode_action(self.env.action_space, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(obs, encoded_action), reward, terminated, truncated, info

    def _observe(self, obs: Any, encoded_action: np.ndarray, repeats: int = 1) -> Observation:
        """Record an observation with the action that led to it, and return the history."""
        values = obs if isinstance(self.env.observation_space, spaces.Dict) else {PLAIN_KEY: obs}
        shown = {}
        for key, space in _entries(self.env.observation_space).items():
            value = values[key] if isinstance(space, FLAT_SPACES) else spaces.flatten(space, values[key])
            if key in self.keys:
                self.past[key].extend([_frame(space, value)] * repeats)
                dtype = _entries(self.observation_space)[key].dtype
                value = np.concatenate(self.past[key], axis=_stacking_axis(space)).astype(dtype)
            shown[key] = value
        self.past[ACTIONS_KEY].extend([encoded_action] * repeats)
        return shown | {ACTIONS_KEY: np.concatenate(self.past[ACTIONS_KEY])}


def _entries(space: spaces.Space) -> dict[str, spaces.Space]:
    return space.spaces if isinstance(space, spaces.Dict) else {PLAIN_KEY: space}


def _choose_keys(keys: str | Iterable[str] | None, entries: dict[str, spaces.Space]) -> list[str]:
    if ACTIONS_KEY in entries:
        raise ValueError(f"The observation already has the key {ACTIONS_KEY!r}, which History adds. Rename it, or wrap once.")
    if keys is None:
        return [key for key in entries if key not in UNSTACKED_KEYS]
    chosen = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    for key in chosen:
        if not isinstance(key, str) or key not in entries:
            raise ValueError(f"keys names {key!r}, which the observation lacks. {did_you_mean(str(key), entries)}")
    return [key for key in entries if key in chosen]


def _unnested_space(key: str, space: spaces.Space) -> spaces.Space:
    if isinstance(space, FLAT_SPACES):
        return space
    if not space.is_np_flattenable:
        raise ValueError(f"History needs observations of a fixed size, but {key!r} is {space}.")
    return spaces.flatten_space(space)


def _stacking_axis(space: spaces.Space) -> int:
    """The first axis of a channels-first image, otherwise the last. As in SB3, the channels are the shortest axis."""
    return 0 if isinstance(space, spaces.Box) and len(space.shape) == 3 and min(space.shape) == space.shape[0] else -1


def _frame(space: spaces.Space, value: Any) -> np.ndarray:
    """Return a copy of ``value`` that is ready to be joined with others."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.ravel(value - space.start)
    return np.array(value, ndmin=1)


def _stacked_space(key: str, space: Any, length: int) -> spaces.Space:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return spaces.MultiDiscrete(np.tile(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec), length))
    if isinstance(space, spaces.MultiBinary):
        *rows, columns = space.shape
        return spaces.MultiBinary([*rows, columns * length] if rows else columns * length)
    axis = _stacking_axis(space)
    low, high = (np.concatenate([np.atleast_1d(bound)] * length, axis=axis) for bound in (space.low, space.high))
    stacked = spaces.Box(low, high, dtype=space.dtype)
    if is_image_space(space) and _stacking_axis(stacked) != axis:
        raise ValueError(
            f"length={length} gives the image {key!r} the shape {stacked.shape}, in which SB3 would take the shortest axis "
            "for the channels. Use a smaller length, or leave the image out of keys."
        )
    return stacked


def _action_bounds(space: spaces.Space) -> np.ndarray:
    """What becomes -1 and 1 in each entry of a flattened action, (2, size). An axis that is not bounded has infinite ones."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.hstack([_action_bounds(part) for part in members(space).values()])
    if isinstance(space, spaces.Box):
        is_bounded = np.ravel(space.bounded_below & space.bounded_above)
        return np.where(is_bounded, [space.low.ravel(), space.high.ravel()], np.array([[-np.inf], [np.inf]]))
    if not isinstance(space, FLAT_SPACES):
        raise ValueError(f"History cannot record actions from {space}. Use array spaces, or a Dict or Tuple of them.")
    return np.tile([[-1.0], [1.0]], spaces.flatdim(space))


def _encode_action(space: spaces.Space, action: Any) -> np.ndarray:
    """Return ``action`` as a float32 vector, laid out as by ``gymnasium.spaces.flatten``."""
    flat, bounds = np.array(spaces.flatten(space, action), dtype=np.float64), _action_bounds(space)
    bounded = np.isfinite(bounds[0])
    low, high = bounds[:, bounded]
    # An axis with equal bounds becomes 0.
    flat[bounded] = np.clip((2 * flat[bounded] - low - high) / np.where(high > low, high - low, np.inf), -1.0, 1.0)
    return flat.astype(np.float32)
