"""
Minari's episodes, straight from its HDF5 file. This module needs the ``minari`` extra.

Minari's reader decodes all infos, and spends most of a short episode's time on h5py's high-level objects.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from gymnasium import spaces
from minari.dataset.minari_storage import is_image_space

from sb3_maxent.layout import members

FILE = "main_data.hdf5"
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def read_episodes(dataset: Any, info_keys: tuple[str, ...]) -> Iterator[Any]:
    """What ``dataset.iterate_episodes()`` gives, but all other infos than these may be missing."""
    storage = dataset.storage
    by_key = {"observations": storage.observation_space, "actions": storage.action_space}
    is_plain = type(dataset) is minari.MinariDataset and storage.FORMAT == "hdf5"
    if not (is_plain and all(_is_raw(space, storage.jpeg_encoding) for space in by_key.values())):
        yield from dataset.iterate_episodes()
        return
    by_key |= dict.fromkeys(("rewards", "terminations", "truncations"))
    # Each array is read once and whole, so a cache of its chunks would only cost time.
    with h5py.File(Path(storage.data_path, FILE), "r", rdcc_nbytes=0) as file:
        for index in dataset.episode_indices:
            group = h5py.h5g.open(file.id, f"episode_{index}".encode())
            entries = {key: _entry(group, key, space) for key, space in by_key.items()}
            yield minari.EpisodeData(id=index, infos=_infos(group, info_keys), **entries)


def _is_raw(space: spaces.Space, has_jpegs: bool) -> bool:
    """Whether Minari stores the space's values as they are, and not as text or JPEG."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(_is_raw(part, has_jpegs) for part in members(space).values())
    return isinstance(space, ARRAY_SPACES) and not (has_jpegs and is_image_space(space))


def _entry(group: Any, path: str, space: spaces.Space | None) -> Any:
    """The arrays under a path, nested as the space is."""
    if isinstance(space, spaces.Dict):
        return {key: _entry(group, f"{path}/{key}", part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_entry(group, f"{path}/_index_{index}", part) for index, part in enumerate(space))
    return _array(h5py.h5d.open(group, path.encode()))


def _infos(group: Any, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Those of these infos that the episode holds as arrays."""
    if not group.links.exists(b"infos"):
        return {}
    infos = h5py.h5g.open(group, b"infos")
    found = {key: h5py.h5o.open(infos, key.encode()) for key in keys if infos.links.exists(key.encode())}
    return {key: _array(stored) for key, stored in found.items() if isinstance(stored, h5py.h5d.DatasetID)}


def _array(stored: Any) -> np.ndarray:
    array = np.zeros(stored.shape, stored.dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array
