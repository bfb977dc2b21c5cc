"""One array of a dataset: check its shape and its numbers, and give it the type that replay holds."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_maxent.layout import blocks

# An action may exceed its bound by this share of the larger bound's magnitude, as float32 arithmetic can make it.
ROUNDING = 1e-5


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
            if isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype == object and values.ndim):
                return Column(key, [_member(row, name) for row in values], self.n_rows)
            return Column(key, _member(values, name), self.n_rows)
        except LookupError:
            raise ValueError(f"The dataset has no {key!r}, which the space needs.") from None

    def by_space(self, space: spaces.Space) -> Any:
        """The values as checked arrays, nested as the space is."""
        if isinstance(space, spaces.Dict):
            return {name: self.part(name).by_space(part) for name, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self.part(index).by_space(part) for index, part in enumerate(space))
        return self.members_of(space)

    def numbers(self) -> np.ndarray:
        """The values as an array with the right number of rows."""
        try:
            array = np.asarray(self.values)
            array = np.array(array.tolist()) if array.dtype == object else array
        except ValueError:
            raise ValueError(f"The dataset's {self.key!r} has rows of unequal shapes{_first_odd_row(self.values)}.") from None
        if array.ndim == 0:
            found = f"a dictionary of {list(self.values)}" if isinstance(self.values, Mapping) else f"{self.values!r:.80}"
            raise ValueError(f"The dataset's {self.key!r} must be an array with one row for each step, not {found}.")
        if array.dtype.kind not in "biuf":
            row = next((row for row, value in enumerate(self.values) if np.asarray(value).dtype.kind not in "biuf"), 0)
            raise ValueError(f"The dataset's {self.key!r} holds {self.values[row]!r:.80} in row {row}, but needs numbers.")
        if len(array) != self.n_rows:
            raise ValueError(
                f"The dataset's {self.key!r} has {len(array):,} rows, but its terminations have {self.n_rows:,}. Each entry "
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
        if np.can_cast((array := self.shaped(space.shape)).dtype, space.dtype):  # type: ignore[arg-type]
            return np.ascontiguousarray(array, space.dtype)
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
    """A file has only flat names, such as ``arm/0``, in which the text of a key or an index stands for it."""
    if isinstance(values, Mapping):
        for spelling in (name, str(name)):
            if spelling in values:
                return values[spelling]
        if members := members_under(values, name):
            return members
    elif isinstance(values, tuple | list) and isinstance(name, int):
        return values[name]
    raise KeyError(name)


def members_under(values: Mapping, name: Any) -> dict[str, Any]:
    """The entries that are named ``name/REST``, by their ``REST``."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): values[key] for key in values if str(key).startswith(prefix)}


def _first_odd_row(rows: Any) -> str:
    shapes = (np.array(row, dtype=object).shape for row in rows)
    first = next(shapes)
    return next((f": row {row} has {shape}, and row 0 {first}" for row, shape in enumerate(shapes, 1) if shape != first), "")
