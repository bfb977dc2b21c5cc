"""Turns an algorithm's replay arguments into a buffer, or into an error that says why they cannot work together."""

import sys
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.checks import available_memory, too_large
from sb3_maxent.buffers.prioritized import PrioritizedReplayBuffer
from sb3_maxent.checks import check_count, constructor_parameters
from sb3_maxent.errors import did_you_mean
from sb3_maxent.layout import n_bytes_of
from sb3_maxent.observations import parts, subspaces

# SB3 picks these classes by itself and writes them into its zips, so they express no wish of the user's.
_STANDARD_CLASSES = (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, ChainedReplayBuffer)
_SET_BY_ALGORITHM = {"buffer_size", "observation_space", "action_space", "device", "env", "n_envs", "optimize_memory_usage"}


def make_replay_buffer(
    buffer_size: int,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    *,
    device: th.device | str = "auto",
    env: VecEnv | None = None,
    n_envs: int = 1,
    buffer_class: type[ReplayBuffer] | None = None,
    buffer_kwargs: dict[str, Any] | None = None,
    compact: bool = False,
    prioritized: bool = False,
    n_steps: int = 1,
    gamma: float = 0.99,
    windows: bool = False,
) -> ReplayBuffer:
    """
    Build the buffer that has all the features asked for: SB3's own if that is enough.

    :param buffer_size: Max number of transitions in the buffer
    :param observation_space: Observation space
    :param action_space: Action space
    :param device: PyTorch device
    :param env: The training env, which hindsight replay needs
    :param n_envs: Number of parallel environments
    :param buffer_class: The user's ``replay_buffer_class``
    :param buffer_kwargs: The user's ``replay_buffer_kwargs``
    :param compact: Store each observation once
    :param prioritized: Draw transitions by their TD errors
    :param n_steps: Number of rewards that a sample sums
    :param gamma: Discount factor
    :param windows: Know which transitions follow each other, as a recurrent policy needs
    """
    kwargs = dict(buffer_kwargs or {})
    if buffer_class is not None and not (isinstance(buffer_class, type) and issubclass(buffer_class, ReplayBuffer)):
        raise ValueError(f"replay_buffer_class must be a subclass of SB3's ReplayBuffer, not {buffer_class!r}.")
    # SB3 picks this class by itself only for several steps, so with one it is the user's wish.
    wants_sb3s_n_step = buffer_class is NStepReplayBuffer and n_steps == 1
    if buffer_class is None or (buffer_class in _STANDARD_CLASSES and not wants_sb3s_n_step):
        chained = compact or windows or n_steps != 1 or "n_steps" in kwargs or buffer_class is ChainedReplayBuffer
        buffer_class = _choose_class(observation_space, chained, prioritized)
    _check_features(buffer_class, compact, prioritized, n_steps)
    if windows:
        check_gives_windows(buffer_class)
    _check_keys(buffer_class, kwargs)

    if "n_steps" in constructor_parameters(buffer_class):
        kwargs |= _n_step_arguments(buffer_class, kwargs, n_steps, gamma)
    if issubclass(buffer_class, HerReplayBuffer):
        _check_hindsight(observation_space, env)
        check_count("n_sampled_goal", kwargs.get("n_sampled_goal", 0), low=0)
        kwargs["env"] = env
    if str(device).startswith("mps") and not issubclass(buffer_class, ChainedReplayBuffer):
        observation_space = _as_float32(observation_space)  # these classes hand out what they store; Apple GPUs lack float64
    kwargs |= {"device": device, "n_envs": n_envs, "optimize_memory_usage": compact}
    return _allocate(buffer_class, buffer_size, observation_space, action_space, kwargs)


def _choose_class(observation_space: spaces.Space, chained: bool, prioritized: bool) -> type[ReplayBuffer]:
    if prioritized:
        return PrioritizedReplayBuffer
    has_scalars = any(get_obs_shape(space) == () for space in parts(subspaces(observation_space)))  # SB3 cannot sample those
    if chained or has_scalars:
        return ChainedReplayBuffer
    return DictReplayBuffer if isinstance(observation_space, spaces.Dict) else ReplayBuffer


