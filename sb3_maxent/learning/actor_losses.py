"""Learner parts that train an actor with a density towards exp(Q / α). Those for samplers are in ``samplers``."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch as th

from sb3_maxent.functional.densities import standard_normal_log_prob
from sb3_maxent.learning.batch import Loss, Metrics, PyTorchObs
from sb3_maxent.networks.actors import ActionSample, Actor, ContinuousActor
from sb3_maxent.networks.actors.base import squash
from sb3_maxent.networks.value import ValueNet


class States(NamedTuple):
    """
    B states, as an actor's loss needs them.

    :param observations: Their observations
    :param features: The actor's encoding of them, (B, F)
    :param critic_features: The critic's, which carries no gradient
    :param q: The Q that the actor climbs in these states, from actions (B, N, A) to values (B, N)
    """

    observations: PyTorchObs
    features: th.Tensor
    critic_features: th.Tensor
    q: Callable[[th.Tensor], th.Tensor]


class ActorResult(NamedTuple):
    """
    :param loss: The scalar that the actor minimizes, or None if it has no weights
    :param entropy: The policy's mean entropy, which a learned temperature needs
    :param metrics: What else to log
    :param others: The losses of further optimizers, which step after the actor's
    """

    loss: th.Tensor | None
    entropy: th.Tensor | None
    metrics: Metrics = {}  # noqa: RUF012 (never written to)
    others: tuple[Loss, ...] = ()


class Prelude(NamedTuple):
    """
    What a part returns in place of its result if another network must first learn from the same actions.

    :param loss: That network's loss
    :param then: Gives the result, once the Learner has taken that step
    """

    loss: Loss
    then: Callable[[], ActorResult]


@dataclass
class ActorLoss:
    """
    A way to improve the actor. A subclass supplies ``__call__``.

    :param actor: The actor
    :param n_states: How many of a batch's states it gets, or None for all
    """

    #: Whether its prelude is the loss of a value network, which steps in every update
    trains_value: ClassVar[bool] = False
    actor: Actor
    n_states: int | None = field(default=None, kw_only=True)

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult | Prelude:
        raise NotImplementedError("An algorithm must return its actor's loss from _make_actor_loss: see docs/architecture.md.")


class ReparameterizedLoss(ActorLoss):
    """E[α log π - Q], with the gradient passing through the actions (Haarnoja et al., 2018b, equation 7)."""

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult:
        sample = self.actor.sample(states.features)
        assert sample.log_prob is not None
        loss = sample.average(ent_coef * sample.log_prob - states.q(sample.actions))
        return ActorResult(loss, entropy=-sample.average(sample.log_prob))


class NoLoss(ActorLoss):
    """For the softmax of Q, which is optimal as it is. Only its entropy is needed."""

    def __call__(self, states: States, ent_coef: th.Tensor) -> ActorResult:
        with th.no_grad():
            return ActorResult(None, self.actor.sample(states.features).entropy().mean())


@dataclass
class ValueNetLoss(ActorLoss):
    """
    The first SAC's losses of the actor and of the value network (Haarnoja et al., 2018a, equations 12 and 5).

    :param value_net: The value network
    :param shares_features: Whether it reads the critic's features
    :param has_normal_prior: Whether the divergence from N(0, I) is penalized, in place of rewarding entropy
    :param reparameterize: Whether the actor's gradient passes through the critic, or is the likelihood-ratio estimate
    """

    trains_value = True
    value_net: ValueNet
    shares_features: bool
    has_normal_prior: bool
    reparameterize: bool

    def __call__(self, states: States, ent_coef: th.Tensor) -> Prelude:
        sample = self.actor.sample(states.features) if self.reparameterize else self._scored_draw(states.features)
        assert sample.log_prob is not None
        log_prior = standard_normal_log_prob(sample.actions) if self.has_normal_prior else 0.0
        soft_q = sample.expect(states.q(sample.actions) - ent_coef * (sample.log_prob - log_prior))

        value = self.value_net.value(states.critic_features) if self.shares_features else self.value_net(states.observations)
        advantage = soft_q.detach() - value
        value_loss = Loss("value", self.value_net.optimizer, 0.5 * advantage.square().mean())
        objective = soft_q if self.reparameterize else sample.expect(sample.log_prob) * advantage.detach()
        return Prelude(value_loss, lambda: ActorResult(-objective.mean(), sample.entropy().mean()))

    def _scored_draw(self, features: th.Tensor) -> ActionSample:
        """One action that carries no gradient, with a log density that does."""
        if not isinstance(self.actor, ContinuousActor):
            return self.actor.draw(features)
        with th.no_grad():
            pre_squash, _ = self.actor.transform(features, self.actor.noise(features, 1))
        return squash(pre_squash, self.actor.pre_squash_log_prob(features, pre_squash))
