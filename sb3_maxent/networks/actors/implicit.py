"""Soft Q-learning's sampler: a network that turns noise into actions, with no tractable density."""

import torch as th

from sb3_maxent.networks.actors.base import MultimodalActor, bounded_log_std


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
