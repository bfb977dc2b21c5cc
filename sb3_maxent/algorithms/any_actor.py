"""A learner for algorithms that leave the choice of actor entirely to the user."""

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.algorithms.sql import SQL
from sb3_maxent.algorithms.updating import Stats
from sb3_maxent.networks.actors import ActionSample, BoltzmannActor


class AnyActorAlgorithm(SAC, SQL):
    """Updates as ``SAC`` does, or as ``SQL`` if the actor has no density or no weights of its own."""

    @property
    def _learner(self) -> type[SAC] | type[SQL]:
        return SAC if self.actor.has_density and not isinstance(self.actor, BoltzmannActor) else SQL

    @property
    def _uses_importance_sampling(self) -> bool:
        return self._learner is SQL and super()._uses_importance_sampling

    def _check_actor(self) -> None:
        self._learner._check_actor(self)

    def _value_sample(self, obs: PyTorchObs) -> ActionSample:
        return self._learner._value_sample(self, obs)

    def _update_actor(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> None:
        self._learner._update_actor(self, obs, ent_coef, stats)

    def _actor_loss(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        return self._learner._actor_loss(self, obs, ent_coef, stats)
