"""Tell, without stepping or changing an env, whether somebody else uses it."""

from operator import is_
from typing import Any

from gymnasium import Wrapper
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

# What TimeLimit and SB3's Monitor count.
COUNTERS = ("_elapsed_steps", "total_steps")


class Trace:
    """The marks that the last step or reset has left on a ``VecEnv``, and on those of its envs that live in this process."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv = venv.unwrapped
        self._objects, self._counts = self._last_objects(), self._last_counts()

    def is_current(self) -> bool:
        return all(map(is_, self._objects, self._last_objects())) and self._counts == self._last_counts()

    def _last_objects(self) -> list[Any]:
        """Each step or reset of SB3's ``VecEnv`` replaces one of these."""
        infos = getattr(self.venv, "reset_infos", ())
        return [vars(self.venv).get("actions"), infos, *infos]

    def _last_counts(self) -> list[Any]:
        """An env can also be used past its ``VecEnv``. Its counters show the steps, and its generator most resets."""
        counts: list[Any] = []
        for env in _envs(self.venv):
            generator = getattr(getattr(env.unwrapped, "_np_random", None), "bit_generator", None)
            counts.append(generator and str(generator.state))
            while isinstance(env, Wrapper):
                counts += [str(vars(env).get(name)) for name in COUNTERS]
                env = env.env
        return counts


def share_an_env(first: GymEnv, second: GymEnv) -> bool:
    """Whether stepping one of them moves the other."""
    ours, theirs = ({id(each.unwrapped) for each in (env, *_envs(env))} for env in (first, second))
    return not ours.isdisjoint(theirs)


def _envs(env: GymEnv) -> list[Any]:
    return env.unwrapped.envs if isinstance(env.unwrapped, DummyVecEnv) else []
