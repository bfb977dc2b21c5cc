"""Munchausen's bonus (Vieillard et al., 2020): the agent is paid a share of the log probability of its own action."""

from dataclasses import dataclass

import torch as th

from sb3_maxent.learning.auxiliary import Bonus
from sb3_maxent.learning.batch import Batch, Number
from sb3_maxent.networks.actors import BoltzmannActor
from sb3_maxent.networks.critics import Critic, DiscreteCritic


@dataclass
class MunchausenBonus(Bonus):
    """
    m · max(α log π̄(a | s), l₀), where π̄ is the softmax of the target critics (equation 2).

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
