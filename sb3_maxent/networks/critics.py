"""Ensembles of soft Q-functions."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.networks.mlp import make_mlp, run_ensemble
from sb3_maxent.networks.shell import Model
from sb3_maxent.spaces import DiscreteCodec


class Critic(Model):
    """
    Q-functions of continuous actions.

    :param observation_space: Observation space
    :param action_space: Action space
    :param net_arch: Sizes of each Q-function's hidden layers
    :param features_extractor: Encoder of observations, shared by the Q-functions
    :param activation_fn: Activation of the hidden layers
    :param normalize_images: Whether images are divided by 255
    :param n_critics: Number of Q-functions
    :param dropout_rate: Dropout in the hidden layers, as in DroQ
    :param layer_norm: Whether the hidden layers are normalized, as in DroQ
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        n_critics: int = 2,
        dropout_rate: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.n_critics = n_critics
        input_dim, output_dim = self._sizes(features_extractor.features_dim)
        self.q_networks = [
            make_mlp(input_dim, output_dim, net_arch, activation_fn, dropout_rate, layer_norm) for _ in range(n_critics)
        ]
        for index, network in enumerate(self.q_networks):
            self.add_module(f"qf{index}", network)
        self._weights = [weight for network in self.q_networks for weight in network.parameters()]

    def _sizes(self, features_dim: int) -> tuple[int, int]:
        """Each network's number of inputs and outputs."""
        return features_dim + self.codec.dim, 1

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Features (B, F) and coded actions (B, N, A) -> (E, B, N)."""
        return run_ensemble(self.q_networks, features, actions).squeeze(-1)

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """As in SB3: observations and actions as replay holds them give one (B, 1) tensor per Q-function."""
        return self.values(self.features(obs), self.codec.encode(actions).unsqueeze(1)).unbind()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Inside, gradients reach the inputs of the Q-functions, and none is computed for their weights."""
        trainable = [weight for weight in self._weights if weight.requires_grad]
        for weight in trainable:
            weight.requires_grad = False
        try:
            yield
        finally:
            for weight in trainable:
                weight.requires_grad = True


class DiscreteCritic(Critic):
    """
    Q-functions of discrete actions, with one output for each entry of the action's code.

    Q is linear in the code, so probabilities in place of a one-hot vector give the exact expectation.
    """

    codec: DiscreteCodec

    def _sizes(self, features_dim: int) -> tuple[int, int]:
        return features_dim, self.codec.dim

    def table(self, features: th.Tensor) -> th.Tensor:
        """Features (B, F) -> the value of every entry of the code, (E, B, A)."""
        return run_ensemble(self.q_networks, features)

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return th.einsum("eba,bna->ebn", self.table(features), actions)


class DuelingCritic(DiscreteCritic):
    """Q = V + A - mean A (Wang et al., 2016), so that every update informs all of a state's actions."""

    def _sizes(self, features_dim: int) -> tuple[int, int]:
        return features_dim, 1 + self.codec.dim

    def table(self, features: th.Tensor) -> th.Tensor:
        value, *advantages = super().table(features).split([1, *self.codec.groups], dim=-1)
        centered = th.cat([advantage - advantage.mean(-1, keepdim=True) for advantage in advantages], dim=-1)
        return value / len(advantages) + centered
