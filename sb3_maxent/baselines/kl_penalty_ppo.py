"""PPO with an adaptive KL penalty (Schulman et al., 2017, section 4)."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import compress
from operator import not_
from typing import Any, ClassVar, TypeVar

import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutBufferSamples, Schedule
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from torch import nn
from torch.distributions import Bernoulli, Categorical

from sb3_maxent.baselines.base import DEFAULT_TIMESTEPS, Baseline
from sb3_maxent.checks import check_choice, check_count, check_number, check_rate
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.observations import check_from_env

SelfKLPenaltyPPO = TypeVar("SelfKLPenaltyPPO", bound="KLPenaltyPPO")
# Takes a batch, and gives a function that computes its loss at the current weights.
Objective = Callable[[RolloutBufferSamples], Callable[[], th.Tensor]]

VALUE_WEIGHT_DECAY = 1e-3
ADVICE = "The update was undone. Lower learning_rate, or scale observations and rewards with VecNormalize."
CUTOFF_COEF = 1000.0
# Where the target is out of reach for long, an unbounded coefficient would need as long to come back.
KL_COEF_RANGE = (1e-4, 1e4)
OVERSHOOT_LOSS = 1e12


class KLPenaltyPPO(OnPolicyAlgorithm, Baseline):
    """
    Maximize the importance-weighted advantage, less a KL penalty whose coefficient ``kl_coef`` steers the KL to a target.

    :param policy: MlpPolicy, CnnPolicy or MultiInputPolicy: those of SB3's ``PPO``
    :param env: The environment, or its Gymnasium id
    :param learning_rate: Adam's rate, or a function of the remaining progress (1 to 0); for ``"sgd"`` only
    :param n_steps: Steps of each env between updates
    :param batch_size: Transitions per minibatch; for ``"sgd"`` only
    :param n_epochs: Passes over the rollout; for ``"sgd"`` only
    :param gamma: Discount
    :param gae_lambda: The λ of generalized advantage estimation
    :param target_kl: The mean KL(old ‖ new) per update that the penalty aims at, in nats
    :param initial_kl_coef: The penalty's coefficient at the first update
    :param solver: ``"sgd"`` for Adam on minibatches, or ``"lbfgs"`` for L-BFGS on the whole rollout
    :param lbfgs_iterations: The most iterations per update and network; for ``"lbfgs"`` only
    :param vf_step_size: Share of the way from its predictions to the returns that the value network is fitted to
    :param stats_window_size: Episodes in the logged averages
    :param tensorboard_log: Folder for TensorBoard's logs
    :param policy_kwargs: Arguments of SB3's ``ActorCriticPolicy``
    :param verbose: 0 for silence, 1 for progress, 2 for details
    :param seed: Seed of all random generators
    :param device: ``"cpu"``, ``"cuda"``, ... or ``"auto"``
    :param _init_setup_model: Whether to build the networks now
    :param action_masking: False ignores an env's action masks. Otherwise an env that has some is refused.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict(PPO.policy_aliases)

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        n_steps: int = 2048,
        batch_size: int = 128,
        n_epochs: int = 10,
        gamma: float = 0.99,
        gae_lambda: float = 1.0,
        target_kl: float = 0.01,
        initial_kl_coef: float = 1.0,
        solver: str = "sgd",
        lbfgs_iterations: int = 25,
        vf_step_size: float = 0.1,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        action_masking: bool | str = "auto",
        **unknown: Any,
    ) -> None:
        self._check_call(env, _init_setup_model, unknown)
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate,
            n_steps,
            gamma,
            gae_lambda,
            ent_coef=0.0,
            vf_coef=0.0,
            max_grad_norm=0.0,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
        )
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.target_kl = target_kl
        self.initial_kl_coef = self.kl_coef = initial_kl_coef
        self.solver = solver
        self.lbfgs_iterations = lbfgs_iterations
        self.vf_step_size = vf_step_size
        if _init_setup_model:
            self._build(action_masking)

    def _setup_model(self) -> None:
        for name in ("n_steps", "batch_size", "n_epochs", "lbfgs_iterations"):
            setattr(self, name, check_count(name, getattr(self, name)))
        for name in ("gamma", "gae_lambda", "vf_step_size"):
            check_number(name, getattr(self, name), 0, 1)
        for name in ("target_kl", "initial_kl_coef"):
            check_number(name, getattr(self, name), 0, ends="()")
        check_rate("learning_rate", self.learning_rate)
        self.solver = check_choice("solver", self.solver, ("sgd", "lbfgs"))
        if self.env is not None and self.n_steps * self.n_envs < 2:
            raise ValueError("n_steps must be at least 2 with one env, since advantages are standardized.")
        self._check_policy_kwargs()
        super()._setup_model()

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        try:
            return super().collect_rollouts(*args, **kwargs)
        except ValueError:  # PyTorch refuses a distribution with NaN in it, without saying where that came from.
            check_from_env("observation", self._last_obs, self.num_timesteps)
            raise

    def train(self) -> None:
        """Update the policy, the value network and the penalty's coefficient."""
        buffer = self.rollout_buffer
        check_from_env("observation", buffer.observations, self.num_timesteps)
        check_from_env("observation", self._last_obs, self.num_timesteps)
        check_from_env("reward", buffer.rewards, self.num_timesteps)
        buffer.advantages = (buffer.advantages - buffer.advantages.mean()) / (buffer.advantages.std() + 1e-8)
        self._update_learning_rate(self.policy.optimizer)
        # Both policies stay in evaluation mode: dropout or batch statistics would make the KL positive before any step.
        old_policy = deepcopy(self.policy)
        policy_parameters, value_parameters = self._split_parameters()
        try:
            self._minimize("policy_loss", partial(self._policy_objective, old_policy), policy_parameters)
            self._minimize("value_loss", partial(self._value_objective, value_parameters), value_parameters)
            self._finite("weights", nn.utils.parameters_to_vector(self.policy.parameters()).abs().max())
            kl = self._measure_kl(old_policy)
        except NonFiniteError:
            self.policy.load_state_dict(old_policy.state_dict())
            self.policy.optimizer.load_state_dict(old_policy.optimizer.state_dict())
            raise
        self._n_updates += 1
        self._record(kl)
        self.kl_coef = adapted_kl_coef(self.kl_coef, kl, self.target_kl)

    def _split_parameters(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """The weights that shape the actions, and the rest. Fitting values with a shared CNN would move the KL."""
        parameters = [parameter for parameter in self.policy.parameters() if parameter.requires_grad]
        distribution = self.policy.get_distribution(obs_as_tensor(self._last_obs, self.device))  # type: ignore[arg-type]
        gradients = th.autograd.grad(distribution.log_prob(distribution.mode()).sum(), parameters, allow_unused=True)
        is_acting = [gradient is not None for gradient in gradients]
        return list(compress(parameters, is_acting)), list(compress(parameters, map(not_, is_acting)))

    def _policy_objective(self, old_policy: ActorCriticPolicy, batch: RolloutBufferSamples) -> Callable[[], th.Tensor]:
        with th.no_grad():
            old = old_policy.get_distribution(batch.observations)
        actions = batch.actions.long().flatten() if isinstance(self.action_space, spaces.Discrete) else batch.actions

        def loss() -> th.Tensor:
            new = self._distribution(batch)
            ratio = (new.log_prob(actions) - batch.old_log_prob).exp()
            return -(ratio * batch.advantages).mean() + kl_penalty(
                kl_divergence(old, new).mean(), self.kl_coef, self.target_kl
            )

        return loss

    def _value_objective(self, parameters: list[nn.Parameter], batch: RolloutBufferSamples) -> Callable[[], th.Tensor]:
        targets = batch.old_values.lerp(batch.returns, self.vf_step_size)

        def loss() -> th.Tensor:
            error = self.policy.predict_values(batch.observations).flatten() - targets
            return error.square().mean() + VALUE_WEIGHT_DECAY * nn.utils.parameters_to_vector(parameters).square().sum()

        return loss

    def _minimize(self, name: str, objective: Objective, parameters: list[nn.Parameter]) -> None:
        if self.solver == "lbfgs":
            loss = objective(next(self.rollout_buffer.get()))
            minimize_by_lbfgs(loss, parameters, self.lbfgs_iterations)
            last_loss = self._finite(name, loss())
        else:
            for _ in range(self.n_epochs):
                for batch in self.rollout_buffer.get(self.batch_size):
                    last_loss = self._finite(name, objective(batch)())
                    self.policy.optimizer.zero_grad()
                    last_loss.backward(inputs=parameters)
                    self.policy.optimizer.step()
        self.logger.record(f"train/{name}", last_loss.item())

    @th.no_grad()
    def _measure_kl(self, old_policy: ActorCriticPolicy) -> float:
        batches = self.rollout_buffer.get(self.batch_size if self.solver == "sgd" else None)
        kls = [kl_divergence(old_policy.get_distribution(batch.observations), self._distribution(batch)) for batch in batches]
        return self._finite("kl", th.cat(kls).mean()).item()

    def _distribution(self, batch: RolloutBufferSamples) -> Distribution:
        try:
            return self.policy.get_distribution(batch.observations)
        except ValueError as error:  # PyTorch's check of the distribution's parameters
            raise NonFiniteError("action distribution", self.num_timesteps, ADVICE) from error

    def _finite(self, name: str, value: th.Tensor) -> th.Tensor:
        if not value.isfinite():
            raise NonFiniteError(name, self.num_timesteps, ADVICE)
        return value

    def _record(self, kl: float) -> None:
        buffer = self.rollout_buffer
        self.logger.record("train/kl", kl)
        self.logger.record("train/kl_coef", self.kl_coef)
        self.logger.record("train/explained_variance", explained_variance(buffer.values.flatten(), buffer.returns.flatten()))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())

    def learn(
        self: SelfKLPenaltyPPO,
        total_timesteps: int = DEFAULT_TIMESTEPS,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "KLPenaltyPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfKLPenaltyPPO:
        """As in SB3's ``PPO``, for 100,000 steps by default."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)


def kl_divergence(old: Distribution, new: Distribution) -> th.Tensor:
    """KL(old ‖ new) at each of B states, summed over the action's axes."""
    if isinstance(old.distribution, list) and isinstance(new.distribution, list):  # MultiDiscrete
        return th.stack([_kl(*pair) for pair in zip(old.distribution, new.distribution, strict=True)]).sum(0)
    return _kl(old.distribution, new.distribution)


def _kl(old: Any, new: Any) -> th.Tensor:
    # PyTorch's formulas for discrete actions give infinity once a probability rounds to 0 or 1, so these use the logits.
    if isinstance(old, Categorical):
        terms = old.probs * (old.logits - new.logits)
    elif isinstance(old, Bernoulli):
        log_old, log_new = (nn.functional.logsigmoid(th.stack([each.logits, -each.logits], -1)) for each in (old, new))
        terms = log_old.exp() * (log_old - log_new)
    else:
        terms = th.distributions.kl_divergence(old, new)
    return terms.flatten(1).sum(1)


def kl_penalty(kl: th.Tensor, kl_coef: float, target_kl: float) -> th.Tensor:
    """β·K, and a steep wall beyond twice the target that holds while β is still too small."""
    return kl_coef * kl + CUTOFF_COEF * (kl - 2 * target_kl).relu().square()


def adapted_kl_coef(kl_coef: float, kl: float, target_kl: float) -> float:
    """The next β: 1.5 times larger or smaller if the KL missed its target by more than 30%."""
    if kl > 1.3 * target_kl:
        return min(kl_coef * 1.5, KL_COEF_RANGE[1])
    if kl < 0.7 * target_kl:
        return max(kl_coef / 1.5, KL_COEF_RANGE[0])
    return kl_coef


def minimize_by_lbfgs(loss: Callable[[], th.Tensor], parameters: list[nn.Parameter], n_iterations: int) -> None:
    """Run L-BFGS from the current weights, with no memory of earlier calls, whose losses were other functions."""
    optimizer = th.optim.LBFGS(parameters, max_iter=n_iterations, line_search_fn="strong_wolfe")

    def evaluate() -> th.Tensor:
        optimizer.zero_grad()
        with suppress(NonFiniteError):
            if (value := loss()).isfinite():
                value.backward(inputs=parameters)
                return value.detach()
        # The line search tried too long a step. It backs away from a high loss, but not from NaN.
        return th.tensor(OVERSHOOT_LOSS)

    optimizer.step(evaluate)
