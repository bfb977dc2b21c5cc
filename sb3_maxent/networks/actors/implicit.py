"""Soft Q-learning's sampler, which turns noise into actions, and an estimate of the density that it lacks."""

import torch as th
from torch import nn
from torch.nn.functional import softplus

from sb3_maxent.functional.densities import standard_normal_log_prob, standardize
from sb3_maxent.networks.actors.base import MultimodalActor, bounded_log_std
from sb3_maxent.networks.mlp import make_mlp


class ImplicitActor(MultimodalActor):
    """u = m(s, ξ) + ξ exp l(s, ξ), where one network gives m and l."""

    has_density = False

    def build(self, n_candidates: int = 32, noise_skip: bool = True) -> None:
        """
        :param n_candidates: Number of fixed samples among which the deterministic action is chosen; 1 means zero noise
        :param noise_skip: Whether the term ξ exp l is added. The paper's sampler lacks it, and so starts nearly deterministic.
        """
        self.noise_skip = noise_skip
        output_dim = 2 * self.codec.dim if noise_skip else self.codec.dim
        self.network = self.make_network(self.features_dim + self.noise_dim, output_dim)
        self.make_noise_bank(n_candidates)

    def transform(self, features: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, None]:
        outputs = self.network(features, noise)
        if not self.noise_skip:
            return outputs, None
        shift, log_scale = outputs.chunk(2, dim=-1)
        return th.addcmul(shift, bounded_log_std(log_scale).exp(), noise), None


class Discriminator(nn.Module):
    """
    A sampler's density, estimated by telling its samples from a reference law's (Li et al., 2019).

    The reference is the diagonal Gaussian with the samples' own moments, so the logit D tends to log π - log p_ref.

    :param features_dim: Size of a state's features
    :param action_dim: Number of action axes
    :param net_arch: Sizes of the hidden layers
    """

    optimizer: th.optim.Optimizer

    def __init__(self, features_dim: int, action_dim: int, net_arch: list[int]) -> None:
        super().__init__()
        # The sampler follows D's gradient, so D is smooth.
        self.network = make_mlp(features_dim + action_dim, 1, net_arch, nn.Tanh)

    def loss(self, features: th.Tensor, samples: th.Tensor) -> th.Tensor:
        """The logistic loss on samples (B, N, A) and as many of the reference's, standardized in the same way."""
        both = th.cat([standardize(samples)[0], standardize(th.randn_like(samples))[0]], dim=1)
        sampler_logits, reference_logits = self.network(features, both).chunk(2, dim=1)
        return (softplus(-sampler_logits) + softplus(reference_logits)).mean()

    def log_prob(self, features: th.Tensor, samples: th.Tensor) -> th.Tensor:
        """log π ≈ D + log p_ref, (B, N, A) -> (B, N). The gradient passes through each sample, not through the moments."""
        standardized, log_std = standardize(samples)
        return self.network(features, standardized).squeeze(-1) + standard_normal_log_prob(standardized) - log_std.sum(-1)
