"""``Dict`` and ``Tuple`` actions, as flat arrays: first the values of all discrete parts, then those of all ``Box`` parts."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

DEEPEST_NESTING = 16
# The keys and indices that lead from a whole action to one of its parts.
Path = tuple[Any, ...]


class Layout:
    """
    Where each part of a structured action lies in the flat array. Parts of one kind keep the space's order.

    :param space: The action space

    :ivar parts: The space of each part, in the flat array's order
    :ivar columns: Its entries of the flat array
    """

    def __init__(self, space: spaces.Dict | spaces.Tuple) -> None:
        self.space = space
        self.parts: dict[Path, Any] = dict(sorted(_leaves(space), key=lambda leaf: isinstance(leaf[1], spaces.Box)))
        ends = np.cumsum([0, *(math.prod(part.shape or ()) for part in self.parts.values())]).tolist()
        self.columns = dict(zip(self.parts, map(slice, ends, ends[1:]), strict=True))

    def flatten(self, actions: Any) -> np.ndarray:
        """One action -> (size,). A list of actions, or of such lists, gives a leading axis each."""
        if isinstance(actions, list):
            return np.array([self.flatten(action) for action in actions])
        try:
            values = [np.reshape(reduce(getitem, path, actions), part.shape) for path, part in self.parts.items()]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{actions!r:.200} is neither an action of {self.space}, nor a list of them.") from None
        return np.concatenate(values, axis=None, dtype=np.float64)

    def unflatten(self, array: np.ndarray) -> Any:
        """The inverse of ``flatten``. A ``VecEnv`` takes its list as it is."""
        return [self.unflatten(row) for row in array] if array.ndim > 1 else self._assemble(array, self.space, ())

    def _assemble(self, array: np.ndarray, space: Any, path: Path) -> Any:
        if path in self.parts:
            values = array[self.columns[path]].reshape(space.shape).astype(space.dtype)
            return values[()] if isinstance(space, spaces.Discrete) else values
        by_key = {key: self._assemble(array, member, (*path, key)) for key, member in members(space).items()}
        return by_key if isinstance(space, spaces.Dict) else tuple(by_key.values())


def members(space: spaces.Dict | spaces.Tuple) -> dict[Any, Any]:
    """The spaces in a ``Dict`` by their keys, or those in a ``Tuple`` by their indices."""
    return space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))


def key_order(space: Any) -> list[Path]:
    """The order of a space's parts, which flat arrays and weights follow, and which ``==`` on spaces ignores."""
    return [path for path, _ in _leaves(space)]


def check_same_order(owner: str, theirs: spaces.Space, ours: spaces.Space) -> None:
    """Refuse weights or flat arrays that were made for the same keys in another order."""
    if key_order(theirs) != key_order(ours):
        raise ValueError(
            f"{owner} has the keys of {theirs}, in this order, but here they are {ours}. Its entries would be mixed up. To "
            "choose the order, give gymnasium.spaces.Dict a list of pairs."
        )


def n_bytes_of(space: Any) -> int:
    """The memory that one value of the space takes."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(n_bytes_of, members(space).values()))
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def _leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
    elif len(path) == DEEPEST_NESTING:
        raise ValueError(f"The action space is nested more than {DEEPEST_NESTING} levels deep. Flatten it.")
    else:
        for key, member in members(space).items():
            yield from _leaves(member, (*path, key))
