"""Datasets as NumPy's .npz files, without pickle. Nested entries have names such as ``actions/arm``."""

import json
import math
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from gymnasium import spaces
from numpy.lib import format as npy

from sb3_maxent.datasets.containers import ARRAY_KEYS, SPACE_KEYS, LoggedData, check_fits, refusing_damage
from sb3_maxent.layout import named_arrays
from sb3_maxent.saving.files import replace_atomically

KIND = "an .npz file"
# The arguments that rebuild each kind of space. Each is also its attribute.
ARGUMENTS = {
    "Box": ("low", "high", "shape", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start", "dtype"),
    "MultiBinary": ("n",),
}


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays that a dataset can have, by their flat names. Others are never read, so they may be pickled."""
    with refusing_damage(path, KIND), ZipFile(path) as archive:
        names = [name for name in archive.namelist() if _key(name).partition("/")[0] in (*ARRAY_KEYS, *SPACE_KEYS)]
        headers = {name: _read_header(archive, name) for name in names}
    for name, (shape, dtype) in list(headers.items()):
        if _key(name) in SPACE_KEYS and (shape != () or dtype.kind != "U"):
            del headers[name]  # np.savez has pickled the space itself
        elif dtype.hasobject:
            raise ValueError(
                f"{path} holds {_key(name)!r} as pickled objects, which are not read. Save arrays of numbers, with one "
                f"named {_key(name)}/KEY for each key of a dictionary, or use save_dataset."
            )
    check_fits(path, sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers.values()))
    with refusing_damage(path, KIND), np.load(path, allow_pickle=False) as file:
        return {_key(name): file[_key(name)] for name in headers}


def _key(name: str) -> str:
    return name.removesuffix(".npy")


def _read_header(archive: ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(name) as file:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def write_npz(data: LoggedData, path: Path) -> None:
    """Write checked arrays and their spaces. Only a file with images is compressed, since floats hardly shrink."""
    arrays: dict[str, Any] = {name: array for key, values in data.arrays.items() for name, array in named_arrays(key, values)}
    has_images = any(array.dtype == np.uint8 and array.ndim > 2 for array in arrays.values())
    arrays |= {key: space_to_text(getattr(data, key)) for key in SPACE_KEYS if getattr(data, key) is not None}
    with replace_atomically(path) as file:
        (np.savez_compressed if has_images else np.savez)(file, **arrays)


def space_to_text(space: spaces.Space) -> str:
    """Describe a space in JSON."""
    return json.dumps(_describe(space))


def space_from_text(text: str) -> spaces.Space:
    """Undo ``space_to_text``."""
    return _build(json.loads(text))


def _describe(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, _describe(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [_describe(part) for part in space]}
    kind = next((kind for kind in ARGUMENTS if isinstance(space, getattr(spaces, kind))), None)
    if kind is None:
        raise ValueError(f"A dataset cannot hold values of {space}. Use {', '.join(ARGUMENTS)}, Dict and Tuple spaces.")
    values = {name: getattr(space, name) for name in (*ARGUMENTS[kind], "dtype")}
    for name in {"low", "high"} & values.keys():
        if len(distinct := np.unique(values[name])) == 1:
            values[name] = distinct[0]
    return {
        "type": kind,
        **{name: np.asarray(str(value) if name == "dtype" else value).tolist() for name, value in values.items()},
    }


def _build(description: dict[str, Any]) -> spaces.Space:
    kind = description["type"]
    if kind == "Dict":
        return spaces.Dict([(key, _build(part)) for key, part in description["spaces"]])
    if kind == "Tuple":
        return spaces.Tuple(map(_build, description["spaces"]))
    arguments = {name: description[name] for name in ARGUMENTS[kind]}
    for name in {"low", "high"} & arguments.keys():
        arguments[name] = np.full(arguments["shape"], arguments[name], arguments["dtype"])
    if kind == "Discrete" and description["dtype"] != "int64":  # older versions of Gymnasium lack the argument
        arguments["dtype"] = description["dtype"]
    return getattr(spaces, kind)(**arguments)
