"""Reach the envs inside a ``VecEnv``: run a function on one, read their masks, and tell whether somebody else uses them."""

from collections.abc import Callable
from functools import partial
from operator import is_
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Wrapper
from gymnasium.wrappers import TimeLimit
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

FINAL_MASK = "terminal_action_mask"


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


class Trace:
    """
    The marks that the last step or reset has left on a ``VecEnv``, and on those of its envs that live in this process.

    :param venv: The env
    :param is_quick: Whether it is taken at every step. It then reads only the first env, and not its generator, from which
        callbacks may draw.

    :ivar is_spoilt: Set this if the env is known to have been used
    """

    def __init__(self, venv: VecEnv, is_quick: bool = False) -> None:
        self.venv, self.is_quick, self.is_spoilt = venv.unwrapped, is_quick, False
        self._objects, self._counts = self._last_objects(), self._last_counts()

    def is_current(self) -> bool:
        has_same_objects = all(map(is_, self._objects, self._last_objects()))
        return has_same_objects and not self.is_spoilt and self._counts == self._last_counts()

    def _last_objects(self) -> list[Any]:
        """Each step or reset of SB3's ``VecEnv`` replaces one of these."""
        actions, infos = map(vars(self.venv).get, ("actions", "reset_infos"))
        return [actions, infos, *(infos if isinstance(infos, list) else ())]

    def _last_counts(self) -> list[Any]:
        """An env can also be used past its ``VecEnv``. Its counters show the steps, and its generator most resets."""
        counts: list[Any] = []
        for env in _envs(self.venv)[: 1 if self.is_quick else None]:
            while isinstance(env, Wrapper):
                # By name, since importing the Zoo swaps the class TimeLimit.
                counts.append(vars(env).get("_elapsed_steps"))
                if isinstance(env, Monitor):
                    counts += [len(env.rewards), len(env.episode_returns)]
                env = env.env
            if not self.is_quick and (generator := getattr(vars(env).get("_np_random"), "bit_generator", None)):
                counts.append(str(generator.state))
        return counts


def share_an_env(first: GymEnv, second: GymEnv) -> bool:
    """Whether stepping one of them moves the other."""
    ours, theirs = ({id(each.unwrapped) for each in (env, *_envs(env))} for env in (first, second))
    return not ours.isdisjoint(theirs)


def _envs(env: GymEnv) -> list[Any]:
    return env.unwrapped.envs if isinstance(env.unwrapped, DummyVecEnv) else []
