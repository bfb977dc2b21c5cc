"""Run a function on each environment of a ``VecEnv``, in whichever process the environment lives."""

from collections.abc import Callable, Sequence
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


def call_on_envs(venv: VecEnv, function: Callable[..., Any], arguments: Sequence[Any] | None = None) -> list[Any]:
    """
    Return ``function(env)`` for each environment, or ``function(env, argument)``.

    :param venv: A ``DummyVecEnv`` or a ``SubprocVecEnv``, wrapped or not
    :param function: A function that workers can import
    :param arguments: One argument for each environment
    """
    results = []
    for index in range(venv.num_envs):
        args = () if arguments is None else (arguments[index],)
        [result] = venv.env_method("_sb3_maxent_call", _apply, function, *args, indices=index)
        if isinstance(result, Exception):
            raise result
        results.append(result)
    return results