def _check_features(buffer_class: type[ReplayBuffer], compact: bool, prioritized: bool, n_steps: int) -> None:
    is_missing = {
        "optimize_memory_usage=True": compact and not issubclass(buffer_class, ChainedReplayBuffer),
        "prioritized_replay=True": prioritized and not issubclass(buffer_class, PrioritizedReplayBuffer),
        f"n_steps={n_steps}": n_steps != 1 and "n_steps" not in constructor_parameters(buffer_class),
    }
    if missing := " and ".join(option for option, lacks in is_missing.items() if lacks):
        remedy = f"Remove {missing}, or leave replay_buffer_class unset."
        if not issubclass(buffer_class, HerReplayBuffer):
            parent = PrioritizedReplayBuffer if prioritized else ChainedReplayBuffer
            remedy += f" A class of your own can inherit the support from sb3_maxent.buffers.{parent.__name__}."
        raise ValueError(f"{buffer_class.__name__} does not support {missing}. {remedy}")


def check_gives_windows(buffer_class: type[ReplayBuffer]) -> None:
    """Windows are read from a chained buffer's arrays, so a class that samples in a way of its own would be ignored."""
    sampling = ("sample", "_get_samples", "_gather")
    if any(getattr(buffer_class, name, None) is not getattr(ChainedReplayBuffer, name) for name in sampling):
        raise ValueError(
            f"A recurrent policy replays uniform windows of episodes, which {buffer_class.__name__} cannot give. Leave out "
            "prioritized_replay and replay_buffer_class, or use a policy without memory on sb3_maxent.envs.history.History."
        )


def _check_keys(buffer_class: type[ReplayBuffer], kwargs: dict[str, Any]) -> None:
    known = constructor_parameters(buffer_class).keys() - _SET_BY_ALGORITHM
    priority_settings = constructor_parameters(PrioritizedReplayBuffer).keys() - constructor_parameters(ChainedReplayBuffer)
    for key in kwargs:
        if key in known:
            continue
        if key in _SET_BY_ALGORITHM:
            advice = "Pass it to the algorithm instead."
        elif key in priority_settings:
            advice = "It needs prioritized_replay=True."
        else:
            advice = did_you_mean(str(key), known)
        raise ValueError(f"{buffer_class.__name__} does not take {key!r} from replay_buffer_kwargs. {advice}")


def _n_step_arguments(buffer_class: type[ReplayBuffer], kwargs: dict[str, Any], n_steps: int, gamma: float) -> dict[str, Any]:
    """Return the algorithm's settings for a buffer that sums rewards. SB3 repeats them in ``kwargs``: they must agree."""
    arguments: dict[str, Any] = {"gamma": gamma} if "gamma" in constructor_parameters(buffer_class) else {}
    if n_steps == 1:  # the buffer is set up through ``kwargs`` alone, as SB3 allows
        return arguments | kwargs
    arguments["n_steps"] = n_steps
    for name, value in arguments.items():
        if kwargs.get(name, value) != value:
            raise ValueError(
                f"{name} is {value}, but {kwargs[name]} in replay_buffer_kwargs. Remove it from replay_buffer_kwargs."
            )
    return arguments


def _check_hindsight(observation_space: spaces.Space, env: VecEnv | None) -> None:
    if env is None:
        raise ValueError("HerReplayBuffer recomputes rewards through the env: pass one to the algorithm.")
    if not (isinstance(observation_space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(observation_space)):
        raise ValueError(
            "HerReplayBuffer needs Dict observations with the keys 'achieved_goal' and 'desired_goal', not "
            f"{observation_space}. Use a goal-conditioned env, or leave replay_buffer_class unset."
        )


def _allocate(
    buffer_class: type[ReplayBuffer],
    buffer_size: int,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    kwargs: dict[str, Any],
) -> ReplayBuffer:
    compact, hindsight = kwargs["optimize_memory_usage"], issubclass(buffer_class, HerReplayBuffer)
    observation_bytes = n_bytes_of(observation_space)
    # Action, reward, done and timeout take 4 bytes a number. HER also makes a dict per transition, and does so at once.
    info_bytes = buffer_size * sys.getsizeof({}) if hindsight else 0
    n_bytes = buffer_size * ((1 if compact else 2) * observation_bytes + 4 * (get_action_dim(action_space) + 3)) + info_bytes
    error = too_large(buffer_size, n_bytes, could_be_compact=not (compact or hindsight))
    if n_bytes > sys.maxsize or info_bytes > available_memory():
        raise error
    try:
        return buffer_class(buffer_size, observation_space, action_space, **kwargs)
    except MemoryError:
        raise error from None


def _as_float32(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _as_float32(subspace)) for key, subspace in space.items()])
    if isinstance(space, spaces.Box) and space.dtype == np.float64:
        return spaces.Box(-np.inf, np.inf, space.shape, np.float32)  # buffers read the shape and the type only
    return space
