"""Soft Q-learning (Haarnoja et al., 2017)."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from stable_baselines3.common.utils import update_learning_rate

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.temperature import parse_ent_coef
from sb3_maxent.algorithms.updating import Stats, minimize
from sb3_maxent.checks import check_choice, check_count, check_flag, check_number
from sb3_maxent.functional.densities import standard_normal_log_prob
from sb3_maxent.functional.entropy import standardize
from sb3_maxent.functional.importance import effective_sample_size, fitted_proposal, importance_soft_value, uniform_proposal
from sb3_maxent.functional.stein import KERNELS, Kernel, pre_squash_score, stein_direction
from sb3_maxent.networks.actors import ActionSample, Actor, BoltzmannActor, ContinuousActor, ImplicitActor
from sb3_maxent.networks.actors.base import squash
from sb3_maxent.networks.critics import DiscreteCritic
from sb3_maxent.networks.discriminator import Discriminator
from sb3_maxent.networks.fast import make_optimizer
from sb3_maxent.observations import map_parts, n_rows

# How many samples each estimator of the soft value takes by default.
VALUE_SAMPLES = {"sampler": 4, "uniform": 16, "fitted": 8}
DISCRIMINATOR_ARCH = [64, 64]
# A discriminator that lags behind the sampler lets it form clumps, so it learns this much faster, and without momentum.
DISCRIMINATOR_SPEEDUP = 10


class SQL(MaxEntAlgorithm):
    """
    Soft Q-learning. Continuous actions come from a sampler trained by amortized SVGD, discrete ones from the exact softmax.

    Further arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`.

    :param policy: The policy's name or class
    :param env: The environment, or its Gymnasium id
    :param value_estimator: How V(s') is found for continuous actions. ``"sampler"``: Q of one sampled action plus the
        sampler's entropy. ``"uniform"``: the paper's importance sampling. ``"fitted"``: that, with a proposal fitted to the
        sampler.
    :param n_value_samples: Samples per state in that estimate; 4, 16 and 8 by default
    :param n_particles: SVGD particles per state
    :param update_ratio: Share of the particles that is updated. The others are held fixed, and give the direction.
    :param sampler_batch_size: States in the sampler's update, or None for the whole batch
    :param kernel: SVGD's kernel: ``"multiscale_rbf"``, the paper's ``"rbf"``, or a function like
        :func:`~sb3_maxent.functional.stein.adaptive_rbf_kernel`
    :param sampler_update: ``"svgd"``, or ``"ras"`` for the adversarial update, which ignores ``update_ratio`` and ``kernel``
    :param double_q: For discrete actions, whether the online critic gives the next policy and the target only values it
    """

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        value_estimator: str = "sampler",
        n_value_samples: int | None = None,
        n_particles: int = 16,
        update_ratio: float = 0.5,
        sampler_batch_size: int | None = 32,
        kernel: str | Kernel = "multiscale_rbf",
        sampler_update: str = "svgd",
        double_q: bool = False,
        **kwargs: Any,
    ) -> None:
        self.value_estimator = value_estimator
        self.n_value_samples = n_value_samples
        self.n_particles = n_particles
        self.update_ratio = update_ratio
        self.sampler_batch_size = sampler_batch_size
        self.kernel = kernel
        self.sampler_update = sampler_update
        self.double_q = double_q
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.sampler_update == "ras":
            self.discriminator = Discriminator(self.actor.features_dim, self.actor.codec.dim, DISCRIMINATOR_ARCH)
            parameters = list(self.discriminator.to(self.device).parameters())
            self.discriminator.optimizer = make_optimizer(th.optim.Adam, parameters, betas=(0.0, 0.999))

    def _default_actor(self) -> type[Actor]:
        return ImplicitActor if isinstance(self.action_space, spaces.Box) else BoltzmannActor

    def _check_actor(self) -> None:
        if not (isinstance(self.actor, BoltzmannActor) or getattr(self.actor, "is_reparameterized", False)):
            raise ValueError(
                f"SQL moves samples, which cannot train the probabilities of {type(self.actor).__name__}. Use SAC."
            )

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.value_estimator = check_choice("value_estimator", self.value_estimator, VALUE_SAMPLES)
        if self.n_value_samples is not None:
            self.n_value_samples = check_count("n_value_samples", self.n_value_samples, low=2)
        if self.sampler_batch_size is not None:
            self.sampler_batch_size = check_count("sampler_batch_size", self.sampler_batch_size)
        self.n_particles = check_count("n_particles", self.n_particles, low=3)
        n_updated = int(self.n_particles * check_number("update_ratio", self.update_ratio, 0, 1, ends="()"))
        if not 1 <= n_updated <= self.n_particles - 2:
            raise ValueError(
                f"update_ratio={self.update_ratio} updates {n_updated} of n_particles={self.n_particles}, but SVGD needs "
                "at least 1 updated and 2 fixed particles. Raise n_particles, or move update_ratio towards 0.5."
            )
        if not callable(self.kernel):
            self.kernel = check_choice("kernel, unless a function,", self.kernel, KERNELS)
        self.sampler_update = check_choice("sampler_update", self.sampler_update, ("svgd", "ras"))
        if self.sampler_update == "ras" and not isinstance(self.action_space, spaces.Box):
            raise ValueError("Discrete actions need no sampler, so leave sampler_update out.")
        if check_flag("double_q", self.double_q) and isinstance(self.action_space, spaces.Box):
            raise ValueError("double_q needs discrete actions. Leave it out for a Box action space.")
        if self.value_estimator != "sampler" and self.policy_kwargs.get("n_atoms") is not None:
            raise ValueError(
                "Importance sampling gives a value, but n_atoms needs a distribution. Use value_estimator='sampler'."
            )
        if parse_ent_coef(self.ent_coef)[0] == 0:
            raise ValueError("SQL's policy is exp(Q / ent_coef), so ent_coef must be above 0. Use 'auto' or a small number.")

    def _value_sample(self, obs: PyTorchObs) -> ActionSample:
        if isinstance(self.actor, BoltzmannActor):
            critic = self.critic if self.double_q else self.critic_target
            assert isinstance(critic, DiscreteCritic)
            # Under the target's own softmax, E[Q] + ent_coef · H is ent_coef · logsumexp(Q / ent_coef).
            return self.actor.enumerate_under(critic, obs)
        n_samples = self.n_value_samples or VALUE_SAMPLES[self.value_estimator]
        if self.value_estimator != "sampler":
            return self._proposal(obs, n_samples)
        sample = self.actor.draw(self.actor.features(obs), 1 if self.actor.has_density else n_samples)
        # All samples serve the entropy, and one serves Q: to the critics this is SAC's target.
        return ActionSample(sample.actions[:, :1], log_prob=-sample.entropy().unsqueeze(1))

    def _proposal(self, obs: PyTorchObs, n_samples: int) -> ActionSample:
        if self.value_estimator == "uniform":
            return ActionSample(*uniform_proposal((n_rows(obs), n_samples, self.actor.codec.dim), self.device))
        pre_squash = self.actor.draw(self.actor.features(obs), n_samples).pre_squash
        assert pre_squash is not None
        return ActionSample(*fitted_proposal(pre_squash, n_samples))

    @property
    def _uses_importance_sampling(self) -> bool:
        return self.value_estimator != "sampler" and isinstance(self.actor, ContinuousActor)

    def _soft_value(self, sample: ActionSample, q_values: th.Tensor, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        if not self._uses_importance_sampling:
            return super()._soft_value(sample, q_values, ent_coef, stats)
        assert sample.log_prob is not None
        stats["effective_sample_size"] = effective_sample_size(q_values, sample.log_prob, ent_coef).mean()
        return importance_soft_value(q_values, sample.log_prob, ent_coef)

    def _estimate_soft_value(self, obs: PyTorchObs, n_samples: int) -> th.Tensor:
        if not self._uses_importance_sampling:
            return super()._estimate_soft_value(obs, n_samples)
        sample = self._proposal(obs, n_samples)
        q_values = self.critic.values(self.critic.features(obs), sample.actions).amin(0)
        return self._soft_value(sample, q_values, self._temperature(), stats={})

    def _update_actor(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> None:
        if isinstance(self.actor, BoltzmannActor):
            with th.no_grad():
                stats["entropy"] = self.actor.sample(self.actor.features(obs)).entropy().mean()
        else:
            super()._update_actor(_thinned(obs, self.sampler_batch_size), ent_coef, stats)

    def _actor_loss(self, obs: PyTorchObs, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        sampler_loss = self._svgd_loss if self.sampler_update == "svgd" else self._adversarial_loss
        return sampler_loss(*self.policy.features_for_actor_loss(obs), ent_coef, stats)

    def _svgd_loss(self, features: th.Tensor, critic_features: th.Tensor, ent_coef: th.Tensor, stats: Stats) -> th.Tensor:
        """Amortized SVGD, equations 13 and 14, on the particles before the tanh, where their density has no edge."""
        n_updated = int(self.n_particles * self.update_ratio)
        updated = self._particles(features, n_updated)
        with th.no_grad():
            fixed = self._particles(features, self.n_particles - n_updated)
        actions = fixed.tanh().requires_grad_()
        q_values = self._actor_q(critic_features, actions)
        (q_gradient,) = th.autograd.grad(q_values.sum(), actions)

        with th.no_grad():
            kernel = (self.kernel if callable(self.kernel) else KERNELS[self.kernel])(fixed, updated)
            # The factor ent_coef keeps the step's size steady while the temperature falls.
            direction = ent_coef * stein_direction(pre_squash_score(actions, q_gradient, ent_coef), kernel)
            _describe_particles(th.cat([fixed, updated], dim=1), q_values, ent_coef, stats)
            stats["bandwidth"] = kernel.bandwidth.mean()
        return -(direction * updated).sum(-1).mean()

    def _adversarial_loss(
        self, features: th.Tensor, critic_features: th.Tensor, ent_coef: th.Tensor, stats: Stats
    ) -> th.Tensor:
        """RAS (Li et al., 2019): SAC's actor loss, with a discriminator's estimate in place of the density."""
        particles, features = self._particles(features, self.n_particles), features.detach()
        stats["discriminator_loss"] = minimize(self.discriminator, self.discriminator.loss(features, particles.detach()))
        sample = squash(particles, self.discriminator.log_prob(features, particles))
        q_values = self._actor_q(critic_features, sample.actions)
        _describe_particles(particles.detach(), q_values.detach(), ent_coef, stats)
        return -(q_values.mean() + ent_coef * sample.entropy().mean())

    def _particles(self, features: th.Tensor, n: int) -> th.Tensor:
        assert isinstance(self.actor, ContinuousActor)
        return self.actor.transform(features, self.actor.noise(features, n))[0]

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        super()._update_learning_rate(optimizers)
        if self.sampler_update == "ras":
            rate = self.lr_schedule(self._current_progress_remaining)
            update_learning_rate(self.discriminator.optimizer, DISCRIMINATOR_SPEEDUP * rate)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return state_dicts + (["discriminator", "discriminator.optimizer"] if self.sampler_update == "ras" else []), variables


def _thinned(obs: Any, n: int | None) -> Any:
    """At most ``n`` evenly spaced rows. The first ``n`` would not do: hindsight replay puts all relabelled goals last."""
    if n is None or n >= n_rows(obs):
        return obs
    return map_parts(lambda part: part[th.arange(n, device=part.device) * len(part) // n], obs)


def _describe_particles(pre_squash: th.Tensor, q_values: th.Tensor, ent_coef: th.Tensor, stats: Stats) -> None:
    """Add the statistics of particles (B, K, A), of which the first few have the Q-values (B, J)."""
    standardized, _ = standardize(pre_squash)
    # A Gaussian fit, up to a constant, stands in for the sampler's density.
    fitted = squash(pre_squash, standard_normal_log_prob(standardized))
    stats["entropy"] = fitted._replace(log_prob=None).entropy().mean()
    stats["particle_spread"] = fitted.actions.std(1).mean()
    if "effective_sample_size" not in stats and fitted.log_prob is not None:
        stats["effective_sample_size"] = effective_sample_size(
            q_values, fitted.log_prob[:, : q_values.shape[1]], ent_coef
        ).mean()
