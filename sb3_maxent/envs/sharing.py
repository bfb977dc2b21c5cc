"""Tell, without stepping or changing an env, whether somebody else uses it."""

from operator import is_
from typing import Any

from gymnasium import Wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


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
