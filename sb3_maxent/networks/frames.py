"""Encoders for stacks of colour frames, as Gymnasium's ``FrameStackObservation`` gives them. The frames become channels."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN

from sb3_maxent.observations import map_parts, parts

# The convolutions of SB3's CNN leave nothing of a shorter side.
SMALLEST_SIDE = 36


def is_frame_stack(space: spaces.Space) -> bool:
    """Whether the space holds T frames, (T, H, W, C) or (T, C, H, W), that SB3's CNN can read."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 4):
        return False
    frame = spaces.Box(space.low[0], space.high[0], dtype=space.dtype)  # type: ignore[arg-type]
    return is_image_space(frame) and min(_as_image(space).shape[1:]) >= SMALLEST_SIDE


def has_frame_stack(space: spaces.Space) -> bool:
    """Whether the space is such a stack, or a ``Dict`` with one."""
    return any(map(is_frame_stack, parts(getattr(space, "spaces", space))))


class FrameStackExtractor(BaseFeaturesExtractor):
    """
    SB3's ``NatureCNN``, or for a ``Dict`` its ``CombinedExtractor``, with each stack of frames read as one image.

    :param observation_space: Observation space
    :param kwargs: The arguments of that encoder
    """

    def __init__(self, observation_space: spaces.Space, **kwargs: Any) -> None:
        given: Any = getattr(observation_space, "spaces", observation_space)
        seen = map_parts(lambda space: _as_image(space) if is_frame_stack(space) else space, given)
        encoder = CombinedExtractor(spaces.Dict(seen), **kwargs) if isinstance(seen, dict) else NatureCNN(seen, **kwargs)
        super().__init__(observation_space, encoder.features_dim)
        self.encoder = encoder
        self._channel_axes = map_parts(lambda space: _channel_axis(space) if is_frame_stack(space) else None, given)

    def forward(self, observations: Any) -> th.Tensor:
        return self.encoder(map_parts(_as_channels, observations, self._channel_axes))


def _channel_axis(stack: spaces.Box) -> int:
    """Of a batch of stacks. As in SB3, a frame's channels are its first axis if that is the shortest."""
    return 2 if np.argmin(stack.shape[1:]) == 0 else 4


def _as_image(stack: spaces.Box) -> spaces.Box:
    n_frames, *sides = stack.shape
    n_channels = sides.pop(_channel_axis(stack) - 2)
    return spaces.Box(0, 255, (n_frames * n_channels, *sides), np.uint8)


def _as_channels(batch: th.Tensor, channel_axis: int | None) -> th.Tensor:
    """(B, T, ...) -> (B, T·C, H, W), scaled to [0, 1] as SB3 scales images. Other observations pass unchanged."""
    return batch if channel_axis is None else batch.movedim(channel_axis, 2).flatten(1, 2) / 255
