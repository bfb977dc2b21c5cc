"""Actors for discrete actions, whose expectations are exact sums."""

from abc import abstractmethod
from typing import NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.functional.routes import lifts
from sb3_maxent.networks.actors.base import ActionSample, Actor, TemperedActor
from sb3_maxent.networks.critics import DiscreteCritic, pessimistic
from sb3_maxent.spaces import MOST_JOINT_ACTIONS, DiscreteCodec, reversed_identity

# The logit of a forbidden action. It is finite, since an expectation multiplies it by its probability of zero.
FORBIDDEN = -1e30


class Choices(NamedTuple):
    """
    A distribution of discrete actions in each of B states: an independent softmax over each group of their code.

    :param codec: Their codec
    :param logits: (B, A)
    :param is_masked: Whether they obey masks
    """

    codec: DiscreteCodec
    logits: th.Tensor
    is_masked: bool = False

    @classmethod
    def of(cls, codec: DiscreteCodec, logits: th.Tensor, allowed: th.Tensor | None) -> "Choices":
        """The distribution over those entries of the code that are ``allowed`` (B, A), or over all."""
        return cls(codec, logits) if allowed is None else cls(codec, logits.where(allowed, FORBIDDEN), is_masked=True)

    @property
    def log_probs(self) -> th.Tensor:
        return th.cat([group.log_softmax(-1) for group in self.logits.split(self.codec.groups, dim=-1)], dim=-1)

    @property
    def probs(self) -> th.Tensor:
        return self.log_probs.exp()

    def uniform(self) -> "Choices":
        """The uniform distribution over what is allowed."""
        return self._replace(logits=th.where(self.logits > FORBIDDEN / 2, 0.0, FORBIDDEN))

    def _argmax(self, scores: th.Tensor) -> th.Tensor:
        return self.codec.one_hot([group.argmax(-1) for group in scores.split(self.codec.groups, dim=-1)])

    def entropy(self) -> th.Tensor:
        """(B,)."""
        log_probs = self.log_probs
        return -(log_probs.exp() * log_probs).sum(-1)

    def enumerate(self) -> ActionSample:
        """The whole distribution, for a Q that is linear in the code."""
        log_probs, (n_states, dim) = self.log_probs, self.logits.shape
        probs = log_probs.exp()
        if self.codec.is_joint and dim > MOST_JOINT_ACTIONS:
            # A plain identity matrix would make memory and time quadratic in the number of actions.
            every_action = reversed_identity(dim, probs.device).expand(n_states, -1, -1)
            return ActionSample(every_action, log_probs.flip(-1), weights=probs.flip(-1))
        if self.codec.is_joint:
            return ActionSample(self.variants(), log_probs, weights=probs)
        # Q and log π are both linear in the code, so the mean code stands for all actions at once.
        return ActionSample(probs.unsqueeze(1), (probs * log_probs).sum(-1, keepdim=True))

    def variants(self) -> th.Tensor:
        """For each entry of the code, an action that has it, (B, A, A). Where there are other groups, those are drawn."""
        identity = th.eye(self.codec.dim, device=self.logits.device)
        if self.codec.is_joint:
            return identity.expand(len(self.logits), -1, -1)
        is_own_group = th.block_diag(*(identity.new_ones(size, size) for size in self.codec.groups))
        return identity + (1 - is_own_group) * self.draw().actions

    def draw(self, n: int = 1) -> ActionSample:
        log_probs = self.log_probs.unsqueeze(1)
        gumbel = -log_probs.new_empty(len(log_probs), n, self.codec.dim).exponential_().log()
        scores = log_probs + gumbel
        # The noise can be infinite, however rarely.
        actions = self._argmax(scores.where(log_probs > FORBIDDEN / 2, FORBIDDEN) if self.is_masked else scores)
        return ActionSample(actions, (actions * log_probs).sum(-1))

    def mode(self) -> th.Tensor:
        return self._argmax(self.logits)

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        """(B, N, A) -> (B, N)."""
        return (actions * self.log_probs.unsqueeze(1)).sum(-1)


class DiscreteActor(Actor):
    """An actor whose distribution is given by logits."""

    codec: DiscreteCodec

    @abstractmethod
    def logits(self, features: th.Tensor) -> th.Tensor:
        """(B, F) -> (B, A), before any mask."""

    def choices(self, features: th.Tensor) -> Choices:
        return Choices.of(self.codec, self.logits(features), self.allowed(features))

    def enumerate(self, logits: th.Tensor) -> ActionSample:
        """The whole distribution that has these logits."""
        return Choices(self.codec, logits).enumerate()

    def sample(self, features: th.Tensor, n: int = 1) -> ActionSample:
        return self.enumerate(self.choices(features).logits)

    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        return self.choices(features).draw(n)

    def mode(self, features: th.Tensor) -> th.Tensor:
        return self.choices(features).mode()

    def log_prob(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.choices(features).log_prob(actions)


class CategoricalActor(DiscreteActor):
    """Discrete SAC's actor: a network gives the logits."""

    def build(self) -> None:
        self.network = self.make_network(self.features_dim, self.codec.dim)

    def logits(self, features: th.Tensor) -> th.Tensor:
        return self.network(features)


class BoltzmannActor(DiscreteActor, TemperedActor):
    """Exact soft Q-learning's policy, softmax(Q / ent_coef). It has no weights of its own."""

    def build(self, critic: DiscreteCritic) -> None:  # type: ignore[override]
        self.critic = critic

    def logits(self, features: th.Tensor) -> th.Tensor:
        return self._logits_of(self.critic.table(features))

    def choices(self, features: th.Tensor) -> Choices:
        return self.with_margin(self.plain_choices(features))

    def plain_choices(self, features: th.Tensor) -> Choices:
        """The softmax of Q / α."""
        return super().choices(features)

    def with_margin(self, plain: Choices) -> Choices:
        """Each allowed action is a mode of its own. Groups that choose apart share the margin, since their losses add up."""
        if not self.margin.is_on:
            return plain
        groups = plain.logits.detach().split(self.codec.groups, dim=-1)
        margin = self.margin() / self.current_ent_coef() / len(groups)
        return plain._replace(logits=plain.logits + th.cat([lifts(group, margin) for group in groups], dim=-1))

    def mode(self, features: th.Tensor) -> th.Tensor:
        return self.plain_choices(features).mode()

    def choices_under(self, critic: DiscreteCritic, obs: PyTorchObs) -> Choices:
        """The softmax that another critic, such as the target, would give."""
        features = critic.features(obs)
        return Choices.of(self.codec, self._logits_of(critic.table(features)), critic.allowed(features))

    def enumerate_under(self, critic: DiscreteCritic, obs: PyTorchObs) -> ActionSample:
        return self.enumerate(self.choices_under(critic, obs).logits)

    def _logits_of(self, table: th.Tensor) -> th.Tensor:
        return pessimistic(table, self.codec) / self.current_ent_coef()
