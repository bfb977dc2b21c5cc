"""A squashed mixture of Gaussians."""

from typing import NamedTuple

import torch as th

from sb3_maxent.checks import check_count
from sb3_maxent.functional.densities import normal_log_prob
from sb3_maxent.networks.actors.base import ActionSample, ContinuousActor, bounded_log_std, pick, squash


class Mixture(NamedTuple):
    """M diagonal Gaussians per state: log weights (B, M), means and log standard deviations (B, M, A)."""

    log_weights: th.Tensor
    means: th.Tensor
    log_stds: th.Tensor

    def log_prob(self, values: th.Tensor) -> th.Tensor:
        """The whole mixture's log density, (B, N, A) -> (B, N). One component's alone would reward duplicates."""
        components = normal_log_prob(values.unsqueeze(2), self.means.unsqueeze(1), self.log_stds.unsqueeze(1))
        return th.logsumexp(self.log_weights.unsqueeze(1) + components, dim=2)


class MixtureActor(ContinuousActor):
    """u = μ_k(s) + σ_k(s) ε, with the component k drawn from w(s)."""

    is_reparameterized = False

    def build(self, n_components: int = 4) -> None:
        """:param n_components: Number of Gaussians"""
        self.n_components = n_components = check_count("n_components", n_components)
        dim = self.codec.dim
        self.network = self.make_network(self.features_dim, n_components * (1 + 2 * dim))
        # Identical components would get identical gradients, so they start apart: spread along each axis in a random order.
        ranks = th.rand(n_components, dim).argsort(0)
        logits, means, log_stds = self._split(self.network.output_bias)
        logits.zero_()
        means.copy_((2 * ranks + 1) / n_components - 1)
        log_stds.fill_(-0.5)

    @property
    def noise_dim(self) -> int:
        """The last entry of the noise chooses the component."""
        return self.codec.dim + 1

    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, ...]:
        return outputs.unflatten(-1, (self.n_components, -1)).split([1, self.codec.dim, self.codec.dim], dim=-1)

    def mixture(self, features: th.Tensor) -> Mixture:
        logits, means, log_stds = self._split(self.network(features))
        return Mixture(logits.squeeze(-1).log_softmax(-1), means, bounded_log_std(log_stds))

    def sample(self, features: th.Tensor, n: int = 1) -> ActionSample:
        """
        The marginalized estimator (He et al., 2026): ``n`` reparameterized actions from every component, weighted by w.
        The weights learn from Q through the expectation, and no baseline is needed.
        """
        mixture = self.mixture(features)
        noise = th.randn(len(features), n, 1, self.codec.dim, device=features.device)
        pre_squash = th.addcmul(mixture.means.unsqueeze(1), mixture.log_stds.exp().unsqueeze(1), noise).flatten(1, 2)
        return squash(pre_squash, mixture.log_prob(pre_squash), weights=mixture.log_weights.exp().repeat(1, n) / n)

    def transform(self, features: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        mixture = self.mixture(features)
        uniform = th.special.ndtr(noise[..., -1:])
        boundaries = mixture.log_weights.exp().cumsum(-1)[:, None, :-1]
        component = (uniform > boundaries).sum(-1, keepdim=True).expand(-1, -1, self.codec.dim)
        pre_squash = mixture.means.gather(1, component) + mixture.log_stds.gather(1, component).exp() * noise[..., :-1]
        return pre_squash, mixture.log_prob(pre_squash)

    def pre_squash_log_prob(self, features: th.Tensor, pre_squash: th.Tensor) -> th.Tensor:
        return self.mixture(features).log_prob(pre_squash)

    def candidates(self, features: th.Tensor) -> th.Tensor:
        return self.mixture(features).means.tanh()

    def mode(self, features: th.Tensor) -> th.Tensor:
        mixture = self.mixture(features)
        return pick(mixture.means, mixture.log_weights).tanh()
