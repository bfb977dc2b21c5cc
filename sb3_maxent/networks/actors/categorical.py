"""Actors for discrete actions, whose expectations are exact sums."""

from abc import abstractmethod

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.networks.actors.base import ActionSample, Actor
from sb3_maxent.networks.actors.tempered import TemperedActor
from sb3_maxent.networks.critics import DiscreteCritic
from sb3_maxent.networks.mlp import make_mlp
from sb3_maxent.spaces import MOST_JOINT_ACTIONS, DiscreteCodec, reversed_identity


class DiscreteActor(Actor):
    """An independent softmax over each group of the action's code."""

    codec: DiscreteCodec

    @abstractmethod
    def logits(self, features: th.Tensor) -> th.Tensor:
        """(B, F) -> (B, A)."""

    def _log_softmax(self, logits: th.Tensor) -> th.Tensor:
        return th.cat([group.log_softmax(-1) for group in logits.split(self.codec.groups, dim=-1)], dim=-1)

    def _argmax(self, scores: th.Tensor) -> th.Tensor:
        return self.codec.one_hot([group.argmax(-1) for group in scores.split(self.codec.groups, dim=-1)])

    def enumerate(self, logits: th.Tensor) -> ActionSample:
        """The whole distribution that has these logits."""
        log_probs = self._log_softmax(logits)
        probs = log_probs.exp()
        if self.codec.is_joint and self.codec.dim > MOST_JOINT_ACTIONS:
            # A plain identity matrix would make memory and time quadratic in the number of actions.
            every_action = reversed_identity(self.codec.dim, logits.device).expand(len(logits), -1, -1)
            return ActionSample(every_action, log_probs.flip(-1), weights=probs.flip(-1))
        if self.codec.is_joint:
            every_action = th.eye(self.codec.dim, device=logits.device).expand(len(logits), -1, -1)
            return ActionSample(every_action, log_probs, weights=probs)
        # Q and log π are both linear in the code, so the mean code stands for all actions at once.
        return ActionSample(probs.unsqueeze(1), (probs * log_probs).sum(-1, keepdim=True))

    def sample(self, features: th.Tensor, n: int = 1) -> ActionSample:
        return self.enumerate(self.logits(features))

    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        log_probs = self._log_softmax(self.logits(features)).unsqueeze(1)
        gumbel = -log_probs.new_empty(len(features), n, self.codec.dim).exponential_().log()
        actions = self._argmax(log_probs + gumbel)
        return ActionSample(actions, (actions * log_probs).sum(-1))

    def mode(self, features: th.Tensor) -> th.Tensor:
        return self._argmax(self.logits(features))

    def log_prob(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return (actions * self._log_softmax(self.logits(features)).unsqueeze(1)).sum(-1)


class CategoricalActor(DiscreteActor):
    """Discrete SAC's actor: a network gives the logits."""

    def build(self) -> None:
        self.network = make_mlp(self.features_dim, self.codec.dim, self.net_arch, self.activation_fn)

    def logits(self, features: th.Tensor) -> th.Tensor:
        return self.network(features)


class BoltzmannActor(DiscreteActor, TemperedActor):
    """Exact soft Q-learning's policy, softmax(Q / ent_coef). It has no weights of its own."""

    def build(self, critic: DiscreteCritic) -> None:  # type: ignore[override]
        self.critic = critic

    def logits(self, features: th.Tensor) -> th.Tensor:
        return self._logits_of(self.critic.table(features))

    def enumerate_under(self, critic: DiscreteCritic, obs: PyTorchObs) -> ActionSample:
        """The policy that another critic, such as the target, would give."""
        return self.enumerate(self._logits_of(critic.table(critic.features(obs))))

    def _logits_of(self, table: th.Tensor) -> th.Tensor:
        # A minimum of sums does not split by component, but their mean does.
        return (table.amin(0) if self.codec.is_joint else table.mean(0)) / self.current_ent_coef()
