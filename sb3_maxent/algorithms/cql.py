"""
Conservative Q-learning (Kumar et al., 2020, algorithm 1): SAC, whose critics also minimize on logged transitions

    β · (log ∫ exp Q(s, a) da - Q(s, a_logged))    equation 4

Without that, the actor finds actions whose values are too high, and no new experience corrects them.
"""

from dataclasses import replace
from typing import Any

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.checks import check_count, check_flag, check_number
from sb3_maxent.learning.learner import Learner
from sb3_maxent.learning.logged import ConservativePenalty


class CQL(SAC):
    """
    SAC for logged data, with critics that distrust the actions which the data lacks. It needs a ``dataset``.

    Further arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.

    :param policy: The policy's name or class
    :param env: The environment or its Gymnasium id, or None if the dataset has spaces
    :param conservative_weight: β, against half the squared Bellman error. Larger values keep the policy nearer to the data.
    :param n_action_samples: For continuous actions, the draws from each of the integral's three proposals
    :param calibrated: Whether the policy's values are lowered only as far as the logged returns, as in Cal-QL. That avoids a
        fall in return when training goes online.
    :param backup_entropy: Whether targets include the entropy bonus. As in the paper, they do not by default.
    """

    needs_dataset = True

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        conservative_weight: float = 5.0,
        n_action_samples: int = 10,
        calibrated: bool = False,
        backup_entropy: bool = False,
        **kwargs: Any,
    ) -> None:
        self.conservative_weight = conservative_weight
        self.n_action_samples = n_action_samples
        self.calibrated = calibrated
        super().__init__(policy, env, *args, backup_entropy=backup_entropy, **kwargs)

    @property
    def _needs_returns(self) -> bool:
        return self.calibrated

    def _make_learner(self) -> Learner:
        settings = self._as_input("conservative_weight"), self.n_action_samples, self.calibrated
        return replace(super()._make_learner(), critic_penalty=ConservativePenalty(self.critic, self.actor, *settings))

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.policy_kwargs.get("n_quantiles") is not None:
            raise ValueError("The loss of n_quantiles has a bounded slope, which CQL's penalty would outweigh. Leave it out.")
        check_number("conservative_weight", self.conservative_weight, low=0)
        self.n_action_samples = check_count("n_action_samples", self.n_action_samples)
        check_flag("calibrated", self.calibrated)
