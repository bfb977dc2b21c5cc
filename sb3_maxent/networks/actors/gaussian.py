"""Squashed Gaussian actors. Their layers have SB3's names, so that its saved weights fit."""

from functools import cached_property
from typing import Any, ClassVar

import torch as th
from stable_baselines3 import sac
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution, StateDependentNoiseDistribution
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.checks import is_replaced
from sb3_maxent.functional.densities import normal_log_prob, squashed_normal_log_prob, standard_normal_log_prob
from sb3_maxent.networks.actors.base import ActionSample, ContinuousActor, bounded_log_std


@sac.policies.Actor.register
class GaussianActor(ContinuousActor):
    """u = μ(s) + σ(s) ε."""

    mu: nn.Module
    log_std: nn.Module | nn.Parameter
    use_sde: ClassVar[bool] = False
    usual_distribution: ClassVar[type] = SquashedDiagGaussianDistribution

    def build(self, log_std_init: float = -3, use_expln: bool = False, clip_mean: float = 2.0) -> None:
        """The arguments are those of :class:`StateDependentNoiseActor`. As in SB3, they matter only with gSDE."""
        latent_dim = self._build_trunk()
        self.mu = nn.Linear(latent_dim, self.codec.dim)
        self.log_std = nn.Linear(latent_dim, self.codec.dim)

    def _build_trunk(self) -> int:
        self.latent_pi = self.make_network(self.features_dim, None)
        return self.net_arch[-1] if self.net_arch else self.features_dim

    def mean_and_log_std(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """(B, F) -> twice (B, A)."""
        latent = self.latent_pi(features)
        return self.mu(latent), bounded_log_std(self.log_std(latent))  # type: ignore[operator]

    def transform(self, features: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        mean, log_std = self.mean_and_log_std(features)
        pre_squash = th.addcmul(mean.unsqueeze(1), log_std.exp().unsqueeze(1), noise)
        return pre_squash, standard_normal_log_prob(noise) - log_std.sum(-1, keepdim=True)

    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        mean, log_std = (moment.unsqueeze(1) for moment in self.mean_and_log_std(features))
        noise = self.noise(features, n)
        pre_squash = th.addcmul(mean, log_std.exp(), noise)
        return ActionSample(pre_squash.tanh(), squashed_normal_log_prob(pre_squash, noise, log_std), pre_squash=pre_squash)

    def act(self, features: th.Tensor, noise: th.Tensor) -> th.Tensor:
        mean, log_std = self.mean_and_log_std(features)
        return th.addcmul(mean, log_std.exp(), noise).tanh()

    def pre_squash_log_prob(self, features: th.Tensor, pre_squash: th.Tensor) -> th.Tensor:
        return self.invert(features, pre_squash)[1]

    def invert(self, features: th.Tensor, pre_squash: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The inverse of ``transform``: u (B, N, A) -> its noise (B, N, A) and its log density (B, N)."""
        mean, log_std = (moment.unsqueeze(1) for moment in self.mean_and_log_std(features))
        return (pre_squash - mean) * th.exp(-log_std), normal_log_prob(pre_squash, mean, log_std)

    def mode(self, features: th.Tensor) -> th.Tensor:
        return self.mu(self.latent_pi(features)).tanh()

    # SB3's members

    @cached_property
    def action_dist(self) -> Any:
        return SquashedDiagGaussianDistribution(self.codec.dim)

    @property
    def has_custom_distribution(self) -> bool:
        """Whether the user has changed ``action_dist`` or ``get_action_dist_params``, which actions then come from."""
        distribution = vars(self).get("action_dist")
        is_usual = distribution is None or (
            type(distribution) is self.usual_distribution and "sample" not in vars(distribution)
        )
        return not is_usual or is_replaced(self, "get_action_dist_params")

    def get_action_dist_params(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor, dict[str, th.Tensor]]:
        """The mean and log standard deviation before the tanh, and what else ``action_dist`` needs."""
        return *self.mean_and_log_std(self.features(obs)), {}

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        if not self.has_custom_distribution:
            return super().forward(obs, deterministic)
        mean, log_std, others = self.get_action_dist_params(obs)
        return self.codec.decode(self.action_dist.actions_from_params(mean, log_std, deterministic=deterministic, **others))

    def action_log_prob(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor | None]:
        if not self.has_custom_distribution:
            return super().action_log_prob(obs)
        mean, log_std, others = self.get_action_dist_params(obs)
        actions, log_prob = self.action_dist.log_prob_from_params(mean, log_std, **others)
        return self.codec.decode(actions), log_prob


class StateDependentNoiseActor(GaussianActor):
    """
    gSDE (Raffin et al., 2021): exploration adds a random linear function of the last hidden layer, kept for many steps.

    In any one state that noise is Gaussian, so the losses draw from that Gaussian, independently for each state.
    """

    log_std: nn.Parameter
    use_sde = True
    usual_distribution = StateDependentNoiseDistribution

    def build(self, log_std_init: float = -3, use_expln: bool = False, clip_mean: float = 2.0) -> None:
        """
        :param log_std_init: Initial log standard deviation of the noise function's weights
        :param use_expln: Whether that deviation grows logarithmically, not exponentially, above 1
        :param clip_mean: Bound on the mean before the tanh, or 0 for none
        """
        self.action_dist = StateDependentNoiseDistribution(
            self.codec.dim, use_expln=use_expln, squash_output=True, learn_features=True
        )
        with th.no_grad():
            mean_layer, self.log_std = self.action_dist.proba_distribution_net(self._build_trunk(), log_std_init)
        self.mu = nn.Sequential(mean_layer, nn.Hardtanh(-clip_mean, clip_mean)) if clip_mean > 0 else mean_layer

    def get_std(self) -> th.Tensor:
        """Standard deviation of each weight of the noise function."""
        return self.action_dist.get_std(self.log_std)

    def reset_noise(self, batch_size: int = 1) -> None:
        """Draw a new noise function for each of ``batch_size`` environments."""
        # Only a custom distribution's losses draw from this function, and so need its gradient.
        with th.set_grad_enabled(self.has_custom_distribution):
            self.action_dist.sample_weights(self.log_std, batch_size)

    def get_action_dist_params(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor, dict[str, th.Tensor]]:
        latent = self.latent_pi(self.features(obs))
        return self.mu(latent), self.log_std, {"latent_sde": latent}

    def mean_and_log_std(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        latent = self.latent_pi(features)
        variance = latent.square() @ self.get_std().square() + self.action_dist.epsilon
        return self.mu(latent), 0.5 * variance.log()

    def explore(self, features: th.Tensor) -> th.Tensor:
        if self.action_dist.exploration_mat.device != features.device:
            self.reset_noise()
        latent = self.latent_pi(features)
        return th.tanh(self.mu(latent) + self.action_dist.get_noise(latent))
