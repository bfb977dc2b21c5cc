"""The Learner part that trains SQL's default sampler."""

from dataclasses import dataclass
from functools import partial

import torch as th
from torch.nn.functional import huber_loss

from sb3_maxent.functional.resampling import Weighing
from sb3_maxent.functional.transport import climb, is_spare, relocation_loss, shortage, width_loss
from sb3_maxent.learning.actor_losses import ActorResult, States
from sb3_maxent.learning.batch import Metrics, subsample
from sb3_maxent.learning.samplers import SVGDLoss, q_and_scores
from sb3_maxent.networks.actors.particles import ParticleActor, Particles, Pool, QFunction
from sb3_maxent.networks.critics import Critic

# The scouts' pull. It has to outweigh SVGD, which holds a particle back as it leaves its mode.
RELOCATION = 5.0
# In nats. The KL starts out huge, and Adam would remember such gradients, and take tiny steps, for thousands of updates.
LARGEST_KL_ERROR = 2.0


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
            weighing = pool.weigh(q, ent_coef)
            kl = weighing.sampler_kl(pool.sampler_log_prob[:, : self.actor.n_components])
        global_loss = self.between_modes(particles, pool, weighing, q, ent_coef)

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

    def between_modes(
        self, particles: Particles, pool: Pool, weighing: Weighing, q: QFunction, ent_coef: th.Tensor
    ) -> th.Tensor:
        """The pool's uniform actions become scouts, which call spare particles to the modes that are short of them."""
        n_own = self.actor.n_components
        scouts, q_values = climb(pool.actions[:, n_own:], q)
        with th.no_grad():
            log_weights = q_values / ent_coef - self.actor.as_pool(particles, scouts.atanh()).log_prob
            shortages = shortage(log_weights, weighing.log_partition())
            spare = is_spare(weighing.shares()[:, :n_own], particles.log_probs(pool.pre_squash[:, :n_own]))
        return relocation_loss(*particles, self.actor.homes, spare, scouts, shortages)
