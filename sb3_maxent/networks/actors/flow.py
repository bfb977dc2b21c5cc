"""The latent-space policy of Haarnoja et al. (2018): a RealNVP flow conditioned on the state."""

from typing import NamedTuple

import torch as th
from torch import nn

from sb3_maxent.checks import check_count
from sb3_maxent.functional.densities import standard_normal_log_prob
from sb3_maxent.networks.actors.base import MultimodalActor, bounded_log_std
from sb3_maxent.networks.mlp import make_mlp

LARGEST_LOG_SCALE = 3.0
LARGEST_LOG_SLOPE = 5.0
GAP_WIDTH = 0.1


class Gap(NamedTuple):
    """
    A radial flow (Rezende and Mohamed, 2015) on each axis, whose slope is ``slope`` at ``center`` and tends to 1 away from it.

    A steep slope splits the axis into two modes. Couplings learn that only rarely, and with one action axis never.
    """

    center: th.Tensor
    slope: th.Tensor

    def forward(self, values: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """(B, N, A) -> the results (B, N, A) and the log determinant (B, N)."""
        offsets = values - self.center
        nearness = GAP_WIDTH / (GAP_WIDTH + offsets.abs())
        gain = (self.slope - 1) * nearness
        return th.addcmul(values, gain, offsets), th.log1p(gain * nearness).sum(-1)

    def invert(self, results: th.Tensor) -> th.Tensor:
        """Each value's distance from the center is the positive root of a quadratic."""
        offsets = results - self.center
        half = (offsets.abs() - GAP_WIDTH * self.slope) / 2
        return self.center + offsets.sign() * (half + th.sqrt(half.square() + GAP_WIDTH * offsets.abs()))


class Coupling(nn.Module):
    """Scales and shifts one part of a vector by functions of the other part and the state. It starts as the identity."""

    def __init__(self, embedding_dim: int, kept_dim: int, changed_dim: int, net_arch: list[int]) -> None:
        super().__init__()
        self.network = make_mlp(embedding_dim + kept_dim, 2 * changed_dim, net_arch)
        for parameter in self.network[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, embedding: th.Tensor, kept: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The shift and the smoothly bounded log scale of the changed part, each (B, N, changed_dim)."""
        shift, log_scale = self.network(embedding, kept).chunk(2, dim=-1)
        return shift, _bounded(log_scale, LARGEST_LOG_SCALE)


class FlowActor(MultimodalActor):
    """u = μ(s) + σ(s) C(G(z; s); s): G is a :class:`Gap`, and C a chain of couplings that change the two halves in turn."""

    def build(
        self, n_couplings: int = 2, coupling_arch: tuple[int, ...] = (64,), embedding_dim: int = 32, n_candidates: int = 32
    ) -> None:
        """
        :param n_couplings: Number of coupling layers; one action axis has none
        :param coupling_arch: Sizes of each coupling's hidden layers
        :param embedding_dim: Size of the state's embedding, which all couplings share
        :param n_candidates: Number of fixed latents among which the deterministic action is chosen; 1 means the zero latent
        """
        dim = self.codec.dim
        self.halves = [dim // 2, dim - dim // 2]
        self.output_sizes = [dim, dim, dim, dim, embedding_dim]
        self.network = self.make_network(self.features_dim, sum(self.output_sizes))
        self._initialize()
        self.couplings = nn.ModuleList(
            Coupling(embedding_dim, self.halves[1 - index % 2], self.halves[index % 2], list(coupling_arch))
            for index in range(check_count("n_couplings", n_couplings, low=0) if dim > 1 else 0)
        )
        self.make_noise_bank(n_candidates)

    def _initialize(self) -> None:
        # The gap starts open: training closes one that is not needed, but a single lump slides onto one peak and stays.
        _, log_std, _, log_slope, _ = self.network.output_bias.split(self.output_sizes)
        log_std.fill_(-1.0)
        log_slope.fill_(2.5)

    def _condition(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor, Gap, th.Tensor]:
        """μ and log σ, each (B, 1, A), the gap, and the embedding."""
        mean, log_std, center, log_slope, embedding = self.network(features).unsqueeze(1).split(self.output_sizes, dim=-1)
        gap = Gap(center, _bounded(log_slope, LARGEST_LOG_SLOPE).exp())
        return mean, bounded_log_std(log_std), gap, embedding.squeeze(1)

    def transform(self, features: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        mean, log_std, gap, embedding = self._condition(features)
        stretched, log_det = gap.forward(noise)
        halves = list(stretched.split(self.halves, dim=-1))
        for index, coupling in enumerate(self.couplings):
            changed = index % 2
            shift, log_scale = coupling(embedding, halves[1 - changed])
            halves[changed] = th.addcmul(shift, log_scale.exp(), halves[changed])
            log_det = log_det + log_scale.sum(-1)
        pre_squash = th.addcmul(mean, log_std.exp(), th.cat(halves, dim=-1))
        return pre_squash, standard_normal_log_prob(noise) - log_det - log_std.sum(-1)

    def invert(self, features: th.Tensor, pre_squash: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The inverse of ``transform``: u (B, N, A) -> its latent (B, N, A) and its log density (B, N)."""
        mean, log_std, gap, embedding = self._condition(features)
        halves, log_det = list(((pre_squash - mean) * th.exp(-log_std)).split(self.halves, dim=-1)), log_std.sum(-1)
        for index, coupling in reversed(list(enumerate(self.couplings))):
            changed = index % 2
            shift, log_scale = coupling(embedding, halves[1 - changed])
            halves[changed] = (halves[changed] - shift) * th.exp(-log_scale)
            log_det = log_det + log_scale.sum(-1)
        latent = gap.invert(th.cat(halves, dim=-1))
        return latent, standard_normal_log_prob(latent) - log_det - gap.forward(latent)[1]

    def pre_squash_log_prob(self, features: th.Tensor, pre_squash: th.Tensor) -> th.Tensor:
        return self.invert(features, pre_squash)[1]


def _bounded(values: th.Tensor, bound: float) -> th.Tensor:
    return bound * th.tanh(values / bound)
