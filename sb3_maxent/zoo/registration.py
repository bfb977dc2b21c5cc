"""Add our names to the Zoo's tables, and make its ``ExperimentManager`` read and tune them. Other names are left alone."""

import os
from collections import OrderedDict
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from pprint import pprint
from typing import Any

from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS, StoreDict
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.spaces import make_codec
from sb3_maxent.zoo import keeping, logged_data, unused
from sb3_maxent.zoo.algos import SEARCH_SPACES, ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.checkpoints import create_callbacks
from sb3_maxent.zoo.clashes import without_clashes
from sb3_maxent.zoo.config_files import read_entry
from sb3_maxent.zoo.defaults import entry_names, fit_normalization, fit_policy, note_default_entry
from sb3_maxent.zoo.flags import adapt_parser, store_pairs
from sb3_maxent.zoo.masking import mask_test_envs
from sb3_maxent.zoo.numbering import claim_run_folder
from sb3_maxent.zoo.overrides import GROUPS, named_by, override
from sb3_maxent.zoo.refusals import removing_unused
from sb3_maxent.zoo.search_spaces import to_hyperparams
from sb3_maxent.zoo.searching import as_schedule, objective, plan_search, sample_hyperparams, space_file
from sb3_maxent.zoo.trials import BEST, find_trial, pinned_values, prepare_zoo_trial
from sb3_maxent.zoo.typography import letters


def register() -> None:
    """Add the names to the Zoo. Importing ``sb3_maxent.zoo`` does this, once."""
    for name, algorithm in ZOO_ALGOS.items():
        ALGOS[name] = algorithm
        HYPERPARAMS_SAMPLER[name] = partial(sample_hyperparams, SEARCH_SPACES[name])
        HYPERPARAMS_CONVERTER[name] = to_hyperparams
    wrap(ExperimentManager, "__init__", init_manager)
    wrap(ExperimentManager, "read_hyperparameters", read_hyperparameters)
    wrap(ExperimentManager, "setup_experiment", setup_experiment)
    wrap(ExperimentManager, "_preprocess_hyperparams", preprocess_hyperparams)
    wrap(ExperimentManager, "_maybe_normalize", without_stray_statistics)
    wrap(ExperimentManager, "_maybe_normalize", fit_normalization)
    wrap(ExperimentManager, "_preprocess_action_noise", fit_policy)
    wrap(ExperimentManager, "_preprocess_action_noise", count_actions)
    wrap(ExperimentManager, "_preprocess_action_noise", plan_search)
    wrap(ExperimentManager, "_load_pretrained_agent", logged_data.load_pretrained_agent)
    wrap(ExperimentManager, "save_trained_model", keeping.save_trained_model)
    wrap(ExperimentManager, "learn", keeping.learn)
    wrap(ExperimentManager, "_load_pretrained_agent", unused.check_trained_policy)
    wrap(ExperimentManager, "objective", objective)
    wrap(StoreDict, "__call__", store_pairs)
    wrap(StoreDict, "__setattr__", adapt_parser)
    wrap(ExperimentManager, "create_callbacks", create_callbacks)
    wrap(ExperimentManager, "create_callbacks", own_run_folder)
    mask_test_envs()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route a class's method through ``wrapper(original, ...)``."""
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def init_manager(original: Callable[..., None], manager: ExperimentManager, *args: Any, **kwargs: Any) -> None:
    """Without ``-conf``, read our own file: the Zoo would look in its own folder."""
    original(manager, *args, **kwargs)
    space_file(manager)  # refuses a misplaced --search-space
    if manager.algo in ZOO_ALGOS and not signature(original).bind(manager, *args, **kwargs).arguments.get("config"):
        manager.config = str(hyperparams_file(manager.algo))


def setup_experiment(original: Callable[..., Any], manager: ExperimentManager) -> Any:
    """Fit our default entry to the environment, and leave no folder behind if the run is refused."""
    if manager.algo not in ZOO_ALGOS:
        return original(manager)
    note_default_entry(manager)
    with removing_unused(Path(manager.save_path), lambda: vars(manager).get("_own_folder")):
        result = original(manager)
        logged_data.share_between_trials(manager)
    logged_data.warn_if_unmeasured(manager)
    return result


