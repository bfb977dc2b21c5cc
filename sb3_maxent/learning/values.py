"""Learner parts that give the soft value V(s') of the next state, on which the critics' targets rest."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch as th

from sb3_maxent.functional.resampling import Weighing, fitted_proposal, uniform_proposal
from sb3_maxent.functional.values import mean_bonus
from sb3_maxent.learning.batch import Batch, Metrics, PyTorchObs
from sb3_maxent.networks.actors import ActionSample, Actor, BoltzmannActor, DiscreteActor, ParticleActor
from sb3_maxent.networks.actors.base import squash
from sb3_maxent.networks.critics import Critic, DiscreteCritic, NextActions
from sb3_maxent.networks.value import ValueNet
from sb3_maxent.observations import n_rows


class NextValue(NamedTuple):
    """
    :param values: V(s'), (B,)
    :param actions: The actions at which the target critics were asked, (B, N, A). Batch norm needs them.
    :param outputs: The target critics' outputs there, (E, B, N, O), if V came from them. Categorical critics need them.
    :param metrics: What to log
    :param enumerated: The actions' probabilities and bonuses, if they were not drawn. Categorical critics need them.
    """

    values: th.Tensor
    actions: th.Tensor
    outputs: th.Tensor | None
    metrics: Metrics
    enumerated: NextActions | None = None


@dataclass
class Value(ABC):
    """A way to find soft values. The Learner calls it without gradients."""

    @abstractmethod
    def __call__(self, batch: Batch, ent_coef: th.Tensor) -> NextValue:
        """The value of the batch's next states under the target networks."""

    @abstractmethod
    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        """The value of any states under the online networks, (B,), for inspection and composition."""


@dataclass
class SoftValue(Value):
    """
    V = E[Q] + α H under the actor, with Q the lowest of the target critics (Haarnoja et al., 2018b, equation 3).

    A subclass changes the actions in ``sample``, or what is made of their Q-values in ``combine``.

    :param actor: The policy
    :param critic_target: The target critics
    :param n_target_critics: Size of the random subset of them that is asked, as in REDQ, or None for all
    :param has_entropy: Whether V includes α H. Without it, the entropy only keeps the actor wide.
    :param is_centered: Whether the targets count α H only by its difference from the batch's mean
    """

    actor: Actor
    critic_target: Critic
    n_target_critics: int | None
    has_entropy: bool = field(default=True, kw_only=True)
    is_centered: bool = field(default=False, kw_only=True)

    def __call__(self, batch: Batch, ent_coef: th.Tensor) -> NextValue:
        sample = self.sample(batch.next_observations)
        q_values, outputs = self.target_q(batch, sample.actions)
        values, metrics = self.combine(sample, q_values, ent_coef)
        if self.is_centered:
            values = values - mean_bonus(values - sample.expect(q_values), batch.discounts)
        if sample.weights is None or sample.log_prob is None:
            return NextValue(values, sample.actions, outputs, metrics)
        bonuses = -ent_coef * sample.log_prob if self.has_entropy else th.zeros_like(sample.log_prob)
        return NextValue(values, sample.actions, outputs, metrics, NextActions(sample.weights, bonuses))

    def target_q(self, batch: Batch, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The lowest target Q (B, N) of actions in the batch's next states, and the outputs (E, B, N, O) behind it."""
        outputs = self.critic_target.td_outputs(batch.next_observations, actions, batch.observations, batch.actions)
        if self.n_target_critics is not None:
            outputs = outputs[th.randperm(len(outputs), device=outputs.device)[: self.n_target_critics]]
        return self.critic_target.pessimistic_value(outputs), outputs

    def sample(self, obs: PyTorchObs) -> ActionSample:
        """The actions at which the target critics are asked: all discrete ones, or one draw."""
        features = self.actor.features(obs)
        return self.actor.sample(features) if isinstance(self.actor, DiscreteActor) else self.actor.draw(features)

    def combine(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor) -> tuple[th.Tensor, Metrics]:
        """The Q-values (B, N) of a sample's actions -> V, (B,), and what to log."""
        expected_q = sample.expect(q_values)
        return th.addcmul(expected_q, ent_coef, sample.entropy()) if self.has_entropy else expected_q, {}

    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        sample = self.actor.sample(self.actor.features(obs), n_samples)
        return sample.expect(critic.lowest(obs, sample.actions)) + ent_coef * sample.entropy()


@dataclass
class UniformPriorValue(SoftValue):
    """V = E[Q] - α KL(π ‖ uniform), for discrete actions. Unlike α H, that never pays for drawing an episode out."""

    def sample(self, obs: PyTorchObs) -> ActionSample:
        sample = super().sample(obs)
        assert sample.log_prob is not None
        return sample._replace(log_prob=sample.log_prob + self.actor.codec.max_entropy)

    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        return super().estimate(critic, obs, n_samples, ent_coef) - ent_coef * self.actor.codec.max_entropy


@dataclass
class SamplerValue(SoftValue):
    """
    The same value for a sampler that may have no density.

    :param n_samples: Actions from which its entropy is then estimated
    """

    n_samples: int

    def sample(self, obs: PyTorchObs) -> ActionSample:
        sample = self.actor.draw(self.actor.features(obs), 1 if self.actor.has_density else self.n_samples)
        # All actions serve the entropy, and the first serves Q. A lone action's entropy is minus its log_prob.
        entropy = sample.entropy()
        return ActionSample(sample.actions[:, :1], log_prob=-entropy.unsqueeze(1))


@dataclass
class ResampledValue(SoftValue):
    """
    The value of the resampled policy, V = α log ∫ exp(Q / α) da.

    A pool for every state would cost 20 passes of the critics. But V = E[Q] + α H + α KL under the sampler, and the actor has
    learned that KL from a few pools. So one action per state is enough.

    :param n_samples: Actions per state at which Q and the sampler's density are taken
    """

    actor: ParticleActor
    n_samples: int

    def sample(self, obs: PyTorchObs) -> ActionSample:
        features = self.actor.features(obs)
        particles, kl = self.actor.particles_and_kl(features)
        pre_squash = particles.draw(self.actor.noise(features, self.n_samples))
        return squash(pre_squash, particles.log_prob(pre_squash) - kl.unsqueeze(1))

    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        features, q = self.actor.features(obs), partial(critic.lowest_of, critic.features(obs))
        pools = (self.actor.pool(self.actor.proposals(features)) for _ in range(math.ceil(n_samples / self.actor.pool_size)))
        return ent_coef * th.stack([self.actor.weigh(pool, q, ent_coef).soft_value() for pool in pools]).mean(0)


@dataclass
class ImportanceValue(SoftValue):
    """
    V = α log ∫ exp(Q / α) da, by importance sampling (Haarnoja et al., 2017, equation 10).

    :param n_samples: Actions per state
    :param is_fitted: Whether the proposal is fitted to the sampler, and not uniform
    """

    n_samples: int
    is_fitted: bool

    def sample(self, obs: PyTorchObs) -> ActionSample:
        return self._propose(obs, self.n_samples)

    def combine(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor) -> tuple[th.Tensor, Metrics]:
        assert sample.log_prob is not None
        weighing = Weighing.of(q_values, sample.log_prob, ent_coef)
        return ent_coef * weighing.log_partition(), {"effective_sample_size": weighing.effective_sample_size().mean()}

    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        sample = self._propose(obs, n_samples)
        return self.combine(sample, critic.lowest(obs, sample.actions), ent_coef)[0]

    def _propose(self, obs: PyTorchObs, n_samples: int) -> ActionSample:
        if not self.is_fitted:
            return ActionSample(*uniform_proposal((n_rows(obs), n_samples, self.actor.codec.dim), self.actor.device))
        pre_squash = self.actor.draw(self.actor.features(obs), n_samples).pre_squash
        assert pre_squash is not None
        return ActionSample(*fitted_proposal(pre_squash, n_samples))


@dataclass
class BoltzmannValue(SoftValue):
    """
    The exact value of discrete actions. Under the target's own softmax, E[Q] + α H is α logsumexp(Q / α).

    :param chooser: The critic whose softmax is the next policy: the target, or the online one for double Q-learning
    """

    actor: BoltzmannActor
    chooser: Critic

    def sample(self, obs: PyTorchObs) -> ActionSample:
        assert isinstance(self.chooser, DiscreteCritic)
        return self.actor.enumerate_under(self.chooser, obs)


@dataclass
class NetworkValue(Value):
    """
    The value that a network of its own has learned (Haarnoja et al., 2018a, equation 8).

    :param value_net: That network
    :param value_net_target: Its target
    """

    value_net: ValueNet
    value_net_target: ValueNet

    def __call__(self, batch: Batch, ent_coef: th.Tensor) -> NextValue:
        return NextValue(self.value_net_target(batch.next_observations), batch.actions, None, {})

    def estimate(self, critic: Critic, obs: PyTorchObs, n_samples: int, ent_coef: th.Tensor) -> th.Tensor:
        return self.value_net(obs)
