"""
Actors for the upper levels of a hierarchy, which choose the latent h or the skill of the level below.

They write a latent as h = LATENT_SCALE · u and hand out tanh u, as any continuous actor does. So h is unbounded, while
replay and the critics deal with [-1, 1].
"""

import math
from typing import Any

import torch as th
from torch import nn

from sb3_maxent.functional.densities import normal_log_prob
from sb3_maxent.networks.actors.base import ActionSample, ContinuousActor
from sb3_maxent.networks.actors.categorical import CategoricalActor
from sb3_maxent.networks.actors.flow import FlowActor
from sb3_maxent.networks.actors.gaussian import GaussianActor

# tanh(h / 2) spreads a standard normal h over most of [-1, 1], and float32 still tells h = 10 from h = 11.
LATENT_SCALE = 2.0
PRIOR_LOG_STD = -math.log(LATENT_SCALE)


class UpperActor(ContinuousActor):
    """Its samples carry log π - log p for the prior p = N(0, I) on h, so their entropy is -KL(π ‖ p)."""

    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        pre_squash, log_prob = self.transform(features, self.noise(features, n))
        assert log_prob is not None
        zeros = pre_squash.new_zeros(self.codec.dim)
        log_prior = normal_log_prob(pre_squash, zeros, zeros + PRIOR_LOG_STD)
        return ActionSample(pre_squash.tanh(), log_prob - log_prior, pre_squash=pre_squash)


class UpperGaussianActor(UpperActor, GaussianActor):
    """A Gaussian that starts as the prior."""

    log_std: nn.Linear

    def build(self) -> None:  # type: ignore[override]
        super().build()
        for parameter in (*self.mu.parameters(), self.log_std.weight):
            nn.init.zeros_(parameter)
        nn.init.constant_(self.log_std.bias, PRIOR_LOG_STD)


class UpperFlowActor(UpperActor, FlowActor):
    """A flow that starts as the prior. Its arguments are those of :class:`FlowActor`."""

    def _initialize(self) -> None:
        # The embedding keeps its weights: the couplings start as the identity whatever it is.
        outputs: Any = self.network[-1]
        n_zeroed = sum(self.output_sizes[:-1])
        outputs.weight.detach()[:n_zeroed] = self.network.output_bias[:n_zeroed] = 0.0
        self.network.output_bias.split(self.output_sizes)[1].fill_(PRIOR_LOG_STD)


class UpperCategoricalActor(CategoricalActor):
    """A choice among skills that starts uniform."""

    def build(self) -> None:
        super().build()
        for parameter in self.network[-1].parameters():
            nn.init.zeros_(parameter)


UPPER_ACTORS: dict[type, type] = {
    GaussianActor: UpperGaussianActor,
    FlowActor: UpperFlowActor,
    CategoricalActor: UpperCategoricalActor,
}
