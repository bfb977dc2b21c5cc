"""Find out what kind of dataset a source is, and read it."""

import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.datasets import minari_format
from sb3_maxent.datasets.columns import members_under
from sb3_maxent.datasets.containers import ARRAY_KEYS, SPACE_KEYS, LoggedData
from sb3_maxent.datasets.npz_format import read_npz
from sb3_maxent.datasets.reading import refusing_damage
from sb3_maxent.datasets.replay_format import read_buffer, read_pickle
from sb3_maxent.datasets.spaces import space_from_text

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
