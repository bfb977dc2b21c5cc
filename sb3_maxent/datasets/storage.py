"""Find out what kind of dataset a source is and read it, or check a dataset and write it."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.datasets import minari_format
from sb3_maxent.datasets.columns import Column, members_under
from sb3_maxent.datasets.containers import ARRAY_KEYS, MASK_KEYS, SPACE_KEYS, LoggedData, refusing_damage
from sb3_maxent.datasets.npz_format import read_npz, space_from_text, write_npz
from sb3_maxent.datasets.replay_format import read_buffer, read_pickle
from sb3_maxent.layout import named_arrays
from sb3_maxent.saving.files import check_not_taken

KINDS = (
    "A dataset is a dictionary of arrays or an .npz file, a replay buffer or its .pkl file, or a Minari dataset, its folder "
    "or its id."
)


def open_dataset(source: Any) -> LoggedData:
    """
    Read a dataset into memory. Nothing is downloaded, and only a file named ``.pkl`` is unpickled.

    :param source: A dictionary of arrays or an .npz file, an SB3 replay buffer or its .pkl file, or a Minari dataset, its
        folder or its local id
    """
    if isinstance(source, LoggedData):
        return source
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if isinstance(source, ReplayBuffer):
        return read_buffer(source)
    if isinstance(source, str | PathLike):
        return _from_name(source)
    if isinstance(source, getattr(sys.modules.get("minari"), "MinariDataset", ())):
        return minari_format.read_object(source)
    raise ValueError(f"A {type(source).__name__} is not a dataset. {KINDS}")


def locate(name: str | PathLike[str]) -> Path:
    """The file or Minari folder that a name stands for. A path comes before an id, and a file's suffix may be left out."""
    given = Path(name).expanduser()
    if minari_format.is_dataset_folder(given) or (given / minari_format.METADATA_FILE).is_file():
        return given.resolve()
    paths = (given, Path(f"{given}.npz"), Path(f"{given}.pkl"))
    if files := [path for path in paths if path.is_file() and path.suffix.lower() in (".npz", ".pkl")]:
        if files[0] != given and len(files) > 1:
            raise ValueError(f"{given} could be {files[0].name} or {files[1].name}. Give the whole name.")
        # The file itself is not resolved, as a link's target may lack the suffix.
        return files[0].parent.resolve() / files[0].name
    if not given.exists() and minari_format.ID_PATTERN.fullmatch(given.as_posix()):
        return minari_format.folder_of(given.as_posix())
    raise ValueError(f"{given} {'is not a dataset' if given.exists() else 'does not exist'}. {KINDS}")


def _from_name(name: str | PathLike[str]) -> LoggedData:
    path, given = locate(name), Path(name).expanduser()
    if path.is_dir():
        return minari_format.read_folder(path, str(path) if given.exists() else given.as_posix())
    return read_pickle(path) if path.suffix.lower() == ".pkl" else _from_mapping(read_npz(path), str(path))


def _from_mapping(entries: Mapping, location: str | None = None) -> LoggedData:
    arrays = {key: entries[key] if key in entries else members_under(entries, key) or None for key in ARRAY_KEYS}
    observation_space, action_space = (_as_space(key, entries.get(key)) for key in SPACE_KEYS)
    return LoggedData(
        {key: part for key, part in arrays.items() if part is not None}, observation_space, action_space, location
    )


def _as_space(key: str, value: Any) -> spaces.Space | None:
    if value is None or isinstance(value, spaces.Space):
        return value
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "U"):
        raise ValueError(f"The dataset's {key!r} must be a Gymnasium space, not {value!r:.80}.")
    with refusing_damage(f"The dataset's {key!r}", "a space"):
        return space_from_text(value.item())


def save_dataset(data: Any, path: str | PathLike[str], overwrite: bool = False) -> None:
    """
    Write a dataset, so that an interruption leaves no half of it. Entries that ``open_dataset`` ignores are left out.

    :param data: What ``record`` returned, or any other dataset except a replay buffer
    :param path: A file that ends in ``.npz``. Any other path is the folder of a Minari dataset, which needs the spaces.
    :param overwrite: Whether to replace a dataset that is there
    """
    logged = open_dataset(data)
    if logged.replay_spaces is not None:
        raise ValueError("A replay buffer's actions are not in the env's units. Save it with the model's save_replay_buffer.")
    path = check_destination(path, overwrite, logged.observation_space, logged.action_space)
    logged = replace(logged, arrays=_checked_arrays(logged, needs_rewards=not _is_npz(path)))
    write = write_npz if _is_npz(path) else minari_format.write_folder
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    write(logged, path.resolve())


def check_destination(path: str | PathLike[str], overwrite: bool, *env_spaces: spaces.Space | None) -> Path:
    """Return the path if a dataset with these spaces can be written there. Nothing but a dataset is ever replaced."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".pkl":
        raise ValueError(f"{path} would not be a pickle. Name an .npz file, or a folder for Minari.")
    if not _is_npz(path):
        minari_format.import_minari()
        for space in env_spaces:
            minari_format.check_storable(space)
    if not next(parent for parent in path.resolve().parents if parent.exists()).is_dir():
        raise ValueError(f"{path} cannot be written, since a part of that path is a file.")
    is_taken = path.is_file() if _is_npz(path) else minari_format.is_dataset_folder(path)
    if not is_taken and path.exists() and (_is_npz(path) or not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} exists and is not a dataset. Name a new .npz file, or a new folder for Minari.")
    return check_not_taken(path, overwrite) if is_taken else path


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _checked_arrays(data: LoggedData, needs_rewards: bool) -> dict[str, Any]:
    arrays = {key: data.column(key).flags() for key in ("terminations", "truncations")}
    arrays |= {key: _checked(data.column(key), data.observation_space) for key in ("observations", "next_observations")}
    arrays["actions"] = _checked(data.column("actions"), data.action_space)
    if needs_rewards or "rewards" in data.arrays:
        arrays["rewards"] = data.column("rewards").floats((), np.float64)
    if any(key in data.arrays for key in MASK_KEYS):
        shape = data.column(MASK_KEYS[0]).numbers().shape[1:]
        arrays |= {key: data.column(key).flags(shape) for key in MASK_KEYS}
    return arrays


def _checked(column: Column, space: spaces.Space | None) -> Any:
    """Without a space, the arrays keep their types and shapes, and nested ones get flat names."""
    if space is not None:
        return column.by_space(space)
    arrays = {key: Column(key, values, column.n_rows).numbers() for key, values in named_arrays(column.key, column.values)}
    return arrays.get(column.key, {key.removeprefix(f"{column.key}/"): array for key, array in arrays.items()})
