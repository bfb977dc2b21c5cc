"""
Soft actor-critic (Haarnoja et al., 2018b, algorithm 1). At each update, on a batch from replay:

    Q  ← regress on r + γ V(s'), where V(s') = Q̄(s', a') - α log π(a' | s')    equations 3 and 5
    π  ← minimize α log π(a | s) - Q(s, a)                                     equation 7
    α  ← steer the entropy to its target                                       equation 18
    Q̄  ← τ Q + (1 - τ) Q̄

The Learner takes these steps. This class chooses V and the actor's loss.
"""

import stable_baselines3
from gymnasium import spaces

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.learning.actor_losses import ActorLoss, ReparameterizedLoss
from sb3_maxent.learning.values import SoftValue, Value
from sb3_maxent.networks.actors import Actor, BoltzmannActor, CategoricalActor, GaussianActor, unwrapped
from sb3_maxent.spaces import is_continuous


@stable_baselines3.SAC.register
class SAC(MaxEntAlgorithm):
    """
    Soft actor-critic with a learned temperature, for continuous and discrete actions: a drop-in for SB3's ``SAC``.

    The arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.
    """

    def _make_value(self) -> Value:
        return SoftValue(self.actor, self.critic_target, self.n_target_critics)

    def _make_actor_loss(self) -> ActorLoss:
        return ReparameterizedLoss(self.actor)

    def _default_actor(self) -> type[Actor]:
        return usual_actor(self.action_space)

    def _check_actor(self) -> None:
        if not can_train(actor := unwrapped(self.actor)):
            raise ValueError(
                f"{type(self).__name__} needs an actor with a density and weights of its own, which "
                f"{type(actor).__name__} is not. Use SQL with it, or GMMPolicy or LatentSpacePolicy here."
            )


def usual_actor(action_space: spaces.Space) -> type[Actor]:
    """SAC's actor for a space."""
    return GaussianActor if is_continuous(action_space) else CategoricalActor


def can_train(actor: Actor) -> bool:
    """Whether SAC's loss applies: the actor needs a density, and weights of its own."""
    return actor.has_density and not isinstance(actor, BoltzmannActor)
