"""Open an environment for a model to play in, and check that the two fit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.masks import has_mask_key, offers_masks
from sb3_maxent.plots.rendering import free_graphics, make_current


@contextmanager
def opened_env(env: Any, model: MaxEntAlgorithm, is_filmed: bool = True) -> Iterator[VecEnv]:
    """Give ``env`` as a ``VecEnv`` with raw observations, if ``model`` can play in it. One made here is closed."""
    with ExitStack() as stack:
        if isinstance(env, str | gym.envs.registration.EnvSpec):
            stack.callback(make_current, model.env)
            env = stack.enter_context(gym.make(env, render_mode="rgb_array") if is_filmed else gym.make(env))
            stack.callback(free_graphics, env)
        venv = env.venv if isinstance(env, VecNormalize) else env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
        _check_env(venv, model, is_filmed)
        yield venv


def _check_env(env: VecEnv, model: MaxEntAlgorithm, is_filmed: bool) -> None:
    if not isinstance(env.unwrapped, DummyVecEnv) or env.num_envs != 1:
        raise ValueError("An episode needs one environment of this process. Pass a Gymnasium env, or a DummyVecEnv of one.")
    if unwrap_vec_normalize(env) is not None:
        raise ValueError("The model normalizes observations itself. Leave VecNormalize out of the env, or put it outermost.")
    if is_filmed and env.render_mode != "rgb_array":
        raise ValueError(f"The environment has render_mode={env.render_mode!r}. Make it with render_mode='rgb_array'.")
    if env.action_space != model.action_space or _sizes(env.observation_space) != _sizes(model.observation_space):
        raise ValueError(
            f"The model has observations {model.observation_space} and actions {model.action_space}, but the environment has "
            f"{env.observation_space} and {env.action_space}. Use the environment and the wrappers that it was trained with."
        )
    if model.action_masking and not has_mask_key(env.observation_space) and not offers_masks(env):
        raise ValueError(
            "The model obeys action masks, but the environment lacks the method action_masks(). Use the environment and the "
            "wrappers that it was trained with."
        )


def _sizes(space: gym.Space) -> Any:
    """Sorted, because a model's images may be transposed."""
    return (
        {key: _sizes(part) for key, part in space.items()} if isinstance(space, gym.spaces.Dict) else sorted(space.shape or ())
    )
