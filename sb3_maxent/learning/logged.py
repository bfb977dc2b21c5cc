"""Learner parts for the logged transitions at the front of a batch."""

import math
from dataclasses import dataclass

import torch as th
from torch import nn

from sb3_maxent.functional.resampling import uniform_proposal
from sb3_maxent.learning.auxiliary import CriticPenalty, Reward
from sb3_maxent.learning.batch import RETURNS, Batch, Metrics, Number, Scalars, logged_part, logged_share
from sb3_maxent.networks.actors import ActionSample, Actor
from sb3_maxent.networks.actors.categorical import FORBIDDEN, Choices
from sb3_maxent.networks.critics import Critic, DiscreteCritic

# A controller that saturates logs actions at their bounds, which lie infinitely far out before the tanh.
LARGEST_CLONED = 0.995


@dataclass
class Cloning:
    """
    Behaviour cloning: -log π(a | s) of the logged actions.

    :param actor: The actor
    :param weight: The factor with which that is added to the actor's loss, for each logged transition, or None
    :param n_updates: For this many first updates it is the actor's only loss, and the temperature waits
    """

    actor: Actor
    weight: Number | None
    n_updates: int

    def __call__(self, batch: Batch) -> th.Tensor:
        logged, discrete = logged_part(batch), self.actor.codec.discrete
        choice, rest = logged.actions.tensor_split([0 if discrete is None else discrete.dim], dim=2)
        actions = th.cat([choice, rest.clamp(-LARGEST_CLONED, LARGEST_CLONED)], dim=2)
        return -self.actor.log_prob(self.actor.features(logged.observations), actions).mean()


class ImitationReward(Reward):
    """SQIL (Reddy et al., 2020): the demonstrations' rewards, which are all 1, and 0 for the agent's own transitions."""

    def __call__(self, batch: Batch) -> th.Tensor:
        rewards = logged_part(batch).rewards
        return nn.functional.pad(rewards, (0, len(batch.rewards) - len(rewards)))


@dataclass
class ConservativePenalty(CriticPenalty):
    """
    CQL (Kumar et al., 2020, equation 4): β · (log ∫ exp Q(s, a) da - Q(s, a_logged)) for each logged transition and critic.

    It lowers the values of the actions that look best, and raises those of the actions in the data.

    :param critic: The critics
    :param actor: The actor
    :param weight: β
    :param n_samples: Where the integral is no small sum, the actions from each of its three proposals
    :param is_calibrated: Whether the policy's values are lowered only as far as the logged return (Nakamoto et al., 2023)
    """

    critic: Critic
    actor: Actor
    weight: Number
    n_samples: int
    is_calibrated: bool

    def __call__(self, batch: Batch, scalars: Scalars) -> tuple[th.Tensor, Metrics]:
        logged = logged_part(batch)
        features = self.critic.features(logged.observations)
        floor = (scalars.reward_scale * logged.context[RETURNS]).unsqueeze(1) if self.is_calibrated else None
        is_small_sum = isinstance(self.critic, DiscreteCritic) and self.critic.codec.is_joint
        soft_maxima, logged_q = (self._by_sum if is_small_sum else self._by_sampling)(logged, features, floor)
        gaps = soft_maxima - logged_q  # (E, L)
        metrics = {"conservative_gap": gaps.mean(), "logged_q": logged_q.mean()}
        return self.weight * logged_share(batch) * gaps.mean(1).sum(), metrics

    def _by_sum(self, logged: Batch, features: th.Tensor, floor: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        table, allowed = self.critic.table(features), self.critic.allowed(features)  # type: ignore[operator]
        terms = _at_least(table, floor) if allowed is None else _at_least(table, floor).where(allowed, FORBIDDEN)
        return terms.logsumexp(2), (table * logged.actions.squeeze(1)).sum(2)

    def _by_sampling(self, logged: Batch, features: th.Tensor, floor: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        """Importance sampling, from the uniform distribution and from the policy in this state and the next."""
        with th.no_grad():
            # The next state's mask may allow what this one's forbids.
            is_masked = self.critic.allowed(features) is not None
            states = logged.observations, logged.observations if is_masked else logged.next_observations
            samples = [self._uniform(features), *(self.actor.draw(self.actor.features(obs), self.n_samples) for obs in states)]
            log_probs = th.cat([sample.log_prob for sample in samples], dim=1)  # type: ignore[misc]
        q_values = self.critic.values(features, th.cat([logged.actions, *(sample.actions for sample in samples)], dim=1))
        logged_q, uniform_q, policy_q = q_values.tensor_split([1, 1 + self.n_samples], dim=2)
        terms = th.cat([uniform_q, _at_least(policy_q, floor)], dim=2) - log_probs
        return terms.logsumexp(2) - math.log(terms.shape[2]), logged_q.squeeze(2)

    def _uniform(self, features: th.Tensor) -> ActionSample:
        discrete, continuous = self.critic.codec.discrete, self.critic.codec.continuous
        n_axes = 0 if continuous is None else continuous.dim
        actions, log_prob = uniform_proposal((len(features), self.n_samples, n_axes), features.device)
        if discrete is None:
            return ActionSample(actions, log_prob)
        logits = features.new_zeros(len(features), discrete.dim)
        chosen = Choices.of(discrete, logits, self.critic.allowed(features)).draw(self.n_samples)
        return ActionSample(th.cat([chosen.actions, actions], dim=2), log_prob + chosen.log_prob)  # type: ignore[operator]


def _at_least(q_values: th.Tensor, floor: th.Tensor | None) -> th.Tensor:
    return q_values if floor is None else q_values.maximum(floor)
