"""Fourier features (Tancik et al., 2020), with which a small network can learn sharp functions of a few coordinates."""

import math
from collections.abc import Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_maxent.checks import check_choice, check_count


class FourierExtractor(BaseFeaturesExtractor):
    """
    Each number x of a ``Dict`` observation, with the sine and the cosine of πx, 2πx, 4πx, ... It suits x in [-1, 1].

    :param observation_space: Observation space
    :param n_octaves: Number of frequencies
    :param keys: The entries to read; all by default
    """

    frequencies: th.Tensor

    def __init__(self, observation_space: spaces.Dict, n_octaves: int = 3, keys: Sequence[str] | None = None) -> None:
        if not isinstance(observation_space, spaces.Dict):
            raise ValueError(f"FourierExtractor needs a Dict of observations, not {observation_space}.")
        n_octaves = check_count("n_octaves", n_octaves)
        keys = [check_choice("An entry of keys", key, list(observation_space)) for key in keys or observation_space]
        super().__init__(observation_space, (1 + 2 * n_octaves) * sum(spaces.flatdim(observation_space[key]) for key in keys))
        self.keys = keys
        self.register_buffer("frequencies", math.pi * 2.0 ** th.arange(n_octaves), persistent=False)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        numbers = th.cat([observations[key].flatten(1) for key in self.keys], dim=1)  # (B, D)
        angles = (numbers.unsqueeze(2) * self.frequencies).flatten(1)  # (B, D·octaves)
        return th.cat([numbers, angles.sin(), angles.cos()], dim=1)
