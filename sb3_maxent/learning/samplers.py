"""Learner parts that train a sampler, which needs no density, towards exp(Q / α)."""

import math
from dataclasses import dataclass
from functools import partial

import torch as th
from torch.nn.functional import huber_loss

from sb3_maxent.functional.densities import standard_normal_log_prob, standardize
from sb3_maxent.functional.resampling import Weighing
from sb3_maxent.functional.stein import Kernel, pre_squash_score, stein_direction
from sb3_maxent.functional.transport import QFunction, climb, is_spare, relocation_loss, shortage, width_loss
from sb3_maxent.learning.actor_losses import ActorLoss, ActorResult, Prelude, States
from sb3_maxent.learning.batch import Loss, Metrics, subsample
from sb3_maxent.learning.routes import Tried, lift_modes, route_costs
from sb3_maxent.networks.actors import ContinuousActor
from sb3_maxent.networks.actors.base import squash
from sb3_maxent.networks.actors.implicit import Discriminator
from sb3_maxent.networks.actors.particles import ParticleActor, Particles, Pool
from sb3_maxent.networks.critics import Critic

# The scouts' pull. It has to outweigh SVGD, which holds a particle back as it leaves its mode.
RELOCATION = 5.0
# In nats. The KL starts out huge, and Adam would remember such gradients, and take tiny steps, for thousands of updates.
LARGEST_KL_ERROR = 2.0


@dataclass
class SamplerLoss(ActorLoss):
    """
    A loss on several particles per state. They are taken before the tanh, where their density has no edge.

    :param n_particles: Particles per state
    """

    actor: ContinuousActor
    n_particles: int

    def particles(self, features: th.Tensor, n: int) -> th.Tensor:
        """(B, F) -> (B, n, A)."""
        return self.actor.transform(features, self.actor.noise(features, n))[0]


@dataclass
class SVGDLoss(SamplerLoss):
    """
    Amortized Stein variational gradient descent (Haarnoja et al., 2017, equations 13 and 14).

    :param update_ratio: Share of the particles that is updated. The others are held fixed, and give the direction.
    :param kernel: The kernel between those two sets
    """

    update_ratio: float
    kernel: Kernel

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult:
        n_updated = int(self.n_particles * self.update_ratio)
        updated = self.particles(states.features, n_updated)
        with th.no_grad():
            fixed = self.particles(states.features, self.n_particles - n_updated)
        q_values, scores = q_and_scores(fixed, states, ent_coef)
        loss, metrics = self.stein_loss(updated, fixed, scores)
        particles = th.cat([fixed, updated.detach()], dim=1)
        metrics = particle_metrics(particles, q_values, ent_coef) | metrics
        # The factor ent_coef keeps the step's size steady while the temperature falls.
        return ActorResult(ent_coef * loss, particle_entropy(particles), metrics)

    def stein_loss(self, updated: th.Tensor, fixed: th.Tensor, scores: th.Tensor) -> tuple[th.Tensor, Metrics]:
        """The loss that moves ``updated`` (B, I, A), given ``fixed`` and their scores (B, J, A), and what to log."""
        with th.no_grad():
            kernel = self.kernel(fixed, updated)
            direction = stein_direction(scores, kernel)
        return -(direction * updated).sum(-1).mean(), {"bandwidth": kernel.bandwidth.mean()}


@dataclass
class AdversarialLoss(SamplerLoss):
    """
    RAS (Li et al., 2019): SAC's actor loss, with a discriminator's estimate in place of the density.

    :param discriminator: It learns from the particles first, and then judges them
    """

    discriminator: Discriminator

    def __call__(self, states: States, ent_coef: th.Tensor) -> Prelude:
        particles = self.particles(states.features, self.n_particles)
        loss = self.discriminator.loss(states.features.detach(), particles.detach())
        return Prelude(
            Loss("discriminator", self.discriminator.optimizer, loss), partial(self._judge, particles, states, ent_coef)
        )

    def _judge(self, particles: th.Tensor, states: States, ent_coef: th.Tensor) -> ActorResult:
        sample = squash(particles, self.discriminator.log_prob(states.features.detach(), particles))
        q_values = states.q(sample.actions)
        loss = -(q_values.mean() + ent_coef * sample.entropy().mean())
        particles = particles.detach()
        return ActorResult(loss, particle_entropy(particles), particle_metrics(particles, q_values.detach(), ent_coef))


