"""What a Zoo run's folder holds: its settings, a sweep's record, and its models. Reading it does not need the Zoo."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import yaml
from safetensors import SafetensorError

from sb3_maxent.saving.checkpoints import checkpoint_paths
from sb3_maxent.saving.files import write_atomically
from sb3_maxent.saving.plain_data import from_bytes, to_bytes

CHECKPOINT_FOLDER = "checkpoints"
# A sweep's record of the run, and the folder of its unfinished attempts.
RECORD, EARLIER = "sweep.json", "earlier"
# A zip is meant for sharing, so a run keeps the model's visited states and its dataset's path in a file of their own.
UNSHARED_FILE = "unshared.safetensors"
UNSHARED_ATTRIBUTES = ("_state_sample", "_n_states_offered", "_dataset_location")

# What decides a run's results, as plain data. Two runs with equal settings differ only in their seed.
Settings = dict[str, Any]

# Of the Zoo's other flags, some end up in the hyperparameters and the rest say where and how loudly to train.
DECISIVE_FLAGS = (
    *("env_kwargs", "eval_env_kwargs", "gym_packages", "trained_agent", "truncate_last_trajectory"),
    *("eval_freq", "eval_episodes", "n_eval_envs", "save_replay_buffer"),
)


def settings_folder(run_folder: Path) -> Path | None:
    """Return the sub-folder, named after the environment, in which the Zoo keeps a run's settings, if this is a run."""
    return next((file.parent for file in sorted(run_folder.glob("*/args.yml"))), None)


def read_settings(run_folder: Path, name: str, plain: bool = False) -> dict[str, Any]:
    """
    Return what a run's ``args.yml`` or ``config.yml`` holds, or nothing if this is not a run.

    :param plain: Whether the Python objects in it are only described. Building them needs the same trust as the model.
    """
    if (settings := settings_folder(run_folder)) is None:
        return {}
    try:
        return dict((read_plain if plain else yaml.unsafe_load)((settings / name).read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise ValueError(f"{settings}/{name} cannot be read. Restore it, or copy the model out of the run.") from error


class InertLoader(yaml.SafeLoader):
    """Reads the Python objects in the Zoo's files as descriptions of them, so that nothing is imported or run."""

    def describe(self, kind: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {kind: self.construct_mapping(node, deep=True)}
        if isinstance(node, yaml.ScalarNode):
            return node.value or kind.removeprefix("name:")
        assert isinstance(node, yaml.SequenceNode)
        items = self.construct_sequence(node, deep=True)
        if kind == "object/apply:collections.OrderedDict":
            return dict(*items)
        return items if kind == "tuple" else {kind: items}


InertLoader.add_multi_constructor("tag:yaml.org,2002:python/", InertLoader.describe)


def read_plain(text: str | bytes) -> Any:
    """Return the contents of a YAML file of the Zoo in a form that a trip through JSON leaves equal."""
    return json.loads(json.dumps(yaml.load(text, InertLoader), default=repr), parse_constant=str)


def settings_of(args: dict[str, Any], hyperparams: dict[str, Any]) -> Settings:
    """
    Join a run's hyperparameters and its decisive flags.

    :param args: The contents of its ``args.yml``
    :param hyperparams: The contents of its ``config.yml``, where the length is the file's even if ``-n`` was given
    """
    length = args["n_timesteps"] if args.get("n_timesteps", 0) > 0 else float(hyperparams["n_timesteps"])
    flags = {f"--{name.replace('_', '-')}": args.get(name) for name in DECISIVE_FLAGS}
    return hyperparams | {"n_timesteps": int(length)} | flags


def differing_keys(all_settings: Sequence[Settings]) -> list[str]:
    """Return the keys on which the settings disagree."""
    first, keys = all_settings[0], sorted(set().union(*all_settings))
    return [key for key in keys if any(other.get(key, ...) != first.get(key, ...) for other in all_settings)]


@dataclass
class Record:
    """What a run folder is for, and how its last attempt ended."""

    env: str
    seed: int
    settings: Settings
    # The final zip would be no proof: the Zoo also writes it after a Ctrl-C, and a kill can cut it short.
    finished: bool = False
    failure: str | None = None

    def write(self, folder: Path) -> None:
        write_atomically(folder / RECORD, json.dumps(asdict(self), indent=1).encode())


def read_record(folder: Path) -> Record | None:
    """Return a folder's record, or ``None`` if it has no readable one. Sweeps never touch such a folder."""
    try:
        record = Record(**json.loads((folder / RECORD).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError, ValueError, TypeError):
        return None
    kinds = {"env": str, "seed": int, "settings": dict, "finished": bool, "failure": (str, type(None))}
    is_sound = all(isinstance(getattr(record, name), kind) for name, kind in kinds.items())  # type: ignore[arg-type]
    return record if is_sound and isinstance(record.settings.get("n_timesteps", 0), int) else None


def read_attributes(path: str | Path) -> dict[str, Any]:
    """Return the attributes in a model's zip as JSON holds them, without unpickling any."""
    try:
        with ZipFile(path) as archive:
            return json.loads(archive.read("data"))
    except (BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is not a saved model. Pass the zip that `save` wrote, or a Zoo run folder.") from None


def write_unshared(model: Any, run_folder: Path) -> None:
    """Keep in the run's folder what the model's zips leave out."""
    write_atomically(run_folder / UNSHARED_FILE, to_bytes({name: getattr(model, name) for name in UNSHARED_ATTRIBUTES}))


def read_unshared(model_zip: str | Path) -> dict[str, Any]:
    """Those attributes, if the zip lies in a run that has them."""
    path = Path(model_zip).parent / UNSHARED_FILE
    if not (path.is_file() and settings_folder(path.parent)):
        return {}
    try:
        return from_bytes(path.read_bytes())
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Restore it, or remove it and name the states or the dataset.") from error


def checkpoint_folder(path: Path) -> Path | None:
    """Return the folder with a run's checkpoints, or ``path`` if it holds some itself."""
    return next(filter(checkpoint_paths, (path / CHECKPOINT_FOLDER, path)), None)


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
    if folder := checkpoint_folder(path):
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