def own_run_folder(original: Callable[..., None], manager: ExperimentManager) -> None:
    """A search empties its folder's monitor file as a run does, so neither may share its folder."""
    if manager.algo in ZOO_ALGOS:
        claim_run_folder(manager)
        vars(manager)["_own_folder"] = Path(manager.save_path)
    original(manager)


def without_stray_statistics(
    original: Callable[..., VecEnv], manager: ExperimentManager, env: VecEnv, eval_env: bool
) -> VecEnv:
    """The Zoo unpickles ``ENV/vecnormalize.pkl`` beside the model of ``-i``, and without one in the working directory."""
    if manager.algo in ZOO_ALGOS and not manager.trained_agent:
        manager = copy(manager)  # trials may run in threads
        manager.trained_agent = os.path.join(os.devnull, "model.zip")
    return original(manager, env, eval_env)


def preprocess_hyperparams(original: Callable[..., Any], manager: ExperimentManager, hyperparams: dict[str, Any]) -> Any:
    """Make a schedule of ``critic_learning_rate: lin_3e-4``, as the Zoo does of ``learning_rate``."""
    if manager.algo in ZOO_ALGOS and isinstance(rate := hyperparams.get("critic_learning_rate"), str):
        hyperparams["critic_learning_rate"] = as_schedule(rate)
    return original(manager, hyperparams)


def count_actions(
    original: Callable[..., Any], manager: ExperimentManager, hyperparams: dict[str, Any], saved: dict[str, Any], env: VecEnv
) -> Any:
    """Count the continuous entries of a ``Dict`` or ``Tuple`` action, or a search would take the task for discrete."""
    if manager.algo in ZOO_ALGOS and isinstance(env.action_space, spaces.Dict | spaces.Tuple):
        continuous = make_codec(env.action_space).continuous
        manager.n_actions = 0 if continuous is None else continuous.radius.size
    return original(manager, hyperparams, saved, env)


def read_hyperparameters(original: Callable[..., Any], manager: ExperimentManager) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return clean hyperparameters, and a copy to save. ``--hyperparams`` beats a trial, which beats the file."""
    if manager.algo not in ZOO_ALGOS:
        if manager.trial_id in (BEST, 0):
            prepare_zoo_trial(manager)
        return original(manager)
    unused.check_flags(manager)
    name, entry = read_entry(manager.config, entry_names(manager))
    hyperparams = with_overrides(manager, name, entry)
    unused.check_study_is_used(manager)
    unused.check_not_overruled(manager, hyperparams)
    if "env_kwargs" in hyperparams:
        hyperparams["env_kwargs"] = manager.env_kwargs or hyperparams["env_kwargs"]
        manager.eval_env_kwargs = manager.eval_env_kwargs or hyperparams["env_kwargs"]
    # The Zoo and SB3 later write into nested dictionaries.
    saved = OrderedDict((key, dict(value) if type(value) is dict else value) for key, value in sorted(hyperparams.items()))
    logged_data.follow_trained_agent(manager, hyperparams, saved)
    logged_data.require_dataset(manager.algo, saved)
    print(f"Hyperparameters from the {name!r} entry of {manager.config} (those being tuned will be overridden):")
    pprint(saved)
    return hyperparams, saved


def with_overrides(manager: ExperimentManager, name: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Return an entry as ``--trial-id`` and ``--hyperparams`` change it. A trial brings the values that its search pinned."""
    algorithm, overrides = ZOO_ALGOS[manager.algo], manager.custom_hyperparams or {}
    length = {"n_timesteps": manager.n_timesteps} if manager.n_timesteps > 0 else {}
    if manager.trial_id is None:
        return override(algorithm, [length, without_clashes(manager, name, entry, overrides)], [], overrides)
    trial = find_trial(manager)
    pinned = pinned_values(trial, overrides)
    # A default entry is not fitted to the env in the keys that the user has set, and the search's pins count as such.
    kept = {key: value for key, value in pinned.items() if key not in GROUPS and letters(key) not in named_by(overrides)}
    manager.custom_hyperparams = kept | overrides
    entry = without_clashes(manager, name, entry, pinned | overrides)
    return override(algorithm, [length, entry, pinned], [pinned, to_hyperparams(trial.params)], overrides)
