"""Check a dataset, and write it as an .npz file or for Minari."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.datasets import minari_format
from sb3_maxent.datasets.columns import Column, named_arrays
from sb3_maxent.datasets.containers import MASK_KEYS, LoggedData
from sb3_maxent.datasets.npz_format import write_npz
from sb3_maxent.datasets.opening import open_dataset
from sb3_maxent.files import check_not_taken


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
