"""Soft Q-learning's default sampler: Gaussian particles, among whose draws the policy chooses by their Q-values."""

import math
from typing import NamedTuple

import torch as th
from torch import nn
from torch.nn.functional import pad

from sb3_maxent.checks import check_count
from sb3_maxent.functional.densities import normal_log_prob, tanh_log_det, unsquash
from sb3_maxent.functional.resampling import Weighing, gumbel, pool_log_prob
from sb3_maxent.functional.routes import mode_lifts, nearest_peaks
from sb3_maxent.functional.transport import QFunction, even_homes
from sb3_maxent.networks.actors.base import ContinuousActor, TemperedActor, bounded_log_std, pick

# At this width the first draws of all particles together about fill the box.
INITIAL_LOG_STD = -0.5
# The KL's layer counts in this many nats, which lets it learn fast enough to keep up with the particles.
KL_UNIT = 10
# Weighing a pool takes time and memory in proportion to the number of Gaussians times that of actions.
MOST_COMPONENTS = 256
# With a margin, a pool gets so many further Gaussians, from states that lie about this far away in each standardized feature.
MOST_GUESTS, GUEST_DISTANCE = 8, 0.5


class Pool(NamedTuple):
    """
    One draw from each of K Gaussians, followed by U uniform actions.

    :param actions: (B, K + U, A)
    :param pre_squash: The same before the tanh
    :param log_prob: Their log density under the pool as a whole, (B, K + U)
    :param sampler_log_prob: Their log density under the Gaussians alone, (B, K + U)
    """

    actions: th.Tensor
    pre_squash: th.Tensor
    log_prob: th.Tensor
    sampler_log_prob: th.Tensor


class Particles(NamedTuple):
    """
    K equally likely diagonal Gaussians per state, before the tanh.

    :param means: (B, K, A)
    :param log_stds: (B, K, A)
    """

    means: th.Tensor
    log_stds: th.Tensor

    def choose(self, noise: th.Tensor) -> "Particles":
        """The Gaussians (B, N, A) that the last entries of standard normal noise (B, N, A + 1) choose."""
        _, n_components, dim = self.means.shape
        index = (n_components * th.special.ndtr(noise[..., -1:])).long().clamp(max=n_components - 1).expand(-1, -1, dim)
        return Particles(self.means.gather(1, index), self.log_stds.gather(1, index))

    def one_each(self, noise: th.Tensor) -> th.Tensor:
        """One u from each Gaussian, for standard normal noise (B, K, A)."""
        return th.addcmul(self.means, self.log_stds.exp(), noise)

    def draw(self, noise: th.Tensor) -> th.Tensor:
        """Independent draws, (B, N, A + 1) -> (B, N, A)."""
        return self.choose(noise).one_each(noise[..., :-1])

    def log_prob(self, pre_squash: th.Tensor) -> th.Tensor:
        """(B, N, A) -> (B, N)."""
        return self.log_probs(pre_squash).logsumexp(2) - math.log(self.means.shape[1])

    def log_probs(self, pre_squash: th.Tensor) -> th.Tensor:
        """Under each Gaussian, (B, N, A) -> (B, N, K)."""
        return normal_log_prob(pre_squash.unsqueeze(2), self.means.unsqueeze(1), self.log_stds.unsqueeze(1))


