"""A Zoo run's ``dataset``: when one is required, where a continued run gets it, and how a study shares it."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms import logged
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.datasets import LoggedData, open_dataset
from sb3_maxent.saving.run_folder import read_attributes, read_unshared
from sb3_maxent.zoo.algos import NEED_DATASET, ZOO_ALGOS

ADVICE = "Pass --hyperparams dataset:PATH, with an .npz file, a replay buffer's .pkl file, or a Minari folder or id."
# The settings that a model refuses without a dataset, and the values that turn them off.
WITHOUT_DATASET = {"bc_weight": 0.0, "bc_updates": 0, "dataset_share": 0.5}


def follow_trained_agent(manager: ExperimentManager, hyperparams: dict[str, Any], saved: dict[str, Any]) -> None:
    """
    With ``-i``, keep the model's dataset unless another is given, but do not repeat the model's offline updates.

    :param manager: The manager of a new run
    :param hyperparams: What the model will be loaded with; changed in place
    :param saved: What ``config.yml`` will hold; changed in place
    """
    attributes = saved_attributes(manager.trained_agent) if manager.continue_training else {}
    drops_dataset = "dataset" in hyperparams and hyperparams["dataset"] is None
    for key, off in ({"offline_updates": 0} | (WITHOUT_DATASET if drops_dataset else {})).items():
        if attributes.get(key, off) != off:
            saved[key] = hyperparams.setdefault(key, off)
    if attributes.get("_dataset_id") and (location := _dataset_location(manager.trained_agent)):
        # Not passed to `load`, which would take a changed file for the user's choice.
        saved.setdefault("dataset", location)


def saved_attributes(path: str) -> dict[str, Any]:
    try:
        return read_attributes(path)
    except ValueError:
        return {}  # `load` says what is wrong with the file


def _dataset_location(path: str) -> str | None:
    """The run's folder tells it, or an older zip itself."""
    return (saved_attributes(path) | read_unshared(path)).get("_dataset_location")


def require_dataset(algo: str, saved: dict[str, Any]) -> None:
    """Refuse a name that is meant for logged data if it has none. Where the class can do without, None is a choice."""
    if algo in NEED_DATASET and saved.get("dataset") is None:
        if getattr(ZOO_ALGOS[algo], "_needs_dataset", False):
            raise ValueError(f"{algo} needs a dataset. {ADVICE}")
        if "dataset" not in saved:
            raise ValueError(f"{algo} needs a dataset, or it is plain SAC. {ADVICE} For that baseline, pass dataset:None.")


def load_pretrained_agent(
    original: Callable[..., Any], manager: ExperimentManager, hyperparams: dict[str, Any], env: VecEnv
) -> Any:
    """Read the dataset that the model was saved with now, while a refused run still leaves no folder."""
    model = original(manager, hyperparams, env)
    if isinstance(model, MaxEntAlgorithm):
        if logged.has_dataset(model):
            model._dataset_location = model._dataset_location or _dataset_location(manager.trained_agent)
            try:
                logged.reopen(model)
            except ValueError as error:
                where = model._dataset_location or "its zip does not tell where"
                raise ValueError(
                    f"The dataset that {manager.trained_agent} learned from ({where}) is missing or has changed. {ADVICE} "
                    "To go on without one, pass dataset:None."
                ) from error
        logged.check_settings(model)
    return model


def share_between_trials(manager: ExperimentManager) -> None:
    """Read a study's dataset once. Its trials then agree on the data, even if the file changes."""
    if manager.optimize_hyperparameters and (name := manager._hyperparams.get("dataset")) is not None:
        manager._hyperparams["dataset"] = open_dataset(name)


def warn_if_unmeasured(manager: ExperimentManager) -> None:
    """Offline there are no training episodes, and the Zoo's first evaluation may come after the end of a short run."""
    planned, length = manager._hyperparams.get("offline_updates", 0), manager.n_timesteps
    is_offline = planned == "all" or (isinstance(planned, int) and planned >= length)
    if is_offline and not manager.optimize_hyperparameters and manager.eval_freq * manager.n_envs > length > 0:
        warnings.warn(
            f"This run ends after {length:,} offline updates, before its first evaluation, so it will log no return. "
            f"Pass a lower --eval-freq, such as {max(length // 10, 1)}.",
            stacklevel=1,
        )


def open_runs_dataset(name: str, config_file: Path) -> LoggedData:
    """
    Read the dataset of a run that is to be resumed, by the name that it was given, so that a project can move as a whole.

    :param name: The dataset's path or Minari id
    :param config_file: The run's file that holds this name
    """
    try:
        return open_dataset(name)
    except ValueError as error:
        raise ValueError(
            f"The run's dataset cannot be read from {Path.cwd()}. {error} Put it back, or write its new path in {config_file}."
        ) from error
