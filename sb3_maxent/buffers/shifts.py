"""``random_shift``: DrQ's augmentation (Kostrikov et al., 2021). A critic learns that a few pixels change no value."""

from dataclasses import dataclass
from typing import Any

import torch as th

from sb3_maxent.buffers.sources import Source
from sb3_maxent.learning.batch import Batch
from sb3_maxent.observations import PLAIN_KEY, Windowed


def random_shift(images: th.Tensor, axes: tuple[int, ...], most: int, batch_axis: int = 0) -> th.Tensor:
    """Move each image of a batch along these axes by its own whole offsets, of up to ``most``. The edge fills the gap."""
    for axis in axes:
        offsets = th.randint(-most, most + 1, (images.shape[batch_axis], 1), device=images.device)
        sources = (th.arange(images.shape[axis], device=images.device) + offsets).clamp(0, images.shape[axis] - 1)
        shape = [1] * images.ndim
        shape[batch_axis], shape[axis] = sources.shape
        images = images.gather(axis, sources.view(shape).expand_as(images))
    return images


@dataclass
class Shifts:
    """
    Shifts the images in batches of observations. The frames of a stack move together, and each camera by itself.

    :param axes: For each entry that holds images, the axes of their height and width
    :param most: The largest offset, in pixels
    """

    axes: dict[str, tuple[int, ...]]
    most: int

    def __call__(self, obs: Any, batch_axis: int = 0) -> Any:
        if isinstance(obs, Windowed):
            # The steps of a window move together too, or the memory would see motion.
            return obs._replace(observations=self(obs.observations, batch_axis=1))
        if not isinstance(obs, dict):
            return random_shift(obs, self.axes[PLAIN_KEY], self.most, batch_axis)
        return {key: random_shift(part, self.axes.get(key, ()), self.most, batch_axis) for key, part in obs.items()}


@dataclass
class ShiftedSource:
    """
    Another source's batches, with the observations and the next ones shifted independently.

    :param source: That source
    :param shifts: The augmentation
    """

    source: Source
    shifts: Shifts

    def draw(self, batch_size: int) -> Batch:
        batch = self.source.draw(batch_size)
        return batch._replace(
            observations=self.shifts(batch.observations), next_observations=self.shifts(batch.next_observations)
        )

    def report(self, errors: th.Tensor) -> None:
        self.source.report(errors)
