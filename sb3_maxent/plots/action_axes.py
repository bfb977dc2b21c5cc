"""The entries of an action of any space, as axes that Q can be drawn along."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_maxent.checks import check_count
from sb3_maxent.spaces import ActionCodec, make_codec

MOST_DEFAULT_AXES = 8


class ActionAxis(NamedTuple):
    """
    :param column: Its place in the flat action, where discrete entries come first
    :param name: Such as ``action[2]``
    :param mask_entries: Where a discrete one's values lie in an action mask. A continuous one has None.
    """

    column: int
    name: str
    low: float
    high: float
    mask_entries: slice | None = None

    @property
    def is_discrete(self) -> bool:
        return self.mask_entries is not None

    def values(self, n: int) -> np.ndarray:
        """All values of a discrete axis, or ``n`` evenly spaced ones of a continuous axis."""
        return np.arange(self.low, self.high + 1) if self.is_discrete else np.linspace(self.low, self.high, n)


def action_axes(space: spaces.Space) -> list[ActionAxis]:
    """Return an axis for each entry of the flat action."""
    codec = make_codec(space)
    ranges: list[tuple[float, float, slice | None]] = []
    if choices := codec.discrete:
        for start, size, offset in zip(choices.starts, choices.sizes, choices.offsets, strict=True):
            ranges.append((start, start + size - 1, slice(offset, offset + size)))
    if box := codec.continuous:
        ranges += [(float(low), float(high), None) for low, high in zip(box.space.low.flat, box.space.high.flat, strict=True)]
    return [ActionAxis(column, name, *ranges[column]) for column, name in enumerate(_names(codec))]


def _names(codec: ActionCodec) -> list[str]:
    """Each entry as Python would index it."""
    parts: dict[tuple, Any] = codec.layout.parts if codec.layout else {(): codec.space}
    return [
        "action" + "".join(f"[{key!r}]" for key in (*path, *(index if np.prod(part.shape) > 1 else ())))
        for path, part in parts.items()
        for index in np.ndindex(part.shape)
    ]


def choose_axes(space: spaces.Space, columns: Sequence[int] | None) -> list[ActionAxis]:
    """Return the axes with these numbers, or else the first ones that have more than one value."""
    axes = action_axes(space)
    if columns is None:
        return [axis for axis in axes if axis.low < axis.high][:MOST_DEFAULT_AXES]
    chosen = [axes[check_count("An action axis", column, 0, len(axes) - 1)] for column in columns]
    if not chosen or len(set(columns)) < len(chosen):
        raise ValueError(f"Name at least one action axis, and each only once, not {list(columns)}.")
    for axis in chosen:
        if axis.low == axis.high:
            raise ValueError(f"{axis.name} is always {axis.low:g}, so Q cannot be drawn along it. Choose another axis.")
    return chosen
