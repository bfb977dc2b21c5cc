"""The first soft actor-critic (Haarnoja et al., 2018a), which learns the soft value with a network of its own."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.algorithms.shell import network_attribute
from sb3_maxent.checks import check_choice, check_flag
from sb3_maxent.learning.actor_losses import ActorLoss, ValueNetLoss
from sb3_maxent.learning.values import NetworkValue, Value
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

    value_net: ValueNet = network_attribute("value_net")
    value_net_target: ValueNet = network_attribute("value_net_target")
    has_all_features = False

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

    def _make_value(self) -> Value:
        return NetworkValue(self.value_net, self.value_net_target)

    def _make_actor_loss(self) -> ActorLoss:
        shares_features, has_normal_prior = self.policy.share_features_extractor, self.action_prior == "normal"
        return ValueNetLoss(self.actor, self.value_net, shares_features, has_normal_prior, self.reparameterize)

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
        if self.policy_kwargs.get("n_quantiles") is not None:
            raise ValueError("n_quantiles needs the next state's distribution, but ValueSAC learns only its value. Use SAC.")
