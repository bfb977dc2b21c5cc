"""What an error that ends ``learn`` has left of the run."""

import traceback
from collections.abc import Callable
from copy import copy

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_maxent.envs.vec_envs import call_on_env
from sb3_maxent.saving.plain_data import non_finite_names


def is_from_callback(error: BaseException) -> bool:
    """Tell whether the error was raised in a callback, or in something that one called."""
    return _passed_method_of(error, BaseCallback)


def is_from_env(error: BaseException) -> bool:
    """Tell whether the error was raised in an env, or in an evaluation, which ends at a NaN reading."""
    codes = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    return _passed_method_of(error, (gym.Env, VecEnv)) or bool(codes & {call_on_env.__code__, evaluate_policy.__code__})


def is_from_train(error: BaseException) -> bool:
    """Tell whether the error was raised in ``train``, whoever called that."""
    return any(frame.f_code.co_name == "train" for frame, _ in traceback.walk_tb(error.__traceback__))


def _passed_method_of(error: BaseException, kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(frame.f_locals.get("self"), kinds) for frame, _ in traceback.walk_tb(error.__traceback__))


def statistics_mender(normalizer: VecNormalize | None) -> Callable[[], None]:
    """Return a function that puts the statistics back as they are now, if a NaN has entered them."""
    attributes = {} if normalizer is None else vars(normalizer)
    saved = running_state(normalizer)

    def mend() -> None:
        if any(non_finite_names({name: attributes[name] for name in saved})):
            attributes.update(saved)

    return mend


def running_state(normalizer: VecNormalize | None) -> dict[str, object]:
    """Return the attributes that a step changes, as they are now. Updates replace arrays."""
    attributes = {} if normalizer is None else vars(normalizer)
    arrays = {name: attributes[name] for name in ("old_obs", "old_reward", "returns") if name in attributes}
    return arrays | {name: _copied(attributes[name]) for name in ("obs_rms", "ret_rms") if name in attributes}


def _copied(statistics: RunningMeanStd | dict[str, RunningMeanStd]) -> object:
    return {key: copy(part) for key, part in statistics.items()} if isinstance(statistics, dict) else copy(statistics)
