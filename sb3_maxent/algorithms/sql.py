"""
Soft Q-learning (Haarnoja et al., 2017, algorithm 1). At each update, on a batch from replay:

    Q  ← regress on r + γ V(s'), where V(s') = α log ∫ exp(Q̄(s', a') / α) da'    equations 10 and 11
    π  ← move the sampler's particles towards exp(Q / α), by SVGD               equations 13 and 14
    Q̄  ← τ Q + (1 - τ) Q̄

The Learner takes these steps, and can learn α as SAC does. This class chooses how V is estimated and the sampler trained.
By default the sampler only proposes actions, and the policy chooses among them by their importance weights.
With discrete actions nothing is approximate: V is a sum, and π is the softmax of Q / α.
With a ``route_tolerance``, the policy also takes the modes of Q that are nearly the best, and detours look for more of them.
"""

from dataclasses import replace
from typing import Any, cast

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.acting.controller import Controller
from sb3_maxent.acting.detours import DetourController
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.parts import ACTOR_HOOKS, overrides
from sb3_maxent.algorithms.recipe import note_arguments, policy_part
from sb3_maxent.algorithms.shell import owned
from sb3_maxent.checks import check_choice, check_count, check_flag, check_number, named_arguments
from sb3_maxent.functional.stein import KERNELS, Kernel
from sb3_maxent.learning.actor_losses import ActorLoss, NoLoss
from sb3_maxent.learning.auxiliary import MunchausenBonus
from sb3_maxent.learning.learner import Learner
from sb3_maxent.learning.routes import ChoiceReport, MarginStep
from sb3_maxent.learning.samplers import AdversarialLoss, SVGDLoss, TransportLoss
from sb3_maxent.learning.temperature import parse_ent_coef
from sb3_maxent.learning.values import BoltzmannValue, ImportanceValue, ResampledValue, SamplerValue, Value
from sb3_maxent.networks.actors import (
    Actor,
    BoltzmannActor,
    ContinuousActor,
    ImplicitActor,
    ParticleActor,
    TemperedActor,
    unwrapped,
)
from sb3_maxent.networks.actors.implicit import Discriminator
from sb3_maxent.saving.zips import read_parameters
from sb3_maxent.spaces import HybridCodec, is_continuous, make_codec

# How many samples each estimator of the soft value takes by default.
VALUE_SAMPLES = {"sampler": 4, "uniform": 16, "fitted": 8}
# The two samplers, and entries of a policy's state dict that tell each from all other actors.
SAMPLER_WEIGHTS: dict[type[Actor], set[str]] = {
    ParticleActor: {"actor.homes"},
    ImplicitActor: {"actor.noise_bank", "actor.network.0.weight"},
}
DISCRIMINATOR_ARCH = [64, 64]
# A discriminator that lags behind the sampler lets it form clumps, so it learns this much faster, and without momentum.
DISCRIMINATOR_SPEEDUP = 10


def _sampler_of(state_dict: dict[str, Any]) -> type[Actor] | None:
    """The sampler whose weights a policy's state dict holds, also inside a hybrid actor."""
    saved = {name.replace("actor.continuous.", "actor.") for name in state_dict}
    return next((actor for actor, names in SAMPLER_WEIGHTS.items() if saved >= names), None)


