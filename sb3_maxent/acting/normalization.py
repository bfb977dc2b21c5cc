"""
Raw observations from under a ``VecNormalize`` that the user has made. ``predict`` takes normalized ones then, as in SB3.

Replay holds raw observations, and the wrapper is applied to each batch. SB3 takes the raw ones from the wrapper, which is
wrong at an episode's end, and once another wrapper above it has stacked or transposed them.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from sb3_maxent.observations import map_parts, parts

# The key in an info under which the env's own final observation passes the wrapper.
RAW_FINAL = "raw_terminal_observation"


def fitted(normalizer: VecNormalize | None, space: spaces.Space) -> VecNormalize | None:
    """The normalizer itself, or if frames are stacked above it, a view that repeats its statistics for each frame."""
    if normalizer is None or not normalizer.norm_obs:
        return normalizer
    if all(parts(map_parts(lambda stats, part: stats.mean.shape == part.shape, normalizer.obs_rms, space))):
        return normalizer
    return view_of(normalizer, obs_rms=map_parts(_repeated, normalizer.obs_rms, space))


def view_of(normalizer: VecNormalize, **changes: Any) -> VecNormalize:
    """A normalizer that shares all of this one's attributes but these."""
    view = object.__new__(type(normalizer))
    vars(view).update(vars(normalizer), **changes)
    return view


def _repeated(stats: RunningMeanStd, space: spaces.Box) -> RunningMeanStd:
    stats, repeats = copy(stats), np.floor_divide(space.shape, stats.mean.shape)
    stats.mean, stats.var = np.tile(stats.mean, repeats), np.tile(stats.var, repeats)
    return stats


def raw_observations(normalizer: VecNormalize, seen: Any, previous: Any = None, dones: np.ndarray | None = None) -> Any:
    """
    The envs' latest observations, in the shape in which the model has seen them.

    :param normalizer: A fitted normalizer
    :param seen: What the model has seen
    :param previous: The raw observations of the step before, which hold a stack's older frames, or None after a reset
    :param dones: Which envs have begun a new episode since
    """
    if not normalizer.norm_obs:
        return seen
    originals: Any = normalizer.get_original_obs()
    if not isinstance(seen, dict) and originals.shape == seen.shape:
        return originals

    def raw(original: np.ndarray, restored: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
        if original.shape == restored.shape:
            return original
        # Only the padding at an episode's start has no raw frame.
        stack = _with_frames(restored, original, earlier)
        if dones is not None:
            stack[dones] = _with_frames(restored, original, None)[dones]
        return stack

    others = normalizer.unnormalize_obs(seen), *([] if previous is None else [previous])
    return _map_normalized(raw, normalizer, seen, originals, *others)


def pass_final_observations(normalizer: VecNormalize | None) -> None:
    """In the coming step, copy each final observation to ``RAW_FINAL`` before the wrapper normalizes and clips it."""
    if normalizer is None or not normalizer.norm_obs:
        return
    # A wrapper of our own in between would upset SB3's `sync_envs_normalization`, which compares two envs layer by layer.
    inner = vars(normalizer.venv)
    step_wait, assigned = normalizer.venv.step_wait, {"step_wait": inner["step_wait"]} if "step_wait" in inner else {}

    def once() -> Any:
        del inner["step_wait"]
        inner.update(assigned)
        *_, infos = result = step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info[RAW_FINAL] = info["terminal_observation"]
        return result

    inner["step_wait"] = once


def with_raw_final_observation(normalizer: VecNormalize, info: dict[str, Any], previous: Any, index: int) -> dict[str, Any]:
    """The info of the env with this index, with its final observation raw, in the shape in which the model has seen it."""
    if info.get("terminal_observation") is None or not normalizer.norm_obs:
        return info

    def raw(own: np.ndarray, restored: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        return own if np.shape(own) == np.shape(restored) else _with_frames(restored, own, earlier[index])

    restored = normalizer.unnormalize_obs(info["terminal_observation"])
    final = _map_normalized(raw, normalizer, restored, info.pop(RAW_FINAL, restored), restored, previous)
    return {**info, "terminal_observation": final}


def _map_normalized(function: Callable[..., np.ndarray], normalizer: VecNormalize, rest: Any, *observations: Any) -> Any:
    """Apply the function to the parts of the observations that are normalized, and take the other parts from ``rest``."""
    if not isinstance(rest, dict):
        return function(*observations)
    return rest | {key: function(*(obs[key] for obs in observations)) for key in normalizer.norm_obs_keys or ()}


def _with_frames(stack: np.ndarray, newest: np.ndarray, earlier: np.ndarray | None) -> np.ndarray:
    """The stack with its newest frame replaced, and the others by those that the earlier stack hands on, if there is one."""
    axis = int(np.not_equal(stack.shape, newest.shape).argmax())
    size = newest.shape[axis]
    older = np.split(stack, [-size], axis)[0] if earlier is None else np.split(earlier, [size], axis)[1]
    return np.concatenate([older, newest], axis)


def check_wrapper_order(env: VecEnv, normalizer: VecNormalize | None) -> None:
    """Refuse a wrapper above the normalization whose change to observations could not be undone."""
    while normalizer is not None and normalizer.norm_obs and env is not normalizer and isinstance(env, VecEnvWrapper):
        if env.observation_space != env.venv.observation_space and not isinstance(env, VecFrameStack | VecTransposeImage):
            raise ValueError(
                f"{type(env).__name__} changes observations that VecNormalize has normalized, so replay cannot hold raw ones. "
                f"Put VecNormalize outermost: VecNormalize({type(env).__name__}(...))."
            )
        env = env.venv