def q_and_scores(particles: th.Tensor, states: States, ent_coef: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """Q (B, J) and ∇log π (B, J, A) at fixed particles before the tanh."""
    actions = particles.tanh().requires_grad_()
    q_values = states.q(actions)
    (q_gradient,) = th.autograd.grad(q_values.sum(), actions)
    return q_values.detach(), pre_squash_score(actions.detach(), q_gradient, ent_coef)


def particle_entropy(particles: th.Tensor) -> th.Tensor:
    """The sampler's mean entropy, estimated from its particles (B, K, A) before the tanh."""
    return squash(particles, log_prob=None).entropy().mean()


def particle_metrics(particles: th.Tensor, q_values: th.Tensor, ent_coef: th.Tensor) -> Metrics:
    """What is logged about particles (B, K, A), of which the first J have the Q-values (B, J)."""
    # A Gaussian fit, up to a constant, stands in for the sampler's density.
    fitted = squash(particles, standard_normal_log_prob(standardize(particles)[0]))
    assert fitted.log_prob is not None
    sample_sizes = Weighing.of(q_values, fitted.log_prob[:, : q_values.shape[1]], ent_coef).effective_sample_size()
    return {"particle_spread": fitted.actions.std(1).mean(), "effective_sample_size": sample_sizes.mean()}


@dataclass
class TransportLoss(SVGDLoss):
    """
    SVGD, which spreads the particles within each mode, and a force that carries them between modes, which SVGD cannot.

    The force comes from weighted pools of actions. These also give the policy's entropy, and the sampler's KL divergence from
    exp(Q / α), which the actor learns to predict for ``ResampledValue``.

    :param critic: The critics. The policy resamples by the lowest, also where SVGD follows their mean.
    :param n_pools: How many of the states get a pool
    """

    actor: ParticleActor
    critic: Critic
    n_pools: int

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult:
        particles, predicted_kl = self.actor.particles_and_kl(states.features)
        local_loss, metrics = self.within_modes(particles, states, ent_coef)

        few = partial(subsample, n=self.n_pools)
        particles, q = Particles(*map(few, particles)), partial(self.critic.lowest_of, few(states.critic_features))
        with th.no_grad():
            pool = self.actor.pool(particles)
            q_values = q(pool.actions)
            weighing = Weighing.of(q_values, pool.log_prob, ent_coef)
            kl = weighing.sampler_kl(pool.sampler_log_prob[:, : self.actor.n_components])
            if self.actor.margin.is_on:
                metrics |= self.costs_of_margin(states, ent_coef) | {"q_range": q_values.max() - q_values.min()}
        global_loss = self.between_modes(particles, pool, Tried(pool.actions, q_values, weighing), q, ent_coef)

        kl_loss = huber_loss(few(predicted_kl), kl, delta=LARGEST_KL_ERROR)
        loss = ent_coef * (local_loss + RELOCATION * global_loss) + kl_loss
        metrics |= {"sampler_kl": kl.mean(), "effective_sample_size": weighing.effective_sample_size().mean()}
        return ActorResult(loss, weighing.entropy().mean(), metrics)

    def within_modes(self, particles: Particles, states: States, ent_coef: th.Tensor) -> tuple[th.Tensor, Metrics]:
        """SVGD on draws from the particles. Its scores also fit their widths."""
        noise = self.actor.noise(states.features, self.n_particles)
        chosen = particles.choose(noise)
        draws, n_updated = chosen.one_each(noise[..., :-1]), int(self.n_particles * self.update_ratio)
        fixed = draws[:, n_updated:].detach()
        _, scores = q_and_scores(fixed, states, ent_coef)
        stein_loss, metrics = self.stein_loss(draws[:, :n_updated], fixed, scores)
        widths = width_loss(scores, fixed - chosen.means[:, n_updated:], chosen.log_stds[:, n_updated:])
        return stein_loss + widths.mean(), metrics | {"particle_spread": draws.tanh().std(1).mean()}

    def between_modes(self, particles: Particles, pool: Pool, tried: Tried, q: QFunction, ent_coef: th.Tensor) -> th.Tensor:
        """The pool's uniform actions become scouts, which call spare particles to the modes that are short of them."""
        n_own = self.actor.n_components
        scouts, q_values = climb(pool.actions[:, n_own:], q)
        with th.no_grad():
            scouted = Weighing.of(q_values, self.actor.as_pool(particles, scouts.atanh()).log_prob, ent_coef)
            weighing, log_weights = tried.weighing, scouted.log_weights
            if self.actor.margin.is_on:
                weighing, log_weights = lift_modes(tried, Tried(scouts, q_values, scouted), q, ent_coef, self.actor.margin())
            shortages = shortage(log_weights, weighing.log_partition())
            spare = is_spare(weighing.shares()[:, :n_own], particles.log_probs(pool.pre_squash[:, :n_own]))
        return relocation_loss(*particles, self.actor.homes, spare, scouts, shortages)

    def costs_of_margin(self, states: States, ent_coef: th.Tensor) -> Metrics:
        """The policy's own pools take more of the critics' passes, so half as many states get one."""
        few = partial(subsample, n=math.ceil(self.n_pools / 2))
        q = partial(self.critic.lowest_of, few(states.critic_features))
        with self.actor.as_when_acting():
            return route_costs(self.actor, few(states.features), q, ent_coef)
