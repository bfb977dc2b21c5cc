"""A wrapper that logs an env's steps in the env's own units."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_maxent.datasets.columns import Column
from sb3_maxent.datasets.containers import MASK_KEYS, Transitions
from sb3_maxent.masks import as_booleans


class Recorder(gym.Wrapper):
    """
    Logs each step. It sits under the ``VecEnv``, whose wrappers change observations and which resets before the last is seen.

    :param env: The env to record

    :ivar mask: What the env's ``action_masks()`` gives now, or None if it has no such method
    :ivar returns: The return of each episode that has ended
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.has_masks = env.has_wrapper_attr("action_masks")
        self.rows: dict[str, list[Any]] = {key: [] for key in (*Transitions._fields, *(MASK_KEYS if self.has_masks else ()))}
        self.returns: list[float] = []
        self.obs: Any = None
        self.mask: np.ndarray | None = None
        self.episode_return = 0.0

    @property
    def n_steps(self) -> int:
        return len(self.rows["rewards"])

    def reset(self, **kwargs: Any) -> Any:
        obs, info = super().reset(**kwargs)
        self.obs, self.mask, self.episode_return = deepcopy(obs), self._read_mask(), 0.0
        return obs, info

    def step(self, action: Any) -> Any:
        action = self._fitted(action)
        obs, reward, terminated, truncated, info = super().step(deepcopy(action))
        # Copied, since many envs write each observation into the same array.
        next_obs, next_mask = deepcopy(obs), self._read_mask(terminated)
        row = self.obs, action, float(reward), next_obs, bool(terminated), bool(truncated)
        for values, value in zip(self.rows.values(), (*row, self.mask, next_mask), strict=False):
            values.append(value)
        self.obs, self.mask = next_obs, next_mask
        self.episode_return += self.rows["rewards"][-1]
        if terminated or truncated:
            self.returns.append(self.episode_return)
        return obs, reward, terminated, truncated, info

    def dataset(self) -> dict[str, Any]:
        """The steps so far, as arrays. An episode that is under way counts as truncated."""
        env_spaces = dict.fromkeys(("observations", "next_observations"), self.observation_space) | {
            "actions": self.action_space
        }
        data = {
            key: Column(key, rows, self.n_steps).by_space(env_spaces[key]) if key in env_spaces else np.array(rows)
            for key, rows in self.rows.items()
        }
        data["truncations"][-1] |= not data["terminations"][-1]
        extras = {"observation_space": self.observation_space, "action_space": self.action_space}
        return data | extras | {"episode_returns": np.array(self.returns)}

    def _read_mask(self, terminated: bool = False) -> np.ndarray | None:
        """After a termination an env may allow nothing, or not answer at all."""
        if not self.has_masks:
            return None
        return np.ones_like(self.mask) if terminated else as_booleans(self.env.get_wrapper_attr("action_masks")()).ravel()

    def _fitted(self, action: Any) -> Any:
        try:
            return _as_member(action, self.action_space)
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f"At step {self.n_steps} the policy gave {action!r:.200}, which is no action of {self.action_space}."
            ) from None


def _as_member(action: Any, space: Any) -> Any:
    """The action in the space's types. As in SB3's ``predict``, a continuous one is clipped to its bounds."""
    if isinstance(space, spaces.Dict):
        return {key: _as_member(action[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_member(member, part) for member, part in zip(action, space, strict=True))
    given = np.reshape(action, space.shape)
    if isinstance(space, spaces.Box) and np.isfinite(given).all():
        return np.asarray(given.clip(space.low, space.high), space.dtype)
    if isinstance(space, spaces.Box) or not np.array_equal(given, given.round()) or given.astype(space.dtype) not in space:
        raise ValueError(action)
    return given.astype(space.dtype)[()]
