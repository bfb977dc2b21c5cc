"""The Zoo's ``enjoy`` and ``record_video`` pass no masks to ``predict``, so that asks the env which they play in."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import rl_zoo3.utils
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.masks import masked_env, offers_masks


def mask_test_envs() -> None:
    """Replace ``create_test_env`` in each module of the Zoo that has it. Those that are imported later get it from these."""
    original = rl_zoo3.utils.create_test_env

    @wraps(original)
    def create_test_env(*args: Any, **kwargs: Any) -> VecEnv:
        env = original(*args, **kwargs)
        # Only the Zoo's own commands are known to play in this env and in no other.
        if sys._getframe(1).f_globals.get("__package__") == "rl_zoo3" and offers_masks(env):
            _obey_until_closed(env)
        return env

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "rl_zoo3" and getattr(module, "create_test_env", None) is original:
            vars(module)["create_test_env"] = create_test_env


def _obey_until_closed(env: VecEnv) -> None:
    masked_env.set(env)
    # On the innermost VecEnv, since a VecNormalize is pickled with its attributes.
    vars(env.unwrapped)["close"] = partial(_close, env, env.unwrapped.close)


def _close(env: VecEnv, close: Callable[[], None]) -> None:
    if masked_env.get() is env:
        masked_env.set(None)
    close()
