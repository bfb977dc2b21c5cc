"""Critics that add Q-functions of their own to a weighted sum of frozen ones."""

from collections.abc import Callable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.networks.actors import BoltzmannActor
from sb3_maxent.networks.critics import Critic, DiscreteCritic, pessimistic
from sb3_maxent.networks.normalization import FrozenNormalization
from sb3_maxent.observations import Moments


class FrozenCritic(nn.Module):
    """
    A multiple of the lowest of another model's Q-functions, on raw observations.

    :param critic: A critic of the same shape as that model's
    :param moments: The normalization under which it was trained
    :param factor: The multiple
    """

    def __init__(self, critic: Critic, moments: Moments, factor: float) -> None:
        super().__init__()
        self.critic = critic.requires_grad_(False).eval()
        self.normalization = FrozenNormalization(moments)
        self.factor = factor
        self.width = sum(critic.widths) if isinstance(critic, ComposedCritic) else critic.features_extractor.features_dim

    def train(self, mode: bool = True) -> "FrozenCritic":
        """Dropout stays off, and batch statistics stay as they are."""
        return self

    def features(self, obs: PyTorchObs) -> th.Tensor:
        return self.critic.features(self.normalization(obs))

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Features (B, F) and coded actions (B, N, A) -> (B, N)."""
        return self.factor * self.critic.lowest_of(features, actions)

    def table(self, features: th.Tensor) -> th.Tensor:
        """The same for every entry of a discrete action's code, (B, F) -> (B, A)."""
        assert isinstance(self.critic, DiscreteCritic)
        return self.factor * pessimistic(self.critic.table(features), self.critic.codec)


class ComposedCritic(Critic):
    """
    Q = the sum of frozen critics + Q-functions of its own. These start at zero, so Q starts exactly at the sum, and they
    hold whatever is learned later. Its features are its own encoder's, followed by those of each frozen critic.

    :param make_frozen: Builds the frozen critics
    """

    def __init__(self, *args: Any, make_frozen: Callable[[], list[FrozenCritic]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for network in self.q_networks:
            for weight in network[-1].parameters():
                nn.init.zeros_(weight)
        self.terms = make_frozen()
        for index, term in enumerate(self.terms):
            self.add_module(f"frozen{index}", term)
        self.widths: list[int] = [self.features_extractor.features_dim, *(term.width for term in self.terms)]

    def features(self, obs: PyTorchObs) -> th.Tensor:
        return th.cat([super().features(obs), *(term.features(obs) for term in self.terms)], dim=1)

    def outputs(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        own, *others = features.split(self.widths, dim=1)
        frozen = [term.values(part, actions) for term, part in zip(self.terms, others, strict=True)]
        return super().outputs(own, actions) + th.stack(frozen).sum(0).unsqueeze(-1)


class ComposedDiscreteCritic(ComposedCritic, DiscreteCritic):
    """The same for discrete actions, whose outputs are all read from the table."""

    outputs = DiscreteCritic.outputs

    def table(self, features: th.Tensor) -> th.Tensor:
        own, *others = features.split(self.widths, dim=1)
        frozen = [term.table(part) for term, part in zip(self.terms, others, strict=True)]
        return super().table(own) + th.stack(frozen).sum(0)


class ComposedBoltzmannActor(BoltzmannActor):
    """The softmax of a composed critic, whose features come from more than the one encoder that an actor can share."""

    def features(self, obs: PyTorchObs) -> th.Tensor:
        return self.critic.features(obs)


class NormalizingExtractor(BaseFeaturesExtractor):
    """
    An encoder that normalizes raw observations first.

    :param observation_space: Observation space
    :param moments: The normalization
    :param extractor_class: The encoder
    :param extractor_kwargs: Its arguments
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        moments: Moments,
        extractor_class: type[BaseFeaturesExtractor],
        extractor_kwargs: dict[str, Any],
    ) -> None:
        extractor = extractor_class(observation_space, **extractor_kwargs)
        super().__init__(observation_space, extractor.features_dim)
        self.normalization = FrozenNormalization(moments)
        self.extractor = extractor

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.extractor(self.normalization(obs))
