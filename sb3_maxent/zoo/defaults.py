"""Fit the ``default`` entries of our own files to an environment's spaces."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.masks import MASK_KEY
from sb3_maxent.networks.frames import SMALLEST_SIDE, is_frame_stack
from sb3_maxent.zoo.algos import ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.cleaning import letters
from sb3_maxent.zoo.config_files import read_entry
from sb3_maxent.zoo.overrides import fill_groups

# The names whose default entry is only tuning. The other entries' values make their algorithm.
TUNED_NAMES = ("sql", "sac_maxent")

# The managers that are starting a run from our default entry. One that resumes a run follows the run's saved settings.
_starting_from_default: WeakSet[ExperimentManager] = WeakSet()


def entry_names(manager: ExperimentManager) -> list[str]:
    """Return the entries that could serve the manager's environment, the best first."""
    return [manager.env_name.gym_id, *(["atari"] if manager._is_atari else []), "default"]


def reads_our_file(manager: ExperimentManager) -> bool:
    return manager.config == str(hyperparams_file(manager.algo))


def note_default_entry(manager: ExperimentManager) -> None:
    """Let the functions below act on a new run, if it reads the ``default`` entry of our own file."""
    if reads_our_file(manager) and read_entry(manager.config, entry_names(manager))[0] == "default":
        _starting_from_default.add(manager)


def may_fit(manager: ExperimentManager, key: str) -> bool:
    return manager in _starting_from_default and key not in map(letters, manager.custom_hyperparams or {})


def suits_cnn(space: spaces.Space) -> bool:
    # The channels are the shortest axis, wherever they are.
    return is_frame_stack(space) or (is_image_space(space) and sorted(space.shape or ())[1] >= SMALLEST_SIDE)


def fit_normalization(original: Callable[..., VecEnv], manager: ExperimentManager, env: VecEnv, eval_env: bool) -> VecEnv:
    """Keep ``VecNormalize`` off discrete observations, which it refuses, off images, which the CNN scales, and off masks."""
    if manager.normalize and may_fit(manager, "normalize"):
        space = env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        keys = [key for key, part in parts.items() if isinstance(part, spaces.Box) and not suits_cnn(part) and key != MASK_KEY]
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
    if needs_one_critic(manager, hyperparams, env.action_space):
        for settings in (hyperparams, saved):
            settings |= fill_groups({"policy_kwargs": {"n_critics": 1}}, settings)
    return original(manager, hyperparams, saved, env)


def needs_one_critic(manager: ExperimentManager, hyperparams: dict[str, Any], action_space: spaces.Space) -> bool:
    """With discrete actions, the lower of two critics makes untried actions look bad, and exploration stalls."""
    is_discrete = isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    is_tuned = manager in _starting_from_default and manager.algo in TUNED_NAMES and not manager.continue_training
    is_chosen = "n_critics" in (hyperparams.get("policy_kwargs") or {}) or hyperparams.get("n_target_critics")
    return is_discrete and is_tuned and not is_chosen
