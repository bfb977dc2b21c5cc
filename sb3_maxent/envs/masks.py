"""Read the action masks of a ``VecEnv``'s envs, also in the states in which a time limit ends their episodes."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_maxent.envs.workers import call_on_env

FINAL_MASK = "terminal_action_mask"


def envs_give_masks(venv: VecEnv) -> bool:
    """Whether the masks are those of Gymnasium envs, and not of a ``VecEnv`` or its wrapper, which is asked too late."""
    while isinstance(venv, VecEnvWrapper) and type(venv).env_method is VecEnvWrapper.env_method:
        venv = venv.venv
    return isinstance(venv, DummyVecEnv | SubprocVecEnv) and call_on_env(venv, 0, is_masking_supported)


def has_mask_method(env: gym.Env) -> bool:
    return callable(env.get_wrapper_attr("action_masks"))


def has_time_limit(venv: VecEnv) -> bool:
    return isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv) and any(venv.env_is_wrapped(TimeLimit))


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
        info = {**info, FINAL_MASK: np.asarray(get_action_masks(env)).copy()}
    return obs, reward, terminated, truncated, info
