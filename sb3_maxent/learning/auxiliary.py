"""Learner parts beside the actor and the critics: further networks that learn, computed rewards, and penalties."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch as th
from torch.nn.functional import nll_loss

from sb3_maxent.learning.batch import Batch, Loss, Metrics, Number, Scalars
from sb3_maxent.networks.actors import BoltzmannActor
from sb3_maxent.networks.base_model import set_mode
from sb3_maxent.networks.critics import Critic, DiscreteCritic
from sb3_maxent.networks.skills import SkillClassifier
from sb3_maxent.networks.value import ValueEnsemble
from sb3_maxent.policies import MaxEntPolicy


@dataclass
class Auxiliary(ABC):
    """
    The step of a further network. It reads the batch of the source with its ``name``, or else the critics' batch.

    :param interval: Critic updates per step
    """

    name: ClassVar[str]
    #: Whether it comes before the critics' step. Otherwise it comes last.
    comes_first: ClassVar[bool] = False
    interval: int = field(default=1, kw_only=True)

    @abstractmethod
    def __call__(self, batch: Batch, scalars: Scalars) -> Loss:
        """The network's loss."""

    def after_step(self, scalars: Scalars) -> None:  # noqa: B027 (optional)
        """Called once the Learner has stepped its optimizer."""


@dataclass
class Reward(ABC):
    """Rewards that the critics learn from in place of the batch's. The Learner calls it without gradients."""

    @abstractmethod
    def __call__(self, batch: Batch) -> th.Tensor:
        """(B,), before ``reward_scale``."""


@dataclass
class Bonus(ABC):
    """What is added to the critics' target beside the reward. The Learner calls it without gradients."""

    @abstractmethod
    def __call__(self, batch: Batch, ent_coef: th.Tensor) -> th.Tensor:
        """(B,), in the critics' units."""


@dataclass
class CriticPenalty(ABC):
    """A term that is added to the critics' loss."""

    @abstractmethod
    def __call__(self, batch: Batch, scalars: Scalars) -> tuple[th.Tensor, Metrics]:
        """The term, and what to log."""


@dataclass
class ClassifierStep(Auxiliary):
    """DIAYN's classifier q(z | s') learns to name the skill. The context has ``skills`` and the plain ``next_states``."""

    name = "classifier"
    comes_first = True
    classifier: SkillClassifier

    def __call__(self, batch: Batch, scalars: Scalars) -> Loss:
        skills = batch.context["skills"]
        self.classifier.set_training_mode(True)
        log_probs = self.classifier(batch.context["next_states"])
        self.classifier.set_training_mode(False)
        accuracy = (log_probs.argmax(1) == skills).float().mean()
        return Loss(self.name, self.classifier.optimizer, nll_loss(log_probs, skills), {"classifier_accuracy": accuracy})


@dataclass
class SkillReward(Reward):
    """
    log q(z | s') - log p(z), under the classifier as it is now (Eysenbach et al., 2019, equation 3).

    :param classifier: q
    :param survival_bonus: Whether -log p(z) is included
    :param task_weight: The factor with which the environment's reward is added (Florensa et al., 2017)
    """

    classifier: SkillClassifier
    survival_bonus: bool
    task_weight: Number = 0.0

    def __call__(self, batch: Batch) -> th.Tensor:
        log_probs = self.classifier(batch.context["next_states"])
        rewards = log_probs.gather(1, batch.context["skills"].unsqueeze(1)).squeeze(1)
        rewards = rewards + math.log(log_probs.shape[1]) if self.survival_bonus else rewards
        return rewards + self.task_weight * batch.rewards


@dataclass
class EnsembleStep(Auxiliary):
    """
    VDS's members regress on r + γ Q̄_k(o', g, μ(o', g)), each with its own minibatch and target, and without entropy.

    The batch has K·B transitions. Its context has the ``lowest`` and the ``highest`` possible return.

    :param ensemble: The K members and their targets
    :param policy: The policy, whose deterministic action is μ
    :param n_target_moves: How often the critics' targets move between two of these steps
    """

    name = "ensemble"
    ensemble: ValueEnsemble
    policy: MaxEntPolicy
    n_target_moves: float

    def __call__(self, batch: Any, scalars: Scalars) -> Loss:
        with th.no_grad():
            next_actions = self.policy.greedy_actions(batch.next_observations)
            next_values = self.ensemble.own_values(batch.next_observations, next_actions, of_targets=True)
            targets = batch.backup(next_values, scalars.reward_scale).clamp(batch.context["lowest"], batch.context["highest"])
        set_mode(self.ensemble.members, True)
        error = (self.ensemble.own_values(batch.observations, batch.actions) - targets).square().mean()
        set_mode(self.ensemble.members, False)
        # The sum of the members' losses is minimized, and their mean is logged.
        return Loss(self.name, self.ensemble.optimizer, len(self.ensemble.members) * error, {"ensemble_loss": error})

    def after_step(self, scalars: Scalars) -> None:
        self.ensemble.move_targets(1 - (1 - scalars.tau) ** self.n_target_moves)


@dataclass
class MunchausenBonus(Bonus):
    """
    m · max(α log π̄(a | s), l₀), where π̄ is the softmax of the target critics (Vieillard et al., 2020, equation 2).

    Each policy is then held near the one before. At the fixed point it is soft Q-learning's for the temperature (1 - m) α,
    and the gaps between the values of actions are 1 / (1 - m) times as wide.

    :param actor: The policy
    :param critic_target: The target critics
    :param share: m
    :param lowest: l₀, which bounds the penalty for an action that the policy has given up
    """

    actor: BoltzmannActor
    critic_target: Critic
    share: Number
    lowest: float

    def __call__(self, batch: Batch, ent_coef: th.Tensor) -> th.Tensor:
        assert isinstance(self.critic_target, DiscreteCritic)
        log_prob = self.actor.choices_under(self.critic_target, batch.observations).log_prob(batch.actions).squeeze(1)
        return self.share * (ent_coef * log_prob).clamp(min=self.lowest)
