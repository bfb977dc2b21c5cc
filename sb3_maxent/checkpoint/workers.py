"""Run a function on an environment of a ``VecEnv``, in whichever process the environment lives."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv


def _apply(env: gym.Env, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(env, *args)
    except Exception as error:  # raised here, it would end the worker
        return error


# A worker only calls methods that its environment has. It imports this module, and so gains the method,
# when it unpickles a request that mentions `_apply`.
gym.Env._sb3_maxent_call = lambda env, function, *args: function(env, *args)  # type: ignore[attr-defined]


def call_on_env(venv: VecEnv, index: int, function: Callable[..., Any], *args: Any) -> Any:
    """
    Return ``function(env, *args)`` for one environment.

    :param venv: A ``DummyVecEnv`` or a ``SubprocVecEnv``, wrapped or not
    :param index: Which of its environments
    :param function: A function that workers can import
    """
    [result] = venv.env_method("_sb3_maxent_call", _apply, function, *args, indices=index)
    if isinstance(result, Exception):
        raise result
    return result
