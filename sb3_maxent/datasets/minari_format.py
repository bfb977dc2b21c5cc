"""Datasets in Minari's format. An episode of T steps has T + 1 observations there."""

import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.datasets.containers import MASK_KEYS, LoggedData, check_fits, refusing_damage
from sb3_maxent.layout import find_jumps, map_arrays, members, n_bytes_of
from sb3_maxent.masks import MASK_KEY
from sb3_maxent.saving.files import PARTIAL_SUFFIX, naming_full_disk, sync_folder

KIND = "a Minari dataset"
DATA_FOLDER, METADATA_FILE = "data", "metadata.json"
MASK_INFOS = (MASK_KEY, MASK_KEYS[0])
ID_PATTERN = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def import_minari() -> Any:
    """Import Minari, or say how to get it."""
    try:
        import h5py  # noqa: F401
        import minari
    except ImportError as error:
        raise ImportError(
            "Minari datasets need the extra: pip install 'sb3_maxent[minari]', on Python 3.11 or later."
        ) from error
    return minari


def is_dataset_folder(folder: Path) -> bool:
    """Whether Minari has written a dataset into this folder."""
    return (folder / DATA_FOLDER / METADATA_FILE).is_file()


def folder_of(dataset_id: str) -> Path:
    """The dataset's folder in Minari's local store. Nothing is downloaded."""
    minari = import_minari()
    folder = minari.storage.get_dataset_path(dataset_id)
    if not is_dataset_folder(folder):
        raise ValueError(
            f"{dataset_id} is neither a path nor a local Minari dataset, which would be in {folder}. Nothing is downloaded "
            f"for you: run `minari download {dataset_id}`, or set MINARI_DATASETS_PATH."
        )
    return folder


def read_folder(folder: Path, location: str) -> LoggedData:
    """Read the dataset in a folder, or in the one that is its ``data``."""
    minari = import_minari()
    with refusing_damage(folder, KIND):
        dataset = minari.MinariDataset(folder / DATA_FOLDER if is_dataset_folder(folder) else folder)
    return _read(dataset, location)


def read_object(dataset: Any) -> LoggedData:
    """Read a ``MinariDataset``. One that holds only a choice of its folder's episodes cannot be found again."""
    folder = Path(dataset.storage.data_path).resolve()
    is_whole = np.array_equal(dataset.episode_indices, np.arange(dataset.storage.total_episodes))
    return _read(dataset, str(folder.parent if folder.name == DATA_FOLDER else folder) if is_whole else None)


def _read(dataset: Any, location: str | None) -> LoggedData:
    from sb3_maxent.datasets.minari_hdf5 import read_episodes

    name = location or dataset.id
    if dataset.total_steps == 0:
        raise ValueError(f"The dataset is empty: {name} has no steps.")
    # The episodes are in memory while they are joined, which makes three observations for each step.
    check_fits(name, dataset.total_steps * (3 * n_bytes_of(dataset.observation_space) + 2 * n_bytes_of(dataset.action_space)))
    with refusing_damage(name, KIND):
        episodes = [_steps(episode) for episode in read_episodes(dataset, MASK_INFOS) if len(episode.rewards)]
        keys = [key for key in episodes[0] if all(key in episode for episode in episodes)]
        arrays = {
            key: map_arrays(lambda *parts: np.concatenate(parts), *[episode.pop(key) for episode in episodes]) for key in keys
        }
    return LoggedData(arrays, dataset.observation_space, dataset.action_space, location)


def _steps(episode: Any) -> dict[str, Any]:
    """An episode's entries, with one row for each step."""
    steps = {key: getattr(episode, key) for key in ("actions", "rewards", "terminations")}
    steps["truncations"] = np.array(episode.truncations)
    steps["truncations"][-1] = episode.truncations[-1] or not episode.terminations[-1]
    by_state = {"observations": episode.observations}
    for key in MASK_INFOS:
        if np.shape(masks := (episode.infos or {}).get(key, ()))[:1] == (len(episode.rewards) + 1,):
            by_state[MASK_KEYS[0]] = masks
    for key, values in by_state.items():
        steps[key] = map_arrays(itemgetter(slice(-1)), values)
        steps[f"next_{key}"] = map_arrays(itemgetter(slice(1, None)), values)
    return steps


def check_storable(space: spaces.Space | None) -> None:
    """Refuse a space that Minari could write but not read again."""
    if space is None:
        raise ValueError("A Minari dataset needs 'observation_space' and 'action_space'. Add them, or write an .npz file.")
    if isinstance(space, spaces.Dict) and (bad := [key for key in space if not isinstance(key, str) or "/" in key]):
        raise ValueError(f"Minari cannot store the key {bad[0]!r}: it needs text without a '/'. Write an .npz file.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in members(space).values():
            check_storable(part)


def write_folder(data: LoggedData, folder: Path) -> None:
    """Write checked arrays as the folder's ``data``, which appears only once it is complete. Images stay exact."""
    minari = import_minari()
    name = re.sub(r"[^-\w]", "_", folder.name)
    with naming_full_disk(folder), TemporaryDirectory(PARTIAL_SUFFIX, ".", folder.parent) as hidden:
        new, target = Path(hidden, "new"), folder / DATA_FOLDER
        storage = minari.dataset.minari_storage.MinariStorage.new(
            new, data.observation_space, data.action_space, jpeg_encoding=False
        )
        dataset_id = name if ID_PATTERN.fullmatch(name) else f"{name}-v0"
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        storage.update_episodes(minari.data_collector.EpisodeBuffer(**episode) for episode in _episodes(data.arrays))
        for path in (*new.iterdir(), new):
            sync_folder(path)
        folder.mkdir(exist_ok=True)
        if target.exists():
            target.rename(Path(hidden, "old"))
        new.rename(target)
        sync_folder(folder)


def _episodes(arrays: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Cut the rows into the arguments of Minari's ``EpisodeBuffer``."""
    jumps = find_jumps(arrays["observations"], arrays["next_observations"])
    arrays = arrays | {"truncations": arrays["truncations"] | (jumps & ~arrays["terminations"])}
    stops = np.flatnonzero(arrays["terminations"] | arrays["truncations"]) + 1
    for start, stop in zip([0, *stops[:-1]], stops, strict=True):
        episode = map_arrays(itemgetter(slice(start, stop)), arrays)
        episode["observations"] = map_arrays(_with_last, episode["observations"], episode.pop("next_observations"))
        if MASK_KEYS[0] in episode:
            episode["infos"] = {MASK_KEY: _with_last(*map(episode.pop, MASK_KEYS))}
        yield episode


def _with_last(rows: np.ndarray, next_rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, next_rows[-1:]])
