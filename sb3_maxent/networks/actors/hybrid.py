"""The actor of actions with a discrete and a continuous part."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_maxent.functional.transport import QFunction
from sb3_maxent.networks.actors.base import ActionSample, Actor, ContinuousActor
from sb3_maxent.networks.actors.categorical import Choices
from sb3_maxent.networks.mlp import join
from sb3_maxent.spaces import HybridCodec


class HybridActor(Actor):
    """
    π(k | s) π(x | s, k): a softmax over the choice k, and any continuous actor for x, which reads k after the features.

    A critic reads k after the features too, since the code is (k, x). So for a given choice, actor and critic are those
    of a continuous task whose states are (s, k).
    """

    codec: HybridCodec
    continuous: Any

    def build(self, continuous_class: type[ContinuousActor], **settings: Any) -> None:  # type: ignore[override]
        """
        :param continuous_class: The actor of the continuous part
        :param settings: The arguments of its ``build``
        """
        self.network = self.make_network(self.features_dim, self.codec.discrete.dim)
        inputs = spaces.Box(-np.inf, np.inf, (self.features_dim + self.codec.discrete.dim,))
        settings |= {"layer_options": self._layer_options} if self._layer_options else {}
        self.continuous = continuous_class(
            inputs, self.codec.continuous.space, self.net_arch, FlattenExtractor(inputs), self.activation_fn, **settings
        )

    def choices(self, features: th.Tensor) -> Choices:
        """π(k | s)."""
        return Choices.of(self.codec.discrete, self.network(features), self.allowed(features))

    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        chosen = self.choices(features).draw(n)
        actions, log_prob, *_ = self.continuous.draw(join(features, chosen.actions))
        joint = th.cat([chosen.actions, actions.view(len(features), n, -1)], dim=2)
        return ActionSample(joint, None if log_prob is None else chosen.log_prob + log_prob.view(-1, n))

    def log_prob(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        chosen, rest = actions.tensor_split([self.codec.discrete.dim], dim=2)
        log_prob = self.continuous.log_prob(join(features, chosen), rest.flatten(0, 1).unsqueeze(1))
        return self.choices(features).log_prob(chosen) + log_prob.view(actions.shape[:2])

    def mode(self, features: th.Tensor) -> th.Tensor:
        choice = self.choices(features).mode()
        return th.cat([choice, self.continuous.mode(given(features, choice))], dim=1)

    def candidates(self, features: th.Tensor) -> th.Tensor:
        choice = self.choices(features).mode()
        return with_choice(choice, self.continuous.candidates(given(features, choice)))

    def act(self, features: th.Tensor, noise: th.Tensor) -> th.Tensor:
        """The action (B, A) for given noise of the continuous part. The choice is drawn afresh."""
        choice = self.choices(features).draw().actions.squeeze(1)
        return th.cat([choice, self.continuous.act(given(features, choice), noise)], dim=1)

    def resample(self, features: th.Tensor, q: QFunction, noise: th.Tensor | None = None) -> th.Tensor:
        """As a ``ParticleActor``'s, for a choice that is drawn first."""
        choice = self.choices(features).draw().actions.squeeze(1)
        rest = self.continuous.resample(given(features, choice), lambda actions: q(with_choice(choice, actions)), noise)
        return th.cat([choice, rest], dim=1)


def given(features: th.Tensor, choice: th.Tensor) -> th.Tensor:
    """The features of the state (s, k), (B, F + K)."""
    return th.cat([features, choice], dim=1)


def with_choice(choice: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Each state's choice (B, K) in front of its continuous actions (B, N, X) -> (B, N, K + X)."""
    return th.cat([choice.unsqueeze(1).expand(-1, actions.shape[1], -1), actions], dim=2)


def unwrapped(actor: Any) -> Any:
    """The actor that the algorithm trains by its own method: a hybrid actor's continuous one, or else the actor itself."""
    return actor.continuous if isinstance(actor, HybridActor) else actor
