"""Read the action masks of a ``VecEnv``'s envs, also in the states in which a time limit ends their episodes."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_maxent.envs.workers import call_on_env

FINAL_MASK = "terminal_action_mask"


def offers_masks(venv: VecEnv) -> bool:
    """Whether the envs have the method ``action_masks``, and can be reached to ask it in time."""
    return isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv) and is_masking_supported(venv)


def report_final_masks(venv: VecEnv) -> None:
    """From now on, a truncated step's info holds its last state's mask. The ``VecEnv`` resets before it could be asked."""
    for index in range(venv.num_envs):
        call_on_env(venv, index, _report_final_mask)


def _report_final_mask(env: gym.Env) -> None:
    # A worker's env cannot be put into another wrapper, so its own `step` is wrapped.
    if getattr(env.step, "func", None) is not _step:
        vars(env)["step"] = partial(_step, env, env.step)


def _step(env: gym.Env, step: Any, action: Any) -> Any:
    obs, reward, terminated, truncated, info = step(action)
    if truncated and not terminated:
        info = {**info, FINAL_MASK: np.array(get_action_masks(env))}
    return obs, reward, terminated, truncated, info
