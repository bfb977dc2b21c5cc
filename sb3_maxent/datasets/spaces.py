"""A dataset's spaces: as text for a file, and compared with a model's."""

import json
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

# The arguments that rebuild each kind of space. Each is also its attribute.
ARGUMENTS = {
    "Box": ("low", "high", "shape", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start", "dtype"),
    "MultiBinary": ("n",),
}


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


def check_spaces(found: tuple[spaces.Space | None, ...], wanted: tuple[spaces.Space, ...]) -> None:
    """Refuse a dataset whose observation space or action space, if it has them, is not the model's."""
    for name, theirs, ours in zip(("observation_space", "action_space"), found, wanted, strict=True):
        if theirs is not None and not fits(theirs, ours):
            raise ValueError(
                f"The dataset's {name!r} is {theirs}, but the model needs {ours}. Use the env and the wrappers that the "
                "data was recorded with."
            )


def fits(theirs: Any, ours: Any) -> bool:
    """Whether two spaces agree. The order of keys and a ``Box``'s dtype may differ."""
    if isinstance(theirs, spaces.Dict) and isinstance(ours, spaces.Dict):
        return set(theirs) == set(ours) and all(fits(theirs[key], ours[key]) for key in ours)
    if isinstance(theirs, spaces.Tuple) and isinstance(ours, spaces.Tuple):
        return len(theirs) == len(ours) and all(map(fits, theirs, ours))
    if not (isinstance(theirs, spaces.Box) and isinstance(ours, spaces.Box)):
        return theirs == ours
    if is_image_space(theirs):
        # SB3 moves an image's channels to the front, unless VecNormalize has made it floats with other bounds.
        return ours.shape == theirs.shape or (is_image_space(ours) and ours.shape == theirs.shape[-1:] + theirs.shape[:-1])
    return theirs.shape == ours.shape and np.allclose([theirs.low, theirs.high], [ours.low, ours.high])
