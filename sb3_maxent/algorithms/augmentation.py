"""``random_shift``: find a model's images, and put the augmentation behind its sources."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sb3_maxent.buffers.shifts import ShiftedSource, Shifts
from sb3_maxent.checks import check_count
from sb3_maxent.observations import as_entries, side_axes, subspaces

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def shifts(model: MaxEntAlgorithm) -> Shifts | None:
    """The augmentation that the model asks for, if any. One that would move nothing, or all out of sight, is refused."""
    if not (most := check_count("random_shift", model.random_shift, low=0)):
        return None
    entries = as_entries(subspaces(model.observation_space))
    axes = {key: side_axes(space, is_scaled=not model.policy.normalize_images) for key, space in entries.items()}
    if not (sides := [entries[key].shape[axis] for key in axes for axis in axes[key]]):
        raise ValueError(f"random_shift needs images, which {model.observation_space} lacks. Leave it out.")
    if most >= min(sides):
        raise ValueError(f"random_shift={most} would move an image of {min(sides)} pixels out of sight. Lower it.")
    return Shifts(axes, most)


def augmented(sources: dict[str, Any], model: MaxEntAlgorithm) -> dict[str, Any]:
    augmentation = shifts(model)
    return sources if augmentation is None else {step: ShiftedSource(each, augmentation) for step, each in sources.items()}
