"""The base class of the maximum-entropy algorithms: their shared arguments and set-up."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq

from sb3_maxent import policies
from sb3_maxent.algorithms.exporting import ExportableAlgorithm
from sb3_maxent.algorithms.loading import LoadingAlgorithm, as_maxent_policy
from sb3_maxent.algorithms.resumable import ResumableAlgorithm
from sb3_maxent.algorithms.reward_scaling import ReturnScale
from sb3_maxent.buffers import check_fits_in_memory, make_replay_buffer
from sb3_maxent.checks import check_choice, check_count, check_flag, check_known, check_number, named_arguments
from sb3_maxent.networks.actors import Actor
from sb3_maxent.networks.fast import supports_bf16
from sb3_maxent.observations import Observation

SelfMaxEnt = TypeVar("SelfMaxEnt", bound="MaxEntAlgorithm")

DEFAULT_TIMESTEPS = 20_000


class MaxEntAlgorithm(ResumableAlgorithm, LoadingAlgorithm, ExportableAlgorithm):
    """
    What every algorithm shares. Up to ``_init_setup_model``, the arguments and their defaults are those of SB3's ``SAC``.

    :param policy: MlpPolicy, CnnPolicy, MultiInputPolicy, GMMPolicy or LatentSpacePolicy, by name or as a class
    :param env: The environment, or its Gymnasium id
    :param learning_rate: Rate of all optimizers, or a function of the remaining progress (1 to 0)
    :param buffer_size: Capacity of the replay buffer, in transitions
    :param learning_starts: Steps of uniformly random actions before the first update
    :param batch_size: Transitions per update
    :param tau: Share by which the targets move towards the online networks; 1 copies them
    :param gamma: Discount
    :param train_freq: Steps between rounds of updates, or a pair such as ``(1, "episode")``
    :param gradient_steps: Updates per round; -1 for as many as transitions were collected
    :param action_noise: Noise added to actions while collecting
    :param replay_buffer_class: A replay buffer of your choice, such as ``HerReplayBuffer``
    :param replay_buffer_kwargs: Its arguments
    :param optimize_memory_usage: Whether replay stores each observation only once
    :param n_steps: Number of rewards in each target
    :param ent_coef: The temperature: a number, ``"auto"`` to learn it, or ``"auto_0.1"`` to learn it from that start
    :param target_update_interval: Updates between moves of the targets
    :param target_entropy: What a learned temperature aims at, in nats. ``"auto"`` is -1 per continuous action axis, or 30% of
        the largest entropy of discrete actions.
    :param use_sde: Whether a Gaussian actor explores with gSDE
    :param sde_sample_freq: Steps between new gSDE noise functions; -1 for one per rollout
    :param use_sde_at_warmup: Whether gSDE replaces the uniform actions before ``learning_starts``
    :param stats_window_size: Episodes in the logged averages
    :param tensorboard_log: Folder for TensorBoard's logs
    :param policy_kwargs: Arguments of :class:`~sb3_maxent.policies.MaxEntPolicy`
    :param verbose: 0 for silence, 1 for progress, 2 for details
    :param seed: Seed of all random generators
    :param device: ``"cpu"``, ``"cuda"``, ... or ``"auto"``
    :param _init_setup_model: Whether to build the networks now
    :param reward_scale: Factor on all rewards, or ``"auto"`` to keep returns of order one. Only ``ent_coef / reward_scale``
        matters at the optimum.
    :param precision: ``"float32"``, or ``"bf16"`` for the wide hidden products of the updates
    :param prioritized_replay: Whether the critic replays transitions in proportion to their errors
    :param n_target_critics: Size of the random subset of critics in each target, as in REDQ; the actor then follows their mean
    :param policy_delay: Critic updates per update of the actor and the temperature
    :param action_smoothing: Correlation, from 0 to 1, between the actor's noise at successive steps while collecting
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.CnnPolicy,
        "MultiInputPolicy": policies.MultiInputPolicy,
        "GMMPolicy": policies.GMMPolicy,
        "LatentSpacePolicy": policies.LatentSpacePolicy,
    }
    policy: policies.MaxEntPolicy
    actor: Actor
    _is_learning = False

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 256,
        tau: float = 0.005,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        ent_coef: str | float = "auto",
        target_update_interval: int = 1,
        target_entropy: str | float = "auto",
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        reward_scale: float | str = 1.0,
        precision: str = "float32",
        prioritized_replay: bool = False,
        n_target_critics: int | None = None,
        policy_delay: int = 1,
        action_smoothing: float = 0.0,
        **unknown: Any,
    ) -> None:
        check_known(type(self).__name__, unknown, self.argument_names())
        if env is None and _init_setup_model:
            raise ValueError("env is None. Pass an environment or its id, or use load to open a saved model without one.")
        super().__init__(
            check_choice("policy", policy, self.policy_aliases) if isinstance(policy, str) else policy,
            env,  # type: ignore[arg-type]
            learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            policy_kwargs=dict(policy_kwargs or {}),
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            use_sde_at_warmup=use_sde_at_warmup,
        )
        self.ent_coef = ent_coef
        self.target_entropy = target_entropy
        self.target_update_interval = target_update_interval
        self.reward_scale = reward_scale
        self._return_scale = ReturnScale()
        self.precision = precision
        self.prioritized_replay = prioritized_replay
        self.n_target_critics = n_target_critics
        self.policy_delay = policy_delay
        self.action_smoothing = action_smoothing
        if _init_setup_model:
            self._setup_model()

    @classmethod
    def argument_names(cls) -> list[str]:
        """Every argument that the constructor takes."""
        constructors = [vars(parent).get("__init__") for parent in cls.__mro__ if issubclass(parent, MaxEntAlgorithm)]
        return named_arguments(*filter(None, constructors))

    @abstractmethod
    def _default_actor(self) -> type[Actor]:
        """The actor of ``MlpPolicy``, ``CnnPolicy`` and ``MultiInputPolicy``."""

    @abstractmethod
    def _check_actor(self) -> None:
        """Refuse an actor that the algorithm cannot train."""

    def _policy_arguments(self) -> dict[str, Any]:
        if "with_value_net" in self.policy_kwargs:
            raise ValueError("with_value_net is the algorithm's to set. Use ValueSAC for a state-value network.")
        default_actor = as_maxent_policy(self.policy_class).default_actor or self._default_actor()
        return {"actor_class": default_actor, **self.policy_kwargs}

    def _policy_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """What the networks observe and choose."""
        return self.observation_space, self.action_space

    def _stored_action_space(self) -> spaces.Space:
        """What replay keeps as a transition's action."""
        return self.policy.codec.stored_space

    def _setup_model(self) -> None:
        # ``load`` overwrites the attributes after construction, so they are checked here.
        self._check_arguments()
        self._setup_lr_schedule()
        self._side_rng = np.random.default_rng()
        self.set_random_seed(self.seed)
        self.policy_class = as_maxent_policy(self.policy_class)
        self.policy = self.policy_class(*self._policy_spaces(), self.lr_schedule, **self._policy_arguments())
        self.policy.to(self.device)
        for name, network in self.policy.named_children():
            setattr(self, name, network)
        self._check_actor()
        self._check_exploration()
        if self.n_target_critics is not None:
            self.n_target_critics = check_count("n_target_critics", self.n_target_critics, high=self.critic.n_critics)
        self._setup_temperature(self.policy.codec)
        self.batch_norm_stats, self.batch_norm_stats_target = (
            self.policy.follower.online_stats,
            self.policy.follower.target_stats,
        )
        self._setup_replay()
        self._setup_normalizer()
        self._dense_dtype = self._usable_dtype()

    def _check_arguments(self) -> None:
        for name in ("buffer_size", "batch_size", "n_steps", "target_update_interval", "policy_delay"):
            setattr(self, name, check_count(name, getattr(self, name)))
        for name in ("tau", "gamma", "action_smoothing"):
            check_number(name, getattr(self, name), 0, 1)
        for name in ("optimize_memory_usage", "prioritized_replay", "use_sde", "use_sde_at_warmup"):
            check_flag(name, getattr(self, name))
        self.learning_starts = check_count("learning_starts", self.learning_starts, low=0)
        self.gradient_steps = check_count("gradient_steps", self.gradient_steps, low=-1)
        self.sde_sample_freq = check_count("sde_sample_freq", self.sde_sample_freq, low=-1)
        self.precision = check_choice("precision", self.precision, ("float32", "bf16"))
        is_auto = str(self.reward_scale).lower() == "auto"
        self.reward_scale = (
            "auto" if is_auto else check_number("reward_scale, unless 'auto',", self.reward_scale, 0, ends="()")
        )
        check_number("learning_rate", float(self.learning_rate(1)) if callable(self.learning_rate) else self.learning_rate, 0)
        self._check_train_freq()
        if self.policy_kwargs.get("n_atoms") and self.reward_scale == 1 and self._vec_normalize_env is None:
            warnings.warn("With n_atoms, values are clipped to [-5, 5]. Set reward_scale='auto' to fit them in.", stacklevel=2)

    def _check_train_freq(self) -> None:
        if not isinstance(self.train_freq, TrainFreq):
            count, unit = self.train_freq if isinstance(self.train_freq, (tuple, list)) else (self.train_freq, "step")
            self.train_freq = (
                check_count("train_freq", count),
                check_choice("The unit of train_freq", unit, ("step", "episode")),
            )
            self._convert_train_freq()
        if self.n_envs > 1 and self.train_freq.unit.value == "episode":  # type: ignore[attr-defined]
            raise ValueError("train_freq can count episodes only with one env. Give it in steps.")

    def _setup_replay(self) -> None:
        """A model without an env can only predict, so it gets no buffer until it has one."""
        if self.replay_buffer is None and self.env is not None:
            self.replay_buffer = make_replay_buffer(
                self.buffer_size,
                self.observation_space,
                self._stored_action_space(),
                device=self.device,
                env=self.env,
                n_envs=self.n_envs,
                buffer_class=self.replay_buffer_class,
                buffer_kwargs=self.replay_buffer_kwargs,
                compact=self.optimize_memory_usage,
                prioritized=self.prioritized_replay,
                n_steps=self.n_steps,
                gamma=self.gamma,
            )

    def _usable_dtype(self) -> th.dtype:
        if self.precision == "bf16" and not supports_bf16(self.device):
            warnings.warn(f"This {self.device.type} device has no bf16 arithmetic, so training uses float32.", stacklevel=2)
            return th.float32
        return th.bfloat16 if self.precision == "bf16" else th.float32

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._setup_replay()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._side_rng = np.random.default_rng(seed)

    def learn(
        self: SelfMaxEnt,
        total_timesteps: int = DEFAULT_TIMESTEPS,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfMaxEnt:
        """
        Collect experience and train.

        :param total_timesteps: Environment steps to take; 20,000 by default
        :param callback: Called at every step
        :param log_interval: Episodes between logs
        :param tb_log_name: Name of the run in TensorBoard; the class's name by default
        :param reset_num_timesteps: Whether to count steps from zero, or to continue the run
        :param progress_bar: Whether to show one
        :return: The model
        """
        if self.replay_buffer is None or self.env is None:
            raise ValueError("The model has no environment. Pass env to load, or call set_env, before learn.")
        check_fits_in_memory(self.replay_buffer)
        if self.learning_rate == 0:
            warnings.warn("learning_rate is 0, so nothing will be learned. Pass a learning_rate to load.", stacklevel=2)
        self._normalizer = self._vec_normalize_env
        self._is_learning = True
        try:
            name = tb_log_name or type(self).__name__
            return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        finally:
            self._is_learning = False

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        if deterministic or not self._is_learning:
            return super().predict(observation, state, episode_start, deterministic)
        # A callback is evaluating, which must not change the run.
        with self._side_randomness():
            return super().predict(observation, state, episode_start, deterministic)

    def _excluded_save_params(self) -> list[str]:
        networks = ["actor", "critic", "critic_target", "value_net", "value_net_target"]
        derived = [
            "batch_norm_stats",
            "batch_norm_stats_target",
            "_dense_dtype",
            "_side_rng",
            "_is_learning",
            "log_ent_coef",
            "ent_coef_optimizer",
        ]
        return [*super()._excluded_save_params(), *networks, *derived]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        optimizers = [f"{name}.optimizer" for name in ("actor", "critic", "value_net") if self._has_optimizer(name)]
        if self.log_ent_coef is None:
            return ["policy", *optimizers], ["ent_coef_tensor"]
        return ["policy", *optimizers, "ent_coef_optimizer"], ["log_ent_coef"]

    def _has_optimizer(self, network_name: str) -> bool:
        return hasattr(getattr(self, network_name, None), "optimizer")
