"""
Replay holds raw observations, and ``VecNormalize`` is applied to each batch.

SB3 takes the raw ones from the wrapper, which is wrong once another wrapper above it has stacked or transposed them.
"""

import warnings
from copy import copy, deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_maxent.observations import map_parts, parts


def fitted(normalizer: VecNormalize | None, space: spaces.Space) -> VecNormalize | None:
    """The normalizer itself, or if frames are stacked above it, a view that repeats its statistics for each frame."""
    if normalizer is None or not normalizer.norm_obs:
        return normalizer
    if all(parts(map_parts(lambda stats, part: stats.mean.shape == part.shape, normalizer.obs_rms, space))):
        return normalizer
    view = object.__new__(VecNormalize)
    vars(view).update(vars(normalizer), obs_rms=map_parts(_repeated, normalizer.obs_rms, space))
    return view


def _repeated(stats: RunningMeanStd, space: spaces.Box) -> RunningMeanStd:
    stats, repeats = copy(stats), np.floor_divide(space.shape, stats.mean.shape)
    stats.mean, stats.var = np.tile(stats.mean, repeats), np.tile(stats.var, repeats)
    return stats


def raw_observations(normalizer: VecNormalize, seen: Any) -> Any:
    """The envs' latest observations, in the shape in which the model has ``seen`` them. The normalizer is a fitted one."""
    if not normalizer.norm_obs:
        return seen

    def raw(original: np.ndarray, restored: np.ndarray) -> np.ndarray:
        # Restoring cannot undo the clipping, so the original is better where it fits.
        return original if original.shape == restored.shape else restored

    originals: Any = normalizer.get_original_obs()
    if not isinstance(seen, dict):
        return originals if originals.shape == seen.shape else normalizer.unnormalize_obs(seen)
    restored: Any = normalizer.unnormalize_obs(seen)
    return restored | {key: raw(originals[key], restored[key]) for key in normalizer.norm_obs_keys or ()}


def with_raw_final_observation(normalizer: VecNormalize, info: dict[str, Any]) -> dict[str, Any]:
    final = info.get("terminal_observation")
    return info if final is None else {**info, "terminal_observation": normalizer.unnormalize_obs(final)}


def check_wrapper_order(env: VecEnv, normalizer: VecNormalize | None) -> None:
    """Refuse a wrapper above the normalization whose change to observations could not be undone."""
    while normalizer is not None and normalizer.norm_obs and env is not normalizer and isinstance(env, VecEnvWrapper):
        if env.observation_space != env.venv.observation_space and not isinstance(env, VecFrameStack | VecTransposeImage):
            raise ValueError(
                f"{type(env).__name__} changes observations that VecNormalize has normalized, so replay cannot hold raw ones. "
                f"Put VecNormalize outermost: VecNormalize({type(env).__name__}(...))."
            )
        env = env.venv


def continue_statistics(normalizer: VecNormalize | None, trained_with: VecNormalize | None) -> None:
    """Give a new env's ``VecNormalize`` the statistics that the networks have learned with, unless it has its own."""
    if trained_with is None or normalizer is trained_with or _n_seen(trained_with) < 1:
        return
    if trained_with.norm_obs and not (normalizer is not None and normalizer.norm_obs):
        warnings.warn(
            "The model was trained on normalized observations, but this env's are raw. Use VecNormalize.", stacklevel=3
        )
    elif normalizer is None or _shapes(normalizer) != _shapes(trained_with):
        return
    elif _n_seen(normalizer) < 1:
        vars(normalizer).update(deepcopy({name: vars(trained_with)[name] for name in _statistics(trained_with)}))
    elif _n_seen(normalizer) < _n_seen(trained_with) / 2:
        warnings.warn(
            "This env's VecNormalize has statistics of its own, from far fewer steps than the model was trained on, so the "
            "model will act differently. Pass a new VecNormalize, which gets the model's statistics.",
            stacklevel=3,
        )


def _statistics(normalizer: VecNormalize) -> dict[str, Any]:
    return {name: vars(normalizer)[name] for name in ("obs_rms", "ret_rms")[not normalizer.norm_obs :]}


def _shapes(normalizer: VecNormalize) -> dict[str, Any]:
    return {name: map_parts(lambda stats: stats.mean.shape, value) for name, value in _statistics(normalizer).items()}


def _n_seen(normalizer: VecNormalize) -> float:
    return max(stats.count for value in _statistics(normalizer).values() for stats in parts(value))