class ParticleActor(ContinuousActor, TemperedActor):
    """
    u = μ_k(s) + σ_k(s) ε, for one of K particles. They are separate outputs, so none has to lie between two modes.

    By itself this is only the sampler. The policy takes its actions from ``resample``, which needs a critic.
    """

    # The sampler has a density, which its draws carry. The resampled policy has none.
    has_density = False
    #: A fixed action for each particle, (K, A). It starts there, and is the first to be sent to modes nearby.
    homes: th.Tensor

    def build(self, n_components: int = 16, n_uniform: int = 4) -> None:
        """
        :param n_components: Number of Gaussians, and so the most modes that a state can have
        :param n_uniform: Uniform actions in each pool, which find the modes that the Gaussians lack
        """
        self.n_components = check_count("n_components", n_components, high=MOST_COMPONENTS)
        self.pool_size = self.n_components + check_count("n_uniform", n_uniform, high=MOST_COMPONENTS)
        self.trunk = self.make_network(self.features_dim, None)
        width = self.net_arch[-1] if self.net_arch else self.features_dim
        # A shared Gaussian, which every draw trains, and each particle's difference from it.
        self.head = nn.Linear(width, (1 + self.n_components) * 2 * self.codec.dim)
        self.register_buffer("homes", even_homes(self.n_components, self.codec.dim))
        shared, differences = self._split(self.head.bias.detach())
        shared[:, 1], differences[:, 0] = INITIAL_LOG_STD, self.homes.atanh()
        self.kl_head = nn.Linear(width, 1)
        for weight in self.kl_head.parameters():
            nn.init.zeros_(weight)

    @property
    def noise_dim(self) -> int:
        return self.codec.dim + 1

    @property
    def n_uniform(self) -> int:
        return self.pool_size - self.n_components

    @property
    def n_guests(self) -> int:
        return min(self.n_components, MOST_GUESTS) if self.margin.is_on else 0

    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, ...]:
        return outputs.unflatten(-1, (-1, 2, self.codec.dim)).split([1, self.n_components], dim=-3)

    def _particles_from(self, hidden: th.Tensor) -> Particles:
        means, log_stds = th.add(*self._split(self.head(hidden))).unbind(2)
        return Particles(means, bounded_log_std(log_stds))

    def particles(self, features: th.Tensor) -> Particles:
        return self._particles_from(self.trunk(features))

    def proposals(self, features: th.Tensor) -> Particles:
        """
        The Gaussians of the policy's pools. With a margin, G guests from states nearby come before the state's own.

        The sampler serves the best mode. But a fork is a border between routes, and just across it the best is another.
        """
        if not (n_guests := self.n_guests):
            return self.particles(features)
        offsets = GUEST_DISTANCE * th.randn(features.shape[0], n_guests, features.shape[1], device=features.device)
        states = features.unsqueeze(1) + pad(offsets, (0, 0, 1, 0))  # (B, 1 + G, F), the true one first
        everywhere = (part.unflatten(0, (-1, 1 + n_guests)) for part in self.particles(states.flatten(0, 1)))
        guests = th.arange(n_guests, device=features.device)
        return Particles(*(th.cat([part[:, 1 + guests, guests], part[:, 0]], dim=1) for part in everywhere))

    def particles_and_kl(self, features: th.Tensor) -> tuple[Particles, th.Tensor]:
        """The particles, and the learned estimate of their KL divergence from exp(Q / α), (B,)."""
        hidden = self.trunk(features)
        return self._particles_from(hidden), KL_UNIT * self.kl_head(hidden.detach()).squeeze(1)

    def transform(self, features: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        particles = self.particles(features)
        pre_squash = particles.draw(noise)
        return pre_squash, particles.log_prob(pre_squash)

    def pool(self, particles: Particles, noise: th.Tensor | None = None) -> Pool:
        """Each state's pool, for fresh standard normal noise or the given one, (B, K + U, A)."""
        n_states, n_gaussians, dim = particles.means.shape
        if noise is None:
            noise = th.randn(n_states, n_gaussians + self.n_uniform, dim, device=particles.means.device)
        own_noise, other_noise = noise.tensor_split([n_gaussians], dim=1)
        uniform = th.erf(other_noise * math.sqrt(0.5))
        return self.as_pool(particles, th.cat([particles.one_each(own_noise), unsquash(uniform)], dim=1))

    def as_pool(self, particles: Particles, pre_squash: th.Tensor) -> Pool:
        """Any u (B, N, A), with the densities that they would have in a pool."""
        sampler_log_prob = particles.log_prob(pre_squash) - tanh_log_det(pre_squash)
        n_gaussians = particles.means.shape[1]
        log_prob = pool_log_prob(sampler_log_prob, n_gaussians / (n_gaussians + self.n_uniform), self.codec.dim)
        return Pool(pre_squash.tanh(), pre_squash, log_prob, sampler_log_prob)

    def resample(self, features: th.Tensor, q: QFunction, noise: th.Tensor | None = None) -> th.Tensor:
        """
        The policy's action: one of a pool, with a probability in proportion to its weight.

        :param features: (B, F)
        :param q: The critic in these states
        :param noise: Standard normal, (B, G + K + U, A + 1), or None to draw it. The last entry serves the choice.
        :return: (B, A)
        """
        if noise is None:
            noise = self.noise(features, self.n_guests + self.pool_size)
        pool = self.pool(self.proposals(features), noise[..., :-1])
        return pick(pool.actions, self.weigh(pool, q, self.current_ent_coef()).log_weights + gumbel(noise[..., -1]))

    def weigh(self, pool: Pool, q: QFunction, ent_coef: th.Tensor) -> Weighing:
        """The policy's weights: those of exp(Q / α), lifted in the modes that are within the margin."""
        q_values = q(pool.actions)
        plain = Weighing.of(q_values, pool.log_prob, ent_coef)
        if not self.margin.is_on:
            return plain
        peaks = nearest_peaks(pool.actions, q_values, q, depth=ent_coef)
        return plain.lifted(mode_lifts(peaks, plain.log_weights, self.margin() / ent_coef), peaks)

    def candidates(self, features: th.Tensor) -> th.Tensor:
        """The particles' means, and the mean of those, which is the best where they surround a single mode."""
        means = self.particles(features).means
        return th.cat([means, means.mean(1, keepdim=True)], dim=1).tanh()

    def mode(self, features: th.Tensor) -> th.Tensor:
        """Without a critic to ask, the mean at which the sampler is densest."""
        particles = self.particles(features)
        return pick(particles.means, particles.log_prob(particles.means)).tanh()
