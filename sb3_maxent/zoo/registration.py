"""Add our names to the Zoo's tables, and make its ``ExperimentManager`` read and tune them. Other names are left alone."""

from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from pprint import pprint
from typing import Any

from gymnasium import spaces
from optuna import Trial
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS, StoreDict
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.spaces import make_codec
from sb3_maxent.zoo import logged_data
from sb3_maxent.zoo.algos import SEARCH_SPACES, ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.checkpoints import create_callbacks
from sb3_maxent.zoo.cleaning import clean_hyperparams, evaluate, letters
from sb3_maxent.zoo.config_files import read_entry
from sb3_maxent.zoo.defaults import entry_names, fit_normalization, fit_policy, note_default_entry
from sb3_maxent.zoo.flags import store_hyperparams
from sb3_maxent.zoo.masking import mask_test_envs
from sb3_maxent.zoo.refusals import removing_unused
from sb3_maxent.zoo.search_spaces import SearchSpace, to_hyperparams

# The hyperparameters that the running trial starts from. The Zoo hides them from samplers, and may run trials in threads.
_untuned: ContextVar[dict[str, Any]] = ContextVar("untuned")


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
    wrap(ExperimentManager, "_maybe_normalize", fit_normalization)
    wrap(ExperimentManager, "_preprocess_action_noise", fit_policy)
    wrap(ExperimentManager, "_preprocess_action_noise", count_actions)
    wrap(ExperimentManager, "_load_pretrained_agent", logged_data.load_pretrained_agent)
    wrap(ExperimentManager, "objective", objective)
    wrap(StoreDict, "__call__", store_hyperparams)
    wrap(ExperimentManager, "create_callbacks", create_callbacks)
    mask_test_envs()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route a class's method through ``wrapper(original, ...)``."""
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def init_manager(original: Callable[..., None], manager: ExperimentManager, *args: Any, **kwargs: Any) -> None:
    """Without ``-conf``, read our own file: the Zoo would look in its own folder."""
    original(manager, *args, **kwargs)
    if manager.algo in ZOO_ALGOS and not signature(original).bind(manager, *args, **kwargs).arguments.get("config"):
        manager.config = str(hyperparams_file(manager.algo))


def setup_experiment(original: Callable[..., Any], manager: ExperimentManager) -> Any:
    """Fit our default entry to the environment, and leave no folder behind if the run is refused."""
    if manager.algo not in ZOO_ALGOS:
        return original(manager)
    note_default_entry(manager)
    with removing_unused(Path(manager.save_path)):
        result = original(manager)
        logged_data.share_between_trials(manager)
    logged_data.warn_if_unmeasured(manager)
    return result


def preprocess_hyperparams(original: Callable[..., Any], manager: ExperimentManager, hyperparams: dict[str, Any]) -> Any:
    """Make a schedule of ``critic_learning_rate: lin_3e-4``, as the Zoo does of ``learning_rate``."""
    if manager.algo in ZOO_ALGOS and isinstance(rate := hyperparams.get("critic_learning_rate"), str):
        hyperparams["critic_learning_rate"] = manager._preprocess_schedules({"learning_rate": rate})["learning_rate"]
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
        return original(manager)
    name, entry = read_entry(manager.config, entry_names(manager))
    overrides = manager.custom_hyperparams or {}
    length = {"n_timesteps": manager.n_timesteps} if manager.n_timesteps > 0 else {}
    hyperparams = clean_hyperparams(ZOO_ALGOS[manager.algo], length, entry, overrides)
    if manager.trial_id is not None:
        explicit = {key: value for key, value in hyperparams.items() if letters(key) in map(letters, overrides)}
        hyperparams |= fill_groups(load_trial(manager), hyperparams)
        hyperparams |= fill_groups(explicit, hyperparams)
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


def load_trial(manager: ExperimentManager) -> dict[str, Any]:
    if not (manager.storage and manager.study_name):
        raise ValueError("--trial-id needs the --storage and --study-name that the search was run with.")
    try:
        return manager.load_trial(manager.storage, manager.study_name, manager.trial_id)
    except (KeyError, IndexError):
        raise ValueError(
            f"{manager.storage} holds no trial {manager.trial_id} of a study named {manager.study_name!r}. "
            "Check --storage, --study-name and --trial-id; trials are numbered from 0."
        ) from None


def fill_groups(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """Return ``new``, with the keys of ``old`` kept in the nested dictionaries, which the Zoo would replace as a whole."""
    groups = new.keys() & {"policy_kwargs", "replay_buffer_kwargs"}
    return new | {key: (evaluate(key, old.get(key)) or {}) | (evaluate(key, new[key]) or {}) for key in groups}


def objective(original: Callable[..., float], manager: ExperimentManager, trial: Trial) -> float:
    token = _untuned.set(manager._hyperparams)
    try:
        return original(manager, trial)
    finally:
        _untuned.reset(token)


def sample_hyperparams(space: SearchSpace, trial: Trial, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    """Draw a trial's hyperparameters, with the signature of the Zoo's samplers. ``n_actions`` is 0 for discrete tasks."""
    params = space.suggest(trial, continuous=n_actions > 0, her=additional_args["using_her_replay_buffer"])
    return fill_groups(to_hyperparams(params), _untuned.get({}))
