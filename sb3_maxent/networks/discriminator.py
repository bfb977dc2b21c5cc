"""The density of a sampler that has none, estimated by telling its samples from a reference law's (Li et al., 2019)."""

import torch as th
from torch import nn
from torch.nn.functional import softplus

from sb3_maxent.functional.densities import standard_normal_log_prob, standardize
from sb3_maxent.networks.mlp import make_mlp


class Discriminator(nn.Module):
    """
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
