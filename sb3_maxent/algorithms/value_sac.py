"""The first soft actor-critic (Haarnoja et al., 2018a), which learns the soft value with a network of its own."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs

from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.algorithms.updating import Batch, Stats, minimize
from sb3_maxent.checks import check_choice, check_flag
from sb3_maxent.functional.densities import standard_normal_log_prob
from sb3_maxent.networks.actors import ActionSample, ContinuousActor
from sb3_maxent.networks.actors.base import squash
from sb3_maxent.networks.critics import Target
from sb3_maxent.networks.value import ValueNet


class ValueSAC(SAC):
    """
    SAC with a state-value network, whose target replaces the target critics.

    Further arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.

    :param policy: The policy's name or class
    :param env: The environment, or its Gymnasium id
    :param ent_coef: The temperature. The paper fixes it at 1 and tunes ``reward_scale``; ``"auto"`` works too.
    :param action_prior: ``"uniform"`` rewards entropy. ``"normal"`` penalizes the divergence from N(0, I) instead.
    :param reparameterize: Whether the actor's gradient passes through the critic, or is the likelihood-ratio estimate
    """

    value_net: ValueNet
    value_net_target: ValueNet

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        ent_coef: str | float = 1.0,
        action_prior: str = "uniform",
        reparameterize: bool = True,
        **kwargs: Any,
    ) -> None:
        self.action_prior = action_prior
        self.reparameterize = reparameterize
        super().__init__(policy, env, *args, **kwargs, ent_coef=ent_coef)  # type: ignore[misc]

    def _policy_arguments(self) -> dict[str, Any]:
        return {**super()._policy_arguments(), "with_value_net": True}

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("reparameterize", self.reparameterize)
        self.action_prior = check_choice("action_prior", self.action_prior, ("uniform", "normal"))
        if self.action_prior == "normal" and not isinstance(self.action_space, spaces.Box):
            raise ValueError("action_prior='normal' needs continuous actions. Use 'uniform'.")
        if self.n_target_critics is not None or self.policy_kwargs.get("batch_norm"):
            raise ValueError("n_target_critics and batch_norm need target critics, which ValueSAC lacks. Use SAC.")

    def _critic_outputs_and_target(self, batch: Batch, ent_coef: th.Tensor, stats: Stats) -> tuple[th.Tensor, Target]:
        """Equation 8."""
        with th.no_grad():
            target = Target(batch.backup(self.value_net_target(batch.next_observations)), batch.discounts)
        return self.critic.outputs(self.critic.features(batch.observations), batch.actions), target

    def _actor_loss(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        """Equation 12. The same actions give the value network its target, so its step is taken here too."""
        features, critic_features = self.policy.features_for_actor_loss(obs)
        sample = self.actor.sample(features) if self.reparameterize else self._scored_draw(features)
        assert sample.log_prob is not None
        log_prior = standard_normal_log_prob(sample.actions) if self.action_prior == "normal" else 0.0
        soft_q = self._actor_q(critic_features, sample.actions) - ent_coef * (sample.log_prob - log_prior)
        stats["entropy"] = sample.entropy().mean().detach()

        value = self.value_net.value(critic_features) if self.policy.share_features_extractor else self.value_net(obs)
        advantage = sample.expect(soft_q).detach() - value
        stats["value_loss"] = minimize(self.value_net, 0.5 * advantage.square().mean())  # Equation 5
        if self.reparameterize:
            return -sample.expect(soft_q).mean()
        return -(sample.expect(sample.log_prob) * advantage.detach()).mean()

    def _scored_draw(self, features: th.Tensor) -> ActionSample:
        """One action that carries no gradient, with a log density that does."""
        if not isinstance(self.actor, ContinuousActor):
            return self.actor.draw(features)
        with th.no_grad():
            pre_squash, _ = self.actor.transform(features, self.actor.noise(features, 1))
        return squash(pre_squash, self.actor.pre_squash_log_prob(features, pre_squash))

    def _estimate_soft_value(self, obs: PyTorchObs, n_samples: int) -> th.Tensor:
        return self.value_net(obs)
