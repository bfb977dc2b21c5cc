"""Encoders for stacks of colour frames, as Gymnasium's ``FrameStackObservation`` gives them. The frames become channels."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN

from sb3_maxent.observations import is_channels_first, is_stack, map_parts, parts, subspaces

# The convolutions of SB3's CNN leave nothing of a shorter side.
SMALLEST_SIDE = 36


def is_frame_stack(space: Any, smallest_side: int = SMALLEST_SIDE) -> bool:
    """Whether the space holds a stack of frames that are large enough for SB3's CNN, or for another."""
    return is_stack(space) and min(_as_image(space).shape[1:]) >= smallest_side


def has_frame_stack(space: spaces.Space) -> bool:
    """Whether the space is such a stack, or a ``Dict`` with one."""
    return any(map(is_frame_stack, parts(subspaces(space))))


class FrameStackExtractor(BaseFeaturesExtractor):
    """
    SB3's ``NatureCNN``, or for a ``Dict`` its ``CombinedExtractor``, with each stack of frames read as one image.

    :param observation_space: Observation space
    :param kwargs: The arguments of that encoder
    """

    smallest_side = SMALLEST_SIDE

    def __init__(self, observation_space: spaces.Space, **kwargs: Any) -> None:
        given = subspaces(observation_space)
        axes = map_parts(lambda space: _channel_axis(space) if is_frame_stack(space, self.smallest_side) else None, given)
        seen = map_parts(lambda space, axis: space if axis is None else _as_image(space), given, axes)
        encoder = self._make_encoder(spaces.Dict(seen) if isinstance(seen, dict) else seen, **kwargs)
        super().__init__(observation_space, encoder.features_dim)
        self.encoder, self._channel_axes = encoder, axes

    def _make_encoder(self, space: Any, **kwargs: Any) -> BaseFeaturesExtractor:
        """The encoder of the space in which stacks have become images."""
        return CombinedExtractor(space, **kwargs) if isinstance(space, spaces.Dict) else NatureCNN(space, **kwargs)

    def forward(self, observations: Any) -> th.Tensor:
        return self.encoder(map_parts(_as_channels, observations, self._channel_axes))


def _channel_axis(stack: spaces.Box) -> int:
    """Of a batch of stacks."""
    return 2 if is_channels_first(stack) else 4


def _as_image(stack: spaces.Box) -> spaces.Box:
    n_frames, *sides = stack.shape
    n_channels = sides.pop(_channel_axis(stack) - 2)
    return spaces.Box(0, 255, (n_frames * n_channels, *sides), np.uint8)


def _as_channels(batch: th.Tensor, channel_axis: int | None) -> th.Tensor:
    """(B, T, ...) -> (B, T·C, H, W), scaled to [0, 1] as SB3 scales images. Other observations pass unchanged."""
    return batch if channel_axis is None else batch.movedim(channel_axis, 2).flatten(1, 2) / 255
