"""Find and open the models that the Zoo saves."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import create_test_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checkpoint.folder import checkpoint_paths, newest_intact_checkpoint
from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.resume import CHECKPOINT_FOLDER, _working_directory

MAXENT_ALGOS = {name: algorithm for name, algorithm in ZOO_ALGOS.items() if issubclass(algorithm, MaxEntAlgorithm)}


def find_model(path: Path, env_id: str) -> Path:
    """
    Return the zip that a path stands for.

    :param path: A model's zip, a run folder, or a log folder, whose newest run is taken
    :param env_id: The environment that the run trained on
    """
    if not path.is_dir():
        return path
    name = EnvironmentName(env_id)
    for pattern in _zip_patterns(name):
        # The Zoo gives each run a sub-folder named after its environment.
        if models := [model for model in path.rglob(pattern) if (model.parent / name).is_dir()]:
            return _newest(models)
    raise ValueError(f"{path} holds no model of {env_id}. Train one: python -m rl_zoo3.train --algo sql --env {env_id}")


def settings_folder(run_folder: Path) -> Path | None:
    """Return the sub-folder, named after the environment, in which the Zoo keeps a run's settings, if this is a run."""
    return next((file.parent for file in sorted(run_folder.glob("*/args.yml"))), None)


def locate_model(path: Path) -> Path:
    """
    Return the zip or the folder of checkpoints that a path stands for.

    :param path: One of those, or a run folder: its final model, else its best one, else the last that it saved
    """
    if not path.is_dir():
        # As in SB3's load, the ".zip" may be left out.
        if models := [model for model in (path, Path(f"{path}.zip")) if model.is_file()]:
            return models[0]
        raise ValueError(f"{path} does not exist. Pass a model's zip or a Zoo run folder, such as logs/sql/Pendulum-v1_1.")
    settings = settings_folder(path)
    for pattern in _zip_patterns(settings.name) if settings else ():
        if models := list(path.glob(pattern)):
            return _newest(models)
    for folder in (path / CHECKPOINT_FOLDER, path):
        if checkpoint_paths(folder):
            return folder
    if settings:
        raise ValueError(f"{path} holds no model yet. Let the run finish, or train with --save-freq.")
    runs = [file.parents[1] for pattern in ("*/*/args.yml", "*/*/*/args.yml") for file in path.glob(pattern)]
    example = _newest(runs) if runs else "logs/sql/Pendulum-v1_1"
    raise ValueError(f"{path} is not the folder of a Zoo run. Pass a model's zip, or a run such as {example}.")


def open_model(path: Path | str) -> MaxEntAlgorithm:
    """
    Load a model on the CPU, without an environment, and with the normalization that it was trained with.

    :param path: A model's zip, a Zoo run folder, or a folder of checkpoints
    """
    path = locate_model(Path(path).expanduser())
    location = path.resolve()
    # The pickles name custom classes, whose modules may lie where the run started.
    with _where_it_started(path.parent):
        model = _load_checkpoint(location) if location.is_dir() else load_model(location)
    # Our zips hold the statistics of their own step. Those of SB3's SAC hold none, and the Zoo keeps them apart.
    model._normalizer = model._vec_normalize_env or model._normalizer
    settings = settings_folder(path.parent)
    if model._normalizer is None and settings and (settings / "vecnormalize.pkl").is_file():
        model._normalizer = pickle.loads((settings / "vecnormalize.pkl").read_bytes())
    model._setup_normalizer()
    return model


def read_settings(run_folder: Path, name: str) -> dict[str, Any]:
    """Return what a run's ``args.yml`` or ``config.yml`` holds, or nothing if this is not a run."""
    settings = settings_folder(run_folder)
    try:
        # The Zoo dumps Python objects into these files, so they need the same trust as the model.
        return {} if settings is None else dict(yaml.unsafe_load((settings / name).read_text()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ValueError(f"{settings}/{name} cannot be read. Restore it, or copy the model out of the run.") from error


def make_rendering_env(run_folder: Path, env_id: str | None, env_kwargs: dict[str, Any], gym_packages: list[str]) -> VecEnv:
    """
    Build one environment as a run did, with its arguments and wrappers, but with raw observations and RGB frames.

    :param run_folder: The Zoo's folder of the run. Any other folder stands for a run without settings.
    :param env_id: An environment to use in place of the run's, which does not get the run's arguments
    :param env_kwargs: Arguments of the environment, which override the run's
    :param gym_packages: Modules that register environments, besides the run's
    """
    args, hyperparams = read_settings(run_folder, "args.yml"), read_settings(run_folder, "config.yml")
    env_id = env_id or args.get("env")
    if env_id is None:
        raise ValueError("The model lies in no Zoo run, so its environment is unknown. Name it with --env.")
    saved = (args.get("env_kwargs") or hyperparams.get("env_kwargs")) if env_id == args.get("env") else None
    kwargs = {**(saved or {}), **env_kwargs, "render_mode": "rgb_array"}
    with _where_it_started(run_folder):
        for package in [*args.get("gym_packages", []), *gym_packages]:
            import_module(package)
        try:
            # The Zoo stacks frames only if it is given a folder of statistics.
            return create_test_env(env_id, stats_path="", hyperparams=hyperparams | {"normalize": False}, env_kwargs=kwargs)
        except TypeError as error:
            raise ValueError(f"{env_id} cannot be made with {kwargs}: {error}. Check the env's arguments.") from error


def load_model(path: Path) -> MaxEntAlgorithm:
    """Load a zip on the CPU. SB3 does not record its class, so try those that know the most of its attributes."""
    try:
        with ZipFile(path) as archive:
            saved = json.loads(archive.read("data")).keys()
    except (BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is not a saved model. Pass the zip that `save` wrote, or a Zoo run folder.") from None
    if "target_entropy" not in saved:
        raise ValueError(f"{path} is not a maximum-entropy model. Pass one trained with {', '.join(MAXENT_ALGOS)}.")
    arguments = {algorithm: set(algorithm.argument_names()) for algorithm in MAXENT_ALGOS.values()}
    most_known = max(len(names & saved) for names in arguments.values())
    errors = []
    for algorithm in sorted(arguments, key=lambda algorithm: len(arguments[algorithm])):
        if len(arguments[algorithm] & saved) == most_known:
            try:
                return algorithm.load(path, device="cpu", verbose=0)
            except ValueError as error:
                errors.append(error)
    raise errors[0]


@contextmanager
def _where_it_started(run_folder: Path) -> Iterator[None]:
    """Only a run with checkpoints has noted its working directory. For the others, today's stands in."""
    with _working_directory(Path(read_settings(run_folder, "args.yml").get("working_directory", Path.cwd()))):
        yield


def _load_checkpoint(folder: Path) -> MaxEntAlgorithm:
    name = newest_intact_checkpoint(folder, check_replay=False).algorithm
    for algorithm in MAXENT_ALGOS.values():
        if algorithm.__name__ == name:
            return algorithm.load_checkpoint(folder, device="cpu")
    raise ValueError(f"{folder} holds a {name}, which is not one of this package's classes. Use {name}.load_checkpoint.")


def _zip_patterns(env_name: str) -> tuple[str, ...]:
    return f"{env_name}.zip", "best_model.zip", "rl_model_*_steps.zip"


def _newest(paths: list[Path]) -> Path:
    return max(paths, key=lambda path: path.stat().st_mtime)
