"""The noisy cross-entropy method (Szita and Lőrincz, 2006)."""

from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.baselines.base import DEFAULT_TIMESTEPS, Baseline
from sb3_maxent.baselines.cem_policy import CEMPolicy
from sb3_maxent.checks import check_count, check_number
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.observations import check_from_env

SelfCEM = TypeVar("SelfCEM", bound="CEM")

LONGEST_EPISODE = 100_000


class CEM(Baseline):
    """
    Draw weight vectors from a Gaussian, score each by one episode, and refit the Gaussian to the best.

    The Gaussian's mean is the policy's weights, and its diagonal is ``variance``.

    :param policy: MlpPolicy, or MultiInputPolicy for Dict observations
    :param env: The environment, or its Gymnasium id. Each env of a ``VecEnv`` plays a different candidate.
    :param population_size: Candidates per generation
    :param elite_fraction: Share of them to which the Gaussian is refitted
    :param initial_std: Standard deviation of every weight in the first generation
    :param extra_std: Standard deviation of further noise, which keeps the search from narrowing too early
    :param extra_decay_generations: Generations over which the variance of that noise falls linearly to zero
    :param stats_window_size: Episodes in the logged averages
    :param tensorboard_log: Folder for TensorBoard's logs
    :param policy_kwargs: Arguments of :class:`~sb3_maxent.baselines.cem_policy.CEMPolicy`
    :param verbose: 0 for silence, 1 for progress, 2 for details
    :param seed: Seed of all random generators
    :param device: ``"cpu"``, ``"cuda"``, ... or ``"auto"``
    :param _init_setup_model: Whether to build the network now
    :param action_masking: False ignores an env's action masks. Otherwise an env that has some is refused.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": CEMPolicy, "MultiInputPolicy": CEMPolicy}
    policy: CEMPolicy

    def __init__(
        self,
        policy: str | type[CEMPolicy],
        env: GymEnv | str | None,
        population_size: int = 200,
        elite_fraction: float = 0.2,
        initial_std: float = 1.0,
        extra_std: float = 0.0,
        extra_decay_generations: int = 100,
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
            env,
            learning_rate=0.0,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
        )
        self.population_size = population_size
        self.elite_fraction = elite_fraction
        self.initial_std = initial_std
        self.extra_std = extra_std
        self.extra_decay_generations = extra_decay_generations
        if _init_setup_model:
            self._build(action_masking)

    def _setup_model(self) -> None:
        self._check_arguments()
        self._check_policy_kwargs()
        self.set_random_seed(self.seed)
        self.policy = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs)  # type: ignore[assignment]
        self.policy.to(self.device)
        self.variance = th.full_like(self.policy.weights, self.initial_std).square()

    def _check_arguments(self) -> None:
        if not isinstance(self.action_space, (spaces.Box, spaces.Discrete)):
            raise ValueError(f"CEM needs Box or Discrete actions, not {self.action_space}.")
        self.population_size = check_count("population_size", self.population_size, low=2)
        self.extra_decay_generations = check_count("extra_decay_generations", self.extra_decay_generations)
        check_number("elite_fraction", self.elite_fraction, 0, 1, ends="()")
        check_number("initial_std", self.initial_std, 0, ends="()")
        check_number("extra_std", self.extra_std, 0)
        if self._n_elites < 2:
            raise ValueError(
                f"population_size * elite_fraction gives {self._n_elites} elites, but a variance needs 2. Raise either."
            )

    @property
    def _n_elites(self) -> int:
        return round(self.population_size * self.elite_fraction)

    def _search_std(self) -> th.Tensor:
        remaining = max(1 - self._n_updates / self.extra_decay_generations, 0)
        return (self.variance + self.extra_std**2 * remaining).sqrt()

    def _draw_population(self) -> th.Tensor:
        """(P, W)"""
        noise = th.randn(self.population_size, len(self.variance), device=self.device)
        population = self.policy.weights + self._search_std() * noise
        if not population.isfinite().all():
            raise NonFiniteError("weights", self.num_timesteps, "Lower initial_std or extra_std.")
        return population

    def _score(self, population: th.Tensor, env: VecEnv, callback: BaseCallback) -> np.ndarray | None:
        """
        The return of one episode of each candidate, or None if the callback stops the run.

        An env whose episode ends takes the next candidate. When none is left it plays on, unscored, until the others finish.
        """
        returns, lengths = np.zeros(len(population)), np.zeros(len(population), dtype=int)
        playing = np.arange(env.num_envs)  # each env's candidate; an index beyond the population means that it is idle
        new_obs: Any = env.reset()
        while (is_scored := playing < len(population)).any():
            check_from_env("observation", new_obs, self.num_timesteps)
            weights = population[playing % len(population)]
            actions = self.policy.act(obs_as_tensor(new_obs, self.device), weights).cpu().numpy()
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return None

            # A running reward scale would favour some candidates for their place in the queue.
            rewards = rewards if self._vec_normalize_env is None else self._vec_normalize_env.get_original_reward()
            check_from_env("reward", rewards, self.num_timesteps)
            returns[playing[is_scored]] += rewards[is_scored]
            lengths[playing[is_scored]] += 1
            if lengths.max() > LONGEST_EPISODE:
                raise ValueError(f"An episode outlasted {LONGEST_EPISODE} steps. CEM scores whole episodes: add a TimeLimit.")
            ended = np.flatnonzero(dones & is_scored)
            self._update_info_buffer([infos[index] for index in ended], dones[ended])
            playing[ended] = playing.max() + 1 + np.arange(len(ended))
        return returns

    def _refit(self, population: th.Tensor, returns: np.ndarray) -> None:
        best = np.argsort(-returns, kind="stable")[: self._n_elites]
        self.logger.record("train/population_return", returns.mean())
        self.logger.record("train/elite_return", returns[best].mean())
        self.logger.record("train/std", self._search_std().mean().item())
        self.variance, mean = th.var_mean(population[best], dim=0, correction=0)
        self.policy.load_from_vector(mean.cpu().numpy())
        self._n_updates += 1

    def learn(
        self: SelfCEM,
        total_timesteps: int = DEFAULT_TIMESTEPS,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "CEM",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfCEM:
        """
        Run whole generations until the steps are taken.

        :param total_timesteps: Environment steps to take at least; 100,000 by default
        :param callback: Called at every step; a generation is its rollout
        :param log_interval: Generations between logs
        :param tb_log_name: Name of the run in TensorBoard
        :param reset_num_timesteps: Whether to count steps from zero. The search continues either way.
        :param progress_bar: Whether to show one
        :return: The model
        """
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        assert self.env is not None and isinstance(callback, BaseCallback)
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total_timesteps:
            callback.on_rollout_start()
            population = self._draw_population()
            returns = self._score(population, self.env, callback)
            if returns is None:
                break
            callback.on_rollout_end()
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            self._refit(population, returns)
            if log_interval is not None and self._n_updates % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()
        return self

    def dump_logs(self) -> None:
        # It reads only what all of SB3's algorithms have.
        OnPolicyAlgorithm.dump_logs(self, self._n_updates)  # type: ignore[arg-type]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], ["variance"]
