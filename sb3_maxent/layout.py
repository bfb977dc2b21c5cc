"""Nested dictionaries and tuples: of spaces, of arrays with a row for each step, and of an action's parts."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

DEEPEST_NESTING = 16
# The keys and indices that lead from a whole action to one of its parts.
Path = tuple[Any, ...]
# Arrays are walked in blocks of about this many numbers, so that temporary arrays stay small.
BLOCK_SIZE = 2**18


class Layout:
    """
    Where each part of a ``Dict`` or ``Tuple`` action lies in one flat array: first all discrete parts, then all ``Box`` parts.
    Parts of one kind keep the space's order.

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


def blocks(array: np.ndarray) -> Iterator[slice]:
    """Slices that cover the array's rows."""
    length = max(BLOCK_SIZE // max(math.prod(array.shape[1:]), 1), 1)
    return (slice(start, start + length) for start in range(0, len(array), length))


def map_arrays(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to the arrays in nested dictionaries and tuples."""
    if isinstance(first, dict):
        return {key: map_arrays(function, part, *(other[key] for other in others)) for key, part in first.items()}
    if isinstance(first, tuple):
        return tuple(map_arrays(function, *members) for members in zip(first, *others, strict=True))
    return function(first, *others)


def named_arrays(key: str, values: Any) -> Iterator[tuple[str, Any]]:
    """The arrays in nested dictionaries and tuples, each with a flat name that starts with ``key``."""
    if isinstance(values, Mapping | tuple):
        for name, part in values.items() if isinstance(values, Mapping) else enumerate(values):
            yield from named_arrays(f"{key}/{name}", part)
    else:
        yield key, values


def find_jumps(obs: Any, next_obs: Any) -> np.ndarray:
    """Flag the last row, and each whose next observation is not the one that the following row starts from, (N,)."""
    all_starts, all_ends = dict(named_arrays("", obs)), dict(named_arrays("", next_obs))
    jumps = np.zeros(len(next(iter(all_ends.values()))), bool)
    for name, ends in all_ends.items():
        for rows in blocks(ends[:-1]):
            jumps[:-1][rows] |= (all_starts[name][1:][rows] != ends[:-1][rows]).any(axis=tuple(range(1, ends.ndim)))
    jumps[-1] = True
    return jumps
