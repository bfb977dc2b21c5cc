"""Soft Q imitation learning (Reddy et al., 2020): the reward is 1 in the demonstrations, and 0 in the agent's own steps."""

from dataclasses import replace
from typing import Any

from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_maxent.algorithms.any_actor import AnyActor
from sb3_maxent.learning.learner import Learner
from sb3_maxent.learning.logged import ImitationReward
from sb3_maxent.networks.actors import Actor, BoltzmannActor
from sb3_maxent.spaces import is_continuous


class SQIL(AnyActor):
    """
    Imitates the demonstrations in its ``dataset``, and learns to return to their states. It ignores all rewards.

    Discrete actions come from the softmax of Q, as in the paper, and continuous ones from SAC's Gaussian. With another
    ``actor_class`` it updates as ``SAC`` does, or as ``SQL`` for the actors that only that can train. The arguments are
    those of ``SQL``.
    """

    needs_dataset = True
    logged_reward = 1.0

    def _make_learner(self) -> Learner:
        return replace(super()._make_learner(), reward=ImitationReward())

    def _default_actor(self) -> type[Actor]:
        return super()._default_actor() if is_continuous(self.action_space) else BoltzmannActor

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._check_rewards(self.env)
        if self.dataset_share == 1:
            raise ValueError("SQIL learns from the difference between demonstrations and its own steps. Lower dataset_share.")

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        self._check_rewards(env)
        super().set_env(env, force_reset)

    def _check_rewards(self, env: Any) -> None:
        if isinstance(self.reward_scale, str) or getattr(unwrap_vec_normalize(env), "norm_reward", False):
            raise ValueError(
                "reward_scale='auto' and VecNormalize's norm_reward follow the env's rewards, which SQIL ignores. Drop them."
            )
