"""The state-value network of the first SAC."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.mlp import make_mlp


class ValueNet(Model):
    """V(s). The arguments are those of :class:`~sb3_maxent.networks.critics.Critic`."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.network = make_mlp(features_extractor.features_dim, 1, net_arch, activation_fn)

    def value(self, features: th.Tensor) -> th.Tensor:
        """(B, F) -> (B,)."""
        return self.network(features).squeeze(-1)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.value(self.features(obs))