class SQL(MaxEntAlgorithm):
    """
    Soft Q-learning. Continuous actions come from a sampler trained by amortized SVGD, discrete ones from the exact softmax.

    Further arguments are those of :class:`~sb3_maxent.algorithms.base.MaxEntAlgorithm`, with ``recipe=True``.

    :param policy: The policy's name or class
    :param env: The environment, or its Gymnasium id
    :param value_estimator: How V(s') is found for continuous actions. ``"auto"``: the value of the resampled policy. The
        others choose the implicit sampler. ``"sampler"``: Q of one sampled action plus the sampler's entropy.
        ``"uniform"``: the paper's importance sampling. ``"fitted"``: that, with a proposal fitted to the sampler.
    :param n_value_samples: Samples per state in that estimate, at least 2. With None they are 1, 4, 16 and 8.
    :param n_particles: SVGD particles per state
    :param update_ratio: Share of the particles that is updated. The others are held fixed, and give the direction.
    :param sampler_batch_size: States in the sampler's update, or None for the whole batch
    :param kernel: SVGD's kernel: ``"multiscale_rbf"``, the paper's ``"rbf"``, or a function like
        :func:`~sb3_maxent.functional.stein.adaptive_rbf_kernel`
    :param sampler_update: ``"svgd"``, or ``"ras"`` for the adversarial update, which ignores ``update_ratio`` and ``kernel``
    :param double_q: For discrete actions, whether the online critic gives the next policy and the target only values it
    :param n_pools: States of the default sampler's update in which it looks for the modes that it lacks
    :param munchausen: For discrete actions, the share of α log π(a | s) that is added to each reward, from 0 to below 1
    :param munchausen_clip: The lowest value of α log π(a | s) that counts there
    :param route_tolerance: How much return a route may lose and still be kept, as a share of the range from the worst value
        to the best. With 0 the policy is exp(Q / α), which at a learned α takes the best route only. None is the
        recipe's 0.1, or 0 without it.
    """

    has_recipe = True
    discriminator: Discriminator
    _detours = owned("controller", "detours")
    _n_detours = owned("controller", "n_detours")
    # The sampler whose weights the model has taken over, if its arguments alone would give it the other one.
    _loaded_actor: type[Actor] | None = None

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        value_estimator: str = "auto",
        n_value_samples: int | None = None,
        n_particles: int = 16,
        update_ratio: float = 0.5,
        sampler_batch_size: int | None = 32,
        kernel: str | Kernel = "multiscale_rbf",
        sampler_update: str = "svgd",
        double_q: bool = False,
        n_pools: int = 8,
        munchausen: float = 0.0,
        munchausen_clip: float = -1.0,
        route_tolerance: float | None = None,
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
        self.n_pools = n_pools
        self.munchausen, self.munchausen_clip = munchausen, munchausen_clip
        self.route_tolerance = 0.0 if route_tolerance is None else route_tolerance
        note_arguments(self, {"route_tolerance": route_tolerance})
        super().__init__(policy, env, *args, **kwargs)

    def _make_controller(self) -> Controller:
        return DetourController(self.policy, self._settings(), self.seed)

    def _make_value(self) -> Value:
        actor, target, n_targets = unwrapped(self.actor), self.critic_target, self.n_target_critics
        if isinstance(actor, BoltzmannActor):
            return BoltzmannValue(actor, target, n_targets, chooser=self.critic if self.double_q else target)
        if self.value_estimator == "auto" and isinstance(actor, ParticleActor):
            return ResampledValue(actor, target, n_targets, self.n_value_samples or 1)
        if self.value_estimator in ("auto", "sampler"):
            return SamplerValue(actor, target, n_targets, self.n_value_samples or VALUE_SAMPLES["sampler"])
        n_samples = self.n_value_samples or VALUE_SAMPLES[self.value_estimator]
        return ImportanceValue(actor, target, n_targets, n_samples, is_fitted=self.value_estimator == "fitted")

    @property
    def _has_drawn_targets(self) -> bool:
        return str(self.value_estimator).lower() not in ("uniform", "fitted")

    def _centers_entropy(self) -> bool:
        """Munchausen's bonus takes back a share of the whole entropy bonus."""
        return super()._centers_entropy() and not self.munchausen

    def _make_actor_loss(self) -> ActorLoss:
        if not isinstance(actor := unwrapped(self.actor), ContinuousActor):
            return ChoiceReport(actor, self.n_pools) if self.route_tolerance else NoLoss(actor)
        if self.sampler_update == "ras":
            return AdversarialLoss(actor, self.n_particles, self.discriminator, n_states=self.sampler_batch_size)
        kernel = self.kernel if callable(self.kernel) else KERNELS[self.kernel]
        svgd = self.n_particles, self.update_ratio, kernel
        if isinstance(actor, ParticleActor):
            return TransportLoss(actor, *svgd, self.critic, self.n_pools, n_states=self.sampler_batch_size)
        return SVGDLoss(actor, *svgd, n_states=self.sampler_batch_size)

    def _make_learner(self) -> Learner:
        learner = super()._make_learner()
        actor_loss = getattr(learner.actor_loss, "continuous", learner.actor_loss)
        if self.policy.is_resampled and not isinstance(actor_loss, TransportLoss):
            raise ValueError(
                f"A ParticleActor needs a TransportLoss, not a {type(actor_loss).__name__}. Subclass that, or pass "
                "policy_kwargs=dict(actor_class=ImplicitActor)."
            )
        self._check_has_margin(self.route_tolerance)
        if self.route_tolerance:
            learner = replace(learner, margin_step=MarginStep(cast(TemperedActor, self.actor).margin, self.n_steps))
        if self.munchausen and isinstance(self.actor, BoltzmannActor):
            return replace(
                learner,
                bonus=MunchausenBonus(self.actor, self.critic_target, self._as_input("munchausen"), self.munchausen_clip),
            )
        return learner

    @property
    def route_tolerance(self) -> float:
        """Assigning it takes effect at once, with the range of Q that training has measured."""
        return vars(self)["route_tolerance"]

    @route_tolerance.setter
    def route_tolerance(self, tolerance: float) -> None:
        tolerance, is_set_up = check_number("route_tolerance", tolerance, 0, 1), "_temperature" in vars(self)
        if is_set_up:
            self._check_has_margin(tolerance)
        vars(self)["route_tolerance"] = tolerance
        if is_set_up:
            self._own_tolerance()
            self._share_tolerance()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "ent_coef" and "_temperature" in vars(self):
            self._share_tolerance()

    def _own_tolerance(self) -> None:
        """It is no longer the recipe's, even if it has the same value."""
        self.chosen = {name: value for name, value in self.chosen.items() if name != "route_tolerance"}

    def _check_has_margin(self, tolerance: float) -> None:
        if tolerance and not isinstance(self.actor, TemperedActor):
            raise ValueError(
                "route_tolerance needs discrete actions, or continuous ones with the default sampler, but this model has a "
                f"{type(self.actor).__name__}. Leave it out."
            )

    def _share_temperature(self) -> None:
        super()._share_temperature()
        self._share_tolerance()

    def _share_tolerance(self) -> None:
        """The recipe's gives way to a temperature that is fixed later, and to another sampler."""
        actor, tolerance = self.actor, check_number("route_tolerance", self.route_tolerance, 0, 1)
        may_keep = isinstance(actor, TemperedActor) and self._temperature.is_learned
        if tolerance and not may_keep and self.is_chosen("route_tolerance"):
            self.route_tolerance = 0.0
        elif isinstance(actor, TemperedActor):
            actor.margin.follow(tolerance)

    @property
    def _can_keep_routes(self) -> bool:
        actor = self._policy_arguments()["actor_class"]
        is_hybrid = isinstance(make_codec(self.action_space), HybridCodec)
        return isinstance(actor, type) and issubclass(actor, TemperedActor) and not is_hybrid

    def _setup_model(self) -> None:
        if "route_tolerance" in (self._overridden or ()):
            self._own_tolerance()
        super()._setup_model()
        self._check_has_margin(self.route_tolerance)
        if self.sampler_update == "ras":
            actor = unwrapped(self.actor)
            discriminator = Discriminator(actor.features_dim, actor.codec.dim, DISCRIMINATOR_ARCH)
            self._add_network("discriminator", discriminator, rate_factor=DISCRIMINATOR_SPEEDUP, betas=(0.0, 0.999))

    def _default_actor(self) -> type[Actor]:
        if not is_continuous(self.action_space):
            return BoltzmannActor
        # All of these take the sampler for the policy itself, which only the implicit one is.
        is_plain = self.value_estimator != "auto" or self.sampler_update == "ras" or overrides(self, *ACTOR_HOOKS)
        # Resampling asks the critics, which cannot answer without the entries that only they see.
        may_resample = not (is_plain or self.policy_kwargs.get("critic_only_keys"))
        return self._actor_of_arguments() or self._loaded_actor or (ParticleActor if may_resample else ImplicitActor)

    def _actor_of_arguments(self) -> type[Actor] | None:
        """The sampler that ``policy_kwargs`` has arguments for, if any."""
        return next((actor for actor in SAMPLER_WEIGHTS if self.policy_kwargs.keys() & named_arguments(actor.build)), None)

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        """As in SB3. A file need not name its sampler, so a model that asks for none takes the one that the weights are of."""
        params = read_parameters(load_path_or_dict, device)
        saved = _sampler_of(params.get("policy", {}))
        is_named = "actor_class" in self.policy_kwargs or self._actor_of_arguments()
        if saved is None or is_named or {saved, type(unwrapped(self.actor))} != SAMPLER_WEIGHTS.keys():
            super().set_parameters(params, exact_match, device)
        else:
            with self._switching_actor(saved):
                self._check_has_margin(0 if self.is_chosen("route_tolerance") else self.route_tolerance)
                super().set_parameters(params, exact_match, device)
            self._loaded_actor = saved
        self._share_tolerance()

    def _check_actor(self) -> None:
        actor = unwrapped(self.actor)
        if not (isinstance(actor, BoltzmannActor) or getattr(actor, "is_reparameterized", False)):
            raise ValueError(f"SQL moves samples, which cannot train the probabilities of {type(actor).__name__}. Use SAC.")
        if self.sampler_update == "ras" and isinstance(actor, ParticleActor):
            raise ValueError("sampler_update='ras' cannot train a ParticleActor. Leave out one of the two.")
        if parse_ent_coef(self.ent_coef)[0] == 0:
            raise ValueError("SQL's policy is exp(Q / ent_coef), so ent_coef must be above 0. Use 'auto' or a small number.")

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.value_estimator = check_choice("value_estimator", self.value_estimator, ("auto", *VALUE_SAMPLES))
        if self.n_value_samples is not None:
            self.n_value_samples = check_count("n_value_samples", self.n_value_samples, low=2)
        if self.sampler_batch_size is not None:
            self.sampler_batch_size = check_count("sampler_batch_size", self.sampler_batch_size)
        self.n_pools = check_count("n_pools", self.n_pools)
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
        self._check_discrete_arguments()
        for name in ("n_atoms", "n_quantiles"):
            if not self._has_drawn_targets and (policy_part(self.chosen) | self.policy_kwargs).get(name) is not None:
                raise ValueError(
                    f"Importance sampling gives a value, but {name} needs a distribution. Use value_estimator='auto'."
                )

    def _check_discrete_arguments(self) -> None:
        check_flag("double_q", self.double_q)
        check_number("munchausen", self.munchausen, 0, 1, ends="[)")
        check_number("munchausen_clip", self.munchausen_clip, high=0, ends="()")
        if self.sampler_update == "ras" and not is_continuous(self.action_space):
            raise ValueError("Discrete actions need no sampler, so leave sampler_update out.")
        if self.munchausen and not self.backup_entropy:
            raise ValueError("Munchausen's bonus offsets a part of the entropy bonus, so it needs backup_entropy=True.")
        for name in ("double_q", "munchausen"):
            if getattr(self, name) and is_continuous(self.action_space):
                raise ValueError(f"{name} needs discrete actions. Leave it out for a Box action space.")
