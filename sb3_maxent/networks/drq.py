"""DrQ's encoder (Yarats et al., 2022): small convolutions, and a narrow output that cannot grow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent.checks import check_count
from sb3_maxent.errors import NotAnImageError
from sb3_maxent.networks.frames import FrameStackExtractor
from sb3_maxent.observations import as_entries, subspaces

KERNEL_SIZE = 3


class DrQCNN(BaseFeaturesExtractor):
    """
    Convolutions of 3x3 with ReLU, and then a linear layer, layer normalization and tanh. The weights start orthogonal.

    :param observation_space: The space of an image, (C, H, W)
    :param features_dim: Size of the output
    :param channels: Each convolution's number of channels
    :param strides: Each one's stride
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 50,
        channels: Sequence[int] = (32, 32, 32, 32),
        strides: Sequence[int] = (2, 1, 1, 1),
    ) -> None:
        super().__init__(observation_space, check_count("features_dim", features_dim))
        if len(channels) != len(strides):
            raise ValueError(f"Each convolution needs one of channels={channels} and one of strides={strides}.")
        (depth, height, width), layers = observation_space.shape, []
        for n_channels, stride in zip(channels, strides, strict=True):
            layers += [
                nn.Conv2d(depth, check_count("channels", n_channels), KERNEL_SIZE, check_count("strides", stride)),
                nn.ReLU(),
            ]
            depth, height, width = n_channels, *((side - KERNEL_SIZE) // stride + 1 for side in (height, width))
        if min(height, width) < 1:
            raise ValueError(f"Images of {observation_space.shape} are too small for strides={strides}. Use fewer.")
        self.cnn = nn.Sequential(*layers, nn.Flatten())
        self.trunk = nn.Sequential(nn.Linear(depth * height * width, features_dim), nn.LayerNorm(features_dim), nn.Tanh())
        # PyTorch's own start shrinks the image at each layer, until the biases drown the few pixels that move.
        self.cnn.apply(partial(BasePolicy.init_weights, gain=nn.init.calculate_gain("relu")))
        self.trunk.apply(BasePolicy.init_weights)

    def forward(self, images: th.Tensor) -> th.Tensor:
        return self.trunk(self.cnn(images - 0.5))


class Cameras(BaseFeaturesExtractor):
    """
    A :class:`DrQCNN` for each image of an observation, beside its other entries as they are.

    :param observation_space: Observation space
    :param normalized_image: As in SB3, whether images may have any type and range
    :param kwargs: The arguments of ``DrQCNN``
    """

    def __init__(self, observation_space: spaces.Space, normalized_image: bool = False, **kwargs: Any) -> None:
        entries = as_entries(subspaces(observation_space))
        cnns = {key: DrQCNN(part, **kwargs) for key, part in entries.items() if is_image_space(part, False, normalized_image)}
        if not cnns:
            raise NotAnImageError(f"DrQ's encoder needs images of type uint8 from 0 to 255, which {observation_space} lacks.")
        sizes = (cnns[key].features_dim if key in cnns else get_flattened_obs_dim(part) for key, part in entries.items())
        super().__init__(observation_space, sum(sizes))
        self.keys = list(entries)
        self.encoders = nn.ModuleList(cnns.get(key, nn.Flatten()) for key in entries)

    def forward(self, obs: Any) -> th.Tensor:
        entries = as_entries(obs)
        return th.cat([encoder(entries[key]) for key, encoder in zip(self.keys, self.encoders, strict=True)], dim=1)


class DrQExtractor(FrameStackExtractor):
    """:class:`Cameras`, with each stack of frames read as one image. It takes that class's arguments and ``DrQCNN``'s."""

    smallest_side = 1

    def _make_encoder(self, space: Any, **kwargs: Any) -> BaseFeaturesExtractor:
        return Cameras(space, **kwargs)
