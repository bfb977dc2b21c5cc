"""The layout of a Zoo run's folder. Reading it does not need the Zoo."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import yaml

from sb3_maxent.saving.checkpoints import checkpoint_paths

CHECKPOINT_FOLDER = "checkpoints"


def settings_folder(run_folder: Path) -> Path | None:
    """Return the sub-folder, named after the environment, in which the Zoo keeps a run's settings, if this is a run."""
    return next((file.parent for file in sorted(run_folder.glob("*/args.yml"))), None)


def read_settings(run_folder: Path, name: str) -> dict[str, Any]:
    """Return what a run's ``args.yml`` or ``config.yml`` holds, or nothing if this is not a run."""
    settings = settings_folder(run_folder)
    try:
        # The Zoo dumps Python objects into these files, so they need the same trust as the model.
        return {} if settings is None else dict(yaml.unsafe_load((settings / name).read_text()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ValueError(f"{settings}/{name} cannot be read. Restore it, or copy the model out of the run.") from error


def read_attributes(path: str | Path) -> dict[str, Any]:
    """Return the attributes in a model's zip as JSON holds them, without unpickling any."""
    try:
        with ZipFile(path) as archive:
            return json.loads(archive.read("data"))
    except (BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is not a saved model. Pass the zip that `save` wrote, or a Zoo run folder.") from None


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


def find_model(path: Path, env_id: str) -> Path:
    """
    Return the zip or the folder of checkpoints that a path stands for.

    :param path: One of those, a run folder, or a log folder, whose newest run is taken
    :param env_id: The environment that the run trained on
    """
    if not path.is_dir() or checkpoint_paths(path):
        return path
    name = env_id.replace("/", "-")
    for pattern in _zip_patterns(name):
        # The Zoo gives each run a sub-folder named after its environment.
        if models := [model for model in path.rglob(pattern) if (model.parent / name).is_dir()]:
            return _newest(models)
    raise ValueError(f"{path} holds no model of {env_id}. Train one: python -m rl_zoo3.train --algo sql --env {env_id}")


@contextmanager
def where_it_started(run_folder: Path) -> Iterator[None]:
    """Only a run with checkpoints has noted its working directory. For the others, today's stands in."""
    with working_directory(Path(read_settings(run_folder, "args.yml").get("working_directory", Path.cwd()))):
        yield


@contextmanager
def working_directory(folder: Path) -> Iterator[None]:
    """Work where the run started, if that folder still exists: its relative paths and local modules are there."""
    previous = Path.cwd()
    folder = folder if folder.is_dir() else previous
    os.chdir(folder)
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        os.chdir(previous)


def _zip_patterns(env_name: str) -> tuple[str, ...]:
    return f"{env_name}.zip", "best_model.zip", "rl_model_*_steps.zip"


def _newest(paths: list[Path]) -> Path:
    return max(paths, key=lambda path: path.stat().st_mtime)
