"""Soft actor-critic (Haarnoja et al., 2018b)."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.updating import Stats
from sb3_maxent.networks.actors import Actor, BoltzmannActor, CategoricalActor, GaussianActor


class SAC(MaxEntAlgorithm):
    """
    Soft actor-critic with a learned temperature, for continuous and discrete actions: a drop-in for SB3's ``SAC``.

    The arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.
    """

    def _default_actor(self) -> type[Actor]:
        return GaussianActor if isinstance(self.action_space, spaces.Box) else CategoricalActor

    def _check_actor(self) -> None:
        if not self.actor.has_density or isinstance(self.actor, BoltzmannActor):
            raise ValueError(
                f"{type(self).__name__} needs an actor with a density and weights of its own, which "
                f"{type(self.actor).__name__} is not. Use SQL with it, or GMMPolicy or LatentSpacePolicy here."
            )

    def _actor_loss(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        """E[ent_coef · log π - Q], equation 7."""
        features, critic_features = self.policy.features_for_actor_loss(obs)
        sample = self.actor.sample(features)
        assert sample.log_prob is not None
        stats["entropy"] = -sample.average(sample.log_prob.detach()).detach()
        return sample.average(ent_coef * sample.log_prob - self._actor_q(critic_features, sample.actions))
