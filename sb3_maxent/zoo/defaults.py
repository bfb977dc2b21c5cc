"""Fit the ``default`` entry of our own files, which is written for vectors, to an environment's observations."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.networks.frames import SMALLEST_SIDE, is_frame_stack
from sb3_maxent.zoo.algos import ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.cleaning import letters
from sb3_maxent.zoo.config_files import read_entry

# The managers that are starting a run from our default entry. One that resumes a run follows the run's saved settings.
_starting_from_default: WeakSet[ExperimentManager] = WeakSet()


def entry_names(manager: ExperimentManager) -> list[str]:
    """Return the entries that could serve the manager's environment, the best first."""
    return [manager.env_name.gym_id, *(["atari"] if manager._is_atari else []), "default"]


def note_default_entry(manager: ExperimentManager) -> None:
    """Let the functions below act on a new run, if it reads the ``default`` entry of our own file."""
    if (
        manager.config == str(hyperparams_file(manager.algo))
        and read_entry(manager.config, entry_names(manager))[0] == "default"
    ):
        _starting_from_default.add(manager)


def may_fit(manager: ExperimentManager, key: str) -> bool:
    return manager in _starting_from_default and key not in map(letters, manager.custom_hyperparams or {})


def suits_cnn(space: spaces.Space) -> bool:
    # The channels are the shortest axis, wherever they are.
    return is_frame_stack(space) or (is_image_space(space) and sorted(space.shape or ())[1] >= SMALLEST_SIDE)


def fit_normalization(original: Callable[..., VecEnv], manager: ExperimentManager, env: VecEnv, eval_env: bool) -> VecEnv:
    """Keep ``VecNormalize`` off discrete observations, which it refuses, and off images, which the CNN scales."""
    if manager.normalize and may_fit(manager, "normalize"):
        space = env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        keys = [key for key, part in parts.items() if isinstance(part, spaces.Box) and not suits_cnn(part)]
        if len(keys) < len(parts):
            manager.normalize_kwargs |= {"norm_obs_keys": keys} if keys else {"norm_obs": False}
    return original(manager, env, eval_env)


def fit_policy(
    original: Callable[..., dict[str, Any]],
    manager: ExperimentManager,
    hyperparams: dict[str, Any],
    saved: dict[str, Any],
    env: VecEnv,
) -> dict[str, Any]:
    """Choose the policy at the one step of the Zoo that has both the wrapped env and the settings that it will save."""
    space = env.observation_space
    encoder = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if suits_cnn(space) else "Mlp"
    policy = str(given := hyperparams.get("policy")).replace("Mlp", encoder)
    if may_fit(manager, "policy") and policy != given and policy in ZOO_ALGOS[manager.algo].policy_aliases:
        print(f"Using {policy}, which fits the observations")
        hyperparams["policy"] = saved["policy"] = policy
    kwargs = manager.normalize_kwargs
    if may_fit(manager, "normalize") and ("norm_obs_keys" in kwargs or kwargs.get("norm_obs") is False):
        saved["normalize"] = dict(kwargs)
    return original(manager, hyperparams, saved, env)
