"""Run a function on an environment of a ``VecEnv``, in whichever process the environment lives."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv


class _Caller:
    """A worker only calls methods that its environment has. Unpickling this object there adds one."""

    def __reduce__(self) -> tuple[Callable[[], "_Caller"], tuple[()]]:
        return _installed_caller, ()

    def __call__(self, env: gym.Env, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(env, *args)
        except Exception as error:  # raised here, it would end the worker
            return error


def _installed_caller() -> _Caller:
    gym.Env._sb3_maxent_call = lambda env, caller, *args: caller(env, *args)  # type: ignore[attr-defined]
    return _Caller()


def call_on_env(venv: VecEnv, index: int, function: Callable[..., Any], *args: Any) -> Any:
    """
    Return ``function(env, *args)`` for one environment.

    :param venv: A ``DummyVecEnv`` or a ``SubprocVecEnv``, wrapped or not
    :param index: Which of its environments
    :param function: A function that workers can import
    """
    if isinstance(base := venv.unwrapped, DummyVecEnv):
        return function(base.envs[index], *args)
    caller = _Caller() if isinstance(base, SubprocVecEnv) else _installed_caller()  # Another kind may keep its envs here.
    [result] = venv.env_method("_sb3_maxent_call", caller, function, *args, indices=index)
    if isinstance(result, Exception):
        raise result
    return result
