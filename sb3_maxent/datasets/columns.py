"""One array of a dataset: check its shape and its numbers, and give it the type that replay holds."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

# Arrays are checked in blocks of about this many numbers, so that temporary arrays stay small.
BLOCK_SIZE = 2**18
# An action may exceed its bound by this share of the larger bound's magnitude, as float32 arithmetic can make it.
ROUNDING = 1e-5


def blocks(array: np.ndarray) -> Iterator[slice]:
    """Slices that cover the array's rows."""
    length = max(BLOCK_SIZE // max(math.prod(array.shape[1:]), 1), 1)
    return (slice(start, start + length) for start in range(0, len(array), length))


def refuse_rows(key: str, array: np.ndarray, is_good: Callable[[np.ndarray], np.ndarray], problem: str) -> None:
    """Raise a ``ValueError`` for the first value that is not good. ``is_good`` maps a block of rows to a flag per value."""
    for rows in blocks(array):
        if not (good := is_good(array[rows])).all():
            place = np.unravel_index(good.argmin(), good.shape)
            raise ValueError(f"The dataset's {key!r} holds {array[rows][place]} in row {rows.start + place[0]}, {problem}.")


class Column(NamedTuple):
    """
    An entry of a dataset, or a part of one.

    :param key: Its name in error messages, such as ``actions/arm``
    :param values: What the dataset holds there
    :param n_rows: The number of rows that it must have
    """

    key: str
    values: Any
    n_rows: int

    def part(self, name: Any) -> "Column":
        """The member of a dictionary or a tuple. A list with one dictionary or tuple for each row works too."""
        key, values = f"{self.key}/{name}", self.values
        try:
            if isinstance(values, list):
                return Column(key, [_member(row, name) for row in values], self.n_rows)
            return Column(key, _member(values, name), self.n_rows)
        except LookupError:
            raise ValueError(f"The dataset has no {key!r}, which the model's space needs.") from None

    def numbers(self) -> np.ndarray:
        """The values as an array with the right number of rows."""
        try:
            array = np.asarray(self.values)
            array = np.array(array.tolist()) if array.dtype == object else array
        except ValueError:
            raise ValueError(f"The dataset's {self.key!r} has rows of unequal shapes{_first_odd_row(self.values)}.") from None
        if array.dtype.kind not in "biuf" or array.ndim == 0:
            raise ValueError(f"The dataset's {self.key!r} must be an array of numbers, not {self.values!r:.80}.")
        if len(array) != self.n_rows:
            raise ValueError(
                f"The dataset's {self.key!r} has {len(array):,} rows, but 'terminations' has {self.n_rows:,}. Each entry "
                "needs one row for each step."
            )
        return array

    def shaped(self, shape: tuple[int, ...]) -> np.ndarray:
        """The values as finite numbers, (N, *shape). Axes of length 1 may be missing or extra."""
        array = self.numbers()
        if [size for size in array.shape[1:] if size != 1] != [size for size in shape if size != 1]:
            raise ValueError(f"The dataset's {self.key!r} has the shape {array.shape}, but needs {(self.n_rows, *shape)}.")
        if array.dtype.kind == "f":
            refuse_rows(self.key, array, np.isfinite, "but needs finite numbers")
        return array.reshape(self.n_rows, *shape)

    def floats(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """The values as finite numbers of this type, (N, *shape)."""
        array, largest = self.shaped(shape), np.finfo(dtype).max
        if not np.can_cast(array.dtype, dtype):
            refuse_rows(self.key, array, lambda block: np.abs(block) <= largest, f"which is too large for {np.dtype(dtype)}")
        return np.ascontiguousarray(array, dtype)

    def integers(self, shape: tuple[int, ...], dtype: Any, low: Any, high: Any, problem: str) -> np.ndarray:
        """The values as whole numbers from ``low`` to ``high``, (N, *shape)."""
        array = self.shaped(shape)
        if array.dtype.kind == "f":
            refuse_rows(self.key, array, lambda block: block == np.round(block), problem)
        refuse_rows(self.key, array, lambda block: (low <= block) & (block <= high), problem)
        return np.ascontiguousarray(array, dtype)

    def flags(self, shape: tuple[int, ...] = ()) -> np.ndarray:
        """The values as booleans, (N, *shape)."""
        return self.integers(shape, bool, 0, 1, "but needs True and False, or 1 and 0")

    def members_of(self, space: Any) -> np.ndarray:
        """The values in a space's type, (N, *space.shape). A ``Box``'s bounds are not checked, as many envs exceed them."""
        if not isinstance(space, spaces.Box):
            low = getattr(space, "start", 0)
            sizes = 2 if isinstance(space, spaces.MultiBinary) else space.nvec if space.shape else space.n
            return self.integers(space.shape, space.dtype, low, low + (sizes - 1), f"which is outside {space}")
        if space.dtype.kind == "f":  # type: ignore[union-attr]
            return self.floats(space.shape, space.dtype)
        if space.dtype == bool:
            return self.flags(space.shape)
        limits = np.iinfo(space.dtype)  # type: ignore[type-var]
        return self.integers(space.shape, space.dtype, limits.min, limits.max, f"which is no {space.dtype}")

    def bounded_by(self, space: Any) -> np.ndarray:
        """Like ``members_of``, but the values must be within a ``Box``'s bounds, apart from rounding."""
        array = self.members_of(space)
        if isinstance(space, spaces.Box):
            slack = max(ROUNDING, np.finfo(array.dtype).eps) * np.maximum(np.abs(space.low), np.abs(space.high))
            low, high = space.low - slack, space.high + slack
            refuse_rows(self.key, array, lambda block: (low <= block) & (block <= high), f"which is outside {space}")
        return array


def _member(values: Any, name: Any) -> Any:
    """Files have only names, so the text of a key or an index stands for it."""
    if isinstance(values, Mapping):
        return values[name if name in values else str(name)]
    if isinstance(values, tuple | list) and isinstance(name, int):
        return values[name]
    raise KeyError(name)


def _first_odd_row(rows: Any) -> str:
    shapes = (np.array(row, dtype=object).shape for row in rows)
    first = next(shapes)
    return next((f": row {row} has {shape}, and row 0 {first}" for row, shape in enumerate(shapes, 1) if shape != first), "")
