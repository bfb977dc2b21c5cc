"""
The shell that all algorithms share: SB3's interface around a Learner.

It keeps the settings, builds the networks and the buffer, and hands each job to the module that does it.
"""

import io
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs, RolloutReturn, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecTransposeImage, unwrap_vec_wrapper
from torch import nn

from sb3_maxent import policies
from sb3_maxent.acting import explorer
from sb3_maxent.acting.normalization import continue_statistics, fitted
from sb3_maxent.algorithms import (
    arguments,
    augmentation,
    building,
    collecting,
    drop_in,
    hooks,
    hybrid,
    inspection,
    loading,
    logged,
    masking,
    offline,
    rates,
    replay,
    statistics,
    temperature,
    training,
    watching,
)
from sb3_maxent.algorithms.reward_scaling import ReturnScale
from sb3_maxent.buffers import check_fits_in_memory
from sb3_maxent.buffers.conversion import ENV_ACTIONS
from sb3_maxent.buffers.sources import Source, as_batch
from sb3_maxent.checks import auto_number, check_choice, check_count, check_known, inherited_arguments
from sb3_maxent.compiling import ActingSwitch, CompileSwitch
from sb3_maxent.envs.vec_envs import Trace
from sb3_maxent.export.graph import GreedyPolicy
from sb3_maxent.learning.actor_losses import ActorLoss
from sb3_maxent.learning.batch import Batch
from sb3_maxent.learning.hybrid import DiscreteTemperature
from sb3_maxent.learning.learner import Learner
from sb3_maxent.learning.temperature import Temperature
from sb3_maxent.learning.values import SoftValue, Value
from sb3_maxent.networks.actors import Actor
from sb3_maxent.networks.context import Context
from sb3_maxent.networks.critics import Critic
from sb3_maxent.networks.optimizers import make_optimizer
from sb3_maxent.observations import Observation, standard_arrays
from sb3_maxent.policies import as_maxent_policy
from sb3_maxent.saving.finding import record_class
from sb3_maxent.saving.run import LearnCall, Run, hidden_from_setup, load_model, prepare_replay
from sb3_maxent.saving.run_folder import UNSHARED_ATTRIBUTES
from sb3_maxent.saving.zips import safe_destination

SelfMaxEnt = TypeVar("SelfMaxEnt", bound="MaxEntAlgorithm")

DEFAULT_TIMESTEPS = 20_000


class MaxEntAlgorithm(OffPolicyAlgorithm):
    """
    What every algorithm shares. Up to ``_init_setup_model``, the arguments and their defaults are those of SB3's ``SAC``.

    :param policy: MlpPolicy, CnnPolicy, MultiInputPolicy, their recurrent forms such as MlpLstmPolicy, DrQPolicy, GMMPolicy
        or LatentSpacePolicy, by name or as a class
    :param env: The environment, or its Gymnasium id. It may be None with a ``dataset`` that has spaces.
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
    :param reward_scale: Factor on all rewards, or ``"auto"`` to keep returns of order one and ``"auto_10"`` of order ten. Only
        ``ent_coef / reward_scale`` matters at the optimum. It is 1 by default, but categorical critics need a choice.
    :param precision: ``"float32"``, or ``"bf16"`` for the wide hidden products of the updates
    :param prioritized_replay: Whether the critic replays transitions in proportion to their errors
    :param n_target_critics: Size of the random subset of critics in each target, as in REDQ; the actor then follows their mean
    :param policy_delay: Critic updates per update of the actor and the temperature
    :param action_smoothing: Correlation, from 0 to 1, between the actor's noise at successive steps while collecting
    :param compile: Whether the update runs as compiled code. ``"auto"`` switches to that after 2,000 updates, if it can.
        ``True`` compiles at once, your own modules too, and raises an error without a C++ compiler.
    :param critic_learning_rate: A rate or schedule for the critics alone; ``learning_rate`` by default
    :param max_grad_norm: If given, each network's gradient is clipped to this norm
    :param action_masking: Whether to obey the env's ``action_masks()``, or the observation's entry ``"action_mask"``.
        ``"auto"`` does if there is either, and the attribute then says whether there was.
    :param discrete_ent_coef: The temperature of a hybrid action's discrete part; set like ``ent_coef`` by default
    :param discrete_target_entropy: What that aims at if it is learned. ``"auto"`` is 30% of the largest entropy.
    :param n_windows: For a recurrent policy, the number of windows from which a batch takes its transitions. By default
        there are enough to fill it, and at least 16.
    :param window_length: The steps of a window. Gradients reach this far back.
    :param burn_in: Further steps in front of a window, which only fill the memory
    :param dataset: Logged data: a Minari dataset, an SB3 replay buffer, or a dictionary or .npz file of arrays
    :param dataset_share: The share of each batch that comes from it, once replay has transitions too
    :param offline_updates: How many of a run's steps ``learn`` spends first on updates from the dataset alone, or ``"all"``
    :param bc_weight: Factor on a behaviour-cloning term in the actor's loss
    :param bc_updates: For this many first updates, the actor only clones
    :param backup_entropy: Whether the critics' targets include the entropy bonus
    :param random_shift: In updates, each image is moved at random by up to this many pixels, as in DrQ
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.CnnPolicy,
        "MultiInputPolicy": policies.MultiInputPolicy,
        "MlpLstmPolicy": policies.MlpLstmPolicy,
        "CnnLstmPolicy": policies.CnnLstmPolicy,
        "MultiInputLstmPolicy": policies.MultiInputLstmPolicy,
        "DrQPolicy": policies.DrQPolicy,
        "GMMPolicy": policies.GMMPolicy,
        "LatentSpacePolicy": policies.LatentSpacePolicy,
    }
    policy: policies.MaxEntPolicy = building.policy_attribute
    actor: Actor = building.network_attribute("actor")
    critic: Critic = building.network_attribute("critic")
    critic_target: Critic = building.network_attribute("critic_target")
    batch_norm_stats: list[th.Tensor]
    batch_norm_stats_target: list[th.Tensor]
    _temperature: Temperature
    #: With hybrid actions, the owner of the discrete part's temperature, which calling it gives
    discrete_temperature: DiscreteTemperature
    # The name of each network that was added to the policy's, and the factor on its learning rate.
    _added_networks: dict[str, float]
    dataset: Any = logged.dataset_attribute
    ent_coef: str | float = temperature.ent_coef_attribute
    log_ent_coef = temperature.owned_attribute("log_ent_coef")
    ent_coef_tensor = temperature.owned_attribute("ent_coef_tensor")
    ent_coef_optimizer = temperature.owned_attribute("ent_coef_optimizer")
    # Whether the envs get the actions of ``predict``. They do not where training chooses skills or latents.
    _collects_with_predict: ClassVar[bool] = True
    # Whether it takes recurrent policies, action masks, Dict and Tuple actions, and a dataset.
    _has_all_features: ClassVar[bool] = True
    # Whether it cannot do without a dataset, and the reward that stands for all of the dataset's, if any.
    _needs_dataset: ClassVar[bool] = False
    _logged_reward: ClassVar[float | None] = None
    # What a checkpoint keeps and a zip does not: visited states, and paths on the user's machine.
    _private_params: ClassVar[tuple[str, ...]] = UNSHARED_ATTRIBUTES
    # Whether a Learner part reads the returns of logged transitions.
    _needs_returns: Any = False
    # Between choosing the envs' actions and storing their step: the masks and the memory with which they were chosen.
    _context: Context | None = None
    # Whether it obeys masks, and its envs have the method that gives them.
    _asks_for_masks = False
    # What shows whether anybody else has stepped or reset the envs, and if a callback has, the masks from before that.
    _env_trace: Trace | None = None
    _masks_after_step: Any = None
    # While ``load`` builds the model, the names of the attributes that it was asked to change.
    _overridden: frozenset[str] | None = None
    # The shape of each of the policy's weights, as the constructor or ``load`` builds them.
    _built_shapes: dict[str, Any] | None = None
    #: What was passed as ``extras`` to ``save_checkpoint``, if this model comes from a checkpoint.
    checkpoint_extras: Any = None

    # These are saved with the model. The values here stand in until there is one, and for files that have none.
    # The VecNormalize of the last call to ``learn``, without its env:
    _normalizer: VecNormalize | None = None
    # Whether the env's images are (H, W, C). The model's own observation space is already transposed.
    _channels_last = True
    # The actor's noise in each env, (n_envs, noise_dim), which action smoothing carries from step to step:
    _smoothed_noise: np.ndarray | None = None
    # The envs' action masks (n_envs, M), a recurrent policy's state, and whether ``learn`` has just cleared that:
    _last_masks: np.ndarray | None = None
    _memory: tuple[np.ndarray, ...] | None = None
    _was_reset = False
    # A uniform sample of the raw observations that the model has met, (N, ...), and the number that it was drawn from:
    _state_sample: Observation | None = None
    _n_states_offered = 0
    # Where the dataset can be read again, and a hash of its contents:
    _dataset_location: str | None = None
    _dataset_id: str | None = None
    # Whether it was given or taken away after training began, and the statistics have yet to follow it:
    _has_new_dataset = False
    #: How many of ``num_timesteps`` were offline updates, and not steps of the environment
    offline_timesteps = 0
    # ``action_masking`` as it was given:
    _masking_choice: bool | str | None = None
    # Whether ``set_parameters`` has given it weights that may have been trained:
    _has_borrowed_weights = False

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
        reward_scale: float | str | None = None,
        precision: str = "float32",
        prioritized_replay: bool = False,
        n_target_critics: int | None = None,
        policy_delay: int = 1,
        action_smoothing: float = 0.0,
        compile: bool | str = "auto",
        critic_learning_rate: float | Schedule | None = None,
        max_grad_norm: float | None = None,
        action_masking: bool | str = "auto",
        discrete_ent_coef: str | float | None = None,
        discrete_target_entropy: str | float = "auto",
        n_windows: int | None = None,
        window_length: int = 16,
        burn_in: int = 0,
        dataset: str | Path | object | None = None,
        dataset_share: float = 0.5,
        offline_updates: int | str = 0,
        bc_weight: float = 0.0,
        bc_updates: int = 0,
        backup_entropy: bool = True,
        random_shift: int = 0,
        **unknown: Any,
    ) -> None:
        check_known(type(self).__name__, unknown, self.argument_names())
        if env is None and dataset is None and _init_setup_model:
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
        self.reward_scale: Any = reward_scale
        self.precision = precision
        self.prioritized_replay = prioritized_replay
        self.n_target_critics = n_target_critics
        self.policy_delay = policy_delay
        self.action_smoothing = action_smoothing
        self.compile = compile
        self.critic_learning_rate = critic_learning_rate
        self.max_grad_norm = max_grad_norm
        self.action_masking = action_masking
        self.discrete_ent_coef, self.discrete_target_entropy = discrete_ent_coef, discrete_target_entropy
        self.n_windows, self.window_length, self.burn_in = n_windows, window_length, burn_in
        self._held = logged.Held()
        self.dataset, self.dataset_share, self.offline_updates = dataset, dataset_share, offline_updates
        self.bc_weight, self.bc_updates = bc_weight, bc_updates
        self.backup_entropy = backup_entropy
        self.random_shift = random_shift
        self._compile_switch, self._acting_switch = CompileSwitch(), ActingSwitch()
        # ``learn`` replaces it. Until then, ``train`` has somewhere to record.
        self._logger = Logger(None, [])
        self._return_scale = ReturnScale()
        self._inputs: dict[str, th.Tensor] = {}
        self._run = Run()
        self._replay_agreement = replay.Agreement()
        if self.env is not None:
            self._channels_last = unwrap_vec_wrapper(self.env, VecTransposeImage) is not None
        elif dataset is not None:
            logged.take_spaces(self)
        if _init_setup_model:
            building.choose_encoder(self)
            self._setup_model()
            self._built_shapes = building.weight_shapes(self)

    @classmethod
    def argument_names(cls) -> list[str]:
        """Every argument that the constructor takes."""
        return inherited_arguments(cls, MaxEntAlgorithm)

    # What an algorithm supplies

    @abstractmethod
    def _default_actor(self) -> type[Actor]:
        """The actor of ``MlpPolicy``, ``CnnPolicy`` and ``MultiInputPolicy``."""

    @abstractmethod
    def _check_actor(self) -> None:
        """Refuse an actor that the algorithm cannot train."""

    def _make_value(self) -> Value:
        """The part that gives the next state's value."""
        return SoftValue(self.actor, self.critic_target, self.n_target_critics)

    def _make_actor_loss(self) -> ActorLoss:
        """The part that improves the actor."""
        return ActorLoss(self.actor)

    def _make_learner(self) -> Learner:
        """The Learner for the attributes as they are now. Extend it to add a reward or auxiliary steps."""
        return Learner(
            self.policy,
            self.critic,
            self._temperature,
            *hybrid.over_choices(self, building.target_value(self), self._make_actor_loss()),
            averages_critics=self.n_target_critics is not None,
            policy_delay=self.policy_delay,
            target_update_interval=self.target_update_interval,
            dtype=self._dense_dtype,
            max_grad_norm=self.max_grad_norm,
            cloning=logged.cloning(self),
        )

    def _make_sources(self) -> dict[str, Source]:
        """The source of each step that has one of its own, in the order in which they draw."""
        return augmentation.augmented(logged.sources(self), self)

    def _as_batch(self, samples: Any) -> Batch:
        return as_batch(samples, self.critic.codec, self.gamma)

    # Hooks into the update. Overriding one takes effect, and keeps the update uncompiled.
    _actor_loss = hooks.actor_loss
    _actor_q = hooks.actor_q
    _value_sample = hooks.value_sample
    _soft_value = hooks.soft_value

    # Set-up

    def _setup_model(self) -> None:
        # ``load`` overwrites the attributes after construction, so they are checked here.
        loading.translate_sb3_settings(self)
        self._check_arguments()
        masking.resolve(self)
        hooks.warn_of_retired_methods(self)
        record_class(self)
        self._setup_lr_schedule()
        self._inspection_rng = np.random.default_rng()
        self.set_random_seed(self.seed)
        building.build_policy(self)
        arguments.check_features(self)
        self._check_actor()
        augmentation.shifts(self)
        explorer.check_exploration(self.actor, self.action_noise, self.action_smoothing, self.use_sde)
        if self.n_target_critics is not None:
            self.n_target_critics = check_count("n_target_critics", self.n_target_critics, high=self.critic.n_critics)
        temperature.build_temperature(self)
        hybrid.build_temperature(self)
        rates.apply_own_rates(self, progress_remaining=1)
        masking.check_env(self)
        self._setup_replay()
        self._setup_normalizer()
        logged.build(self)
        self._dense_dtype = arguments.usable_dtype(self.precision, self.device)

    def _check_arguments(self) -> None:
        arguments.check_shared_arguments(self)

    _setup_replay = replay.build_replay
    _setup_normalizer = building.mend_normalizer

    def _policy_arguments(self) -> dict[str, Any]:
        if "with_value_net" in self.policy_kwargs:
            raise ValueError("with_value_net is the algorithm's to set. Use ValueSAC for a state-value network.")
        if "action_masking" in self.policy_kwargs:
            raise ValueError("action_masking is an argument of the algorithm. Move it out of policy_kwargs.")
        default_actor = as_maxent_policy(self.policy_class).default_actor or self._default_actor()
        return {"actor_class": default_actor, **self.policy_kwargs} | ({"action_masking": True} if self.action_masking else {})

    def _policy_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """What the networks observe and choose."""
        return self.observation_space, self.action_space

    def _stored_action_space(self) -> spaces.Space:
        """What replay keeps as a transition's action."""
        return self.policy.codec.stored_space

    def _action_meaning(self) -> str:
        """What those actions stand for. A buffer whose actions stand for something else is refused."""
        return ENV_ACTIONS

    def _add_network(
        self, name: str, network: Any, trained: nn.Module | None = None, rate_factor: float = 1.0, **adam_kwargs: Any
    ) -> None:
        """
        Make a network an attribute that is saved and resumed, with an optimizer that follows the learning rate.

        :param name: The attribute's name
        :param network: The module. It gets the attribute ``optimizer``.
        :param trained: The part of it that the optimizer trains; all of it by default
        :param rate_factor: The factor on its learning rate
        :param adam_kwargs: If given, its optimizer is Adam with these arguments, and otherwise of the policy's kind
        """
        network.to(self.device)
        weights = list((network if trained is None else trained).parameters())
        kind = th.optim.Adam if adam_kwargs else self.policy.optimizer_class
        options = adam_kwargs or self.policy.optimizer_kwargs
        network.optimizer = make_optimizer(kind, weights, lr=rate_factor * self.lr_schedule(1), **options)
        setattr(self, name, network)
        self._added_networks[name] = rate_factor

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # Every env passes through here before SB3's own assertions see it.
        arguments.check_env(env)
        return OffPolicyAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        arguments.check_normalization(self, env)
        trained_with = self._vec_normalize_env or self._normalizer
        super().set_env(env, force_reset)
        self._env_trace = None
        continue_statistics(self._vec_normalize_env, trained_with)
        masking.check_env(self)
        self._setup_replay()
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.env = self.env

    def _create_aliases(self) -> None:
        """SB3's subclasses call this after they have replaced a network. Here the model's names always follow the policy's."""

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._run.random_state = None
            self._inspection_rng = np.random.default_rng(seed)

    # Learning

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
        replay.follow_settings(self)
        if self.offline_updates != "all":
            check_fits_in_memory(self.replay_buffer)
        drop_in.check_callbacks(self, callback)
        if self.learning_rate == 0 and not self.critic_learning_rate:
            warnings.warn("learning_rate is 0, so nothing will be learned. Pass a learning_rate to load.", stacklevel=2)
        self._normalizer = self._vec_normalize_env
        name = tb_log_name or type(self).__name__
        with self._run.learning(self, progress_bar), watching.using_envs(self):
            return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._run.resume_generators(self)
        starts_new_episodes = reset_num_timesteps or self._last_obs is None
        temperature.share_temperature(self)
        collecting.prepare(self)
        statistics.follow_data(self)
        prepare_replay(self, starts_new_episodes, logged.has_dataset(self) and self.num_timesteps == self.offline_timesteps)
        if starts_new_episodes:
            self._on_new_episodes()
        with hidden_from_setup(self, starts_new_episodes):
            last_step, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        collecting.start(self, starts_new_episodes)
        # Schedules follow the run's original length, even if this call stops before its end.
        if reset_num_timesteps:
            self._run.planned_timesteps = self.offline_timesteps = 0
        if self._run.call is not None:
            self._run.call.last_step = last_step
        self._total_timesteps = max(last_step, self._run.planned_timesteps)
        callback = self._init_callback(callback, progress_bar)
        masking.mask_evaluations(self, callback)
        return last_step, callback

    def _on_new_episodes(self) -> None:
        """Called before ``learn`` resets all envs. An algorithm that keeps state for each episode starts it here."""

    train = training.train
    learn_offline = offline.learn_offline

    @property
    def is_compiled(self) -> bool:
        """Whether the update now runs as compiled code, which is to say that the last one did."""
        return self._compile_switch.is_compiled

    @property
    def _is_verbose(self) -> bool:
        return self.verbose >= 1 or self._run.shows_progress

    def _learner(self) -> Learner:
        temperature.share_temperature(self)
        return hooks.with_hooks(self._make_learner(), self)

    def _as_input(self, name: str) -> th.Tensor:
        """A setting's value, always in the same tensor. A compiled update reads that, so a schedule compiles only once."""
        if name not in self._inputs:
            self._inputs[name] = th.zeros(())
        return self._inputs[name].fill_(getattr(self, name))

    def _optimizers(self) -> list[th.optim.Optimizer]:
        usual = [*(network.optimizer for network in self.policy.trained), self.ent_coef_optimizer]
        return [*filter(None, usual), *(getattr(self, name).optimizer for name in self._added_networks)]

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        super()._update_learning_rate(optimizers)
        rates.apply_own_rates(self, self._current_progress_remaining)

    @property
    def _has_auto_scale(self) -> bool:
        return isinstance(self.reward_scale, str)

    def _reward_factor(self) -> float:
        scale = self.reward_scale
        return auto_number(scale) * self._return_scale.factor if isinstance(scale, str) else scale

    # Collecting

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:
        call = self._run.call or LearnCall()
        if self.offline_updates and self._run.call and not offline.begin_run(self, callback, kwargs["log_interval"]):
            return RolloutReturn(0, 0, continue_training=False)
        # `on_rollout_start` would be too late: gSDE has drawn its noise by then.
        call.reach_safe_point()
        call.at_safe_point = False
        rollout = super().collect_rollouts(env, watching.watched(self, callback), *args, **kwargs)
        call.stopped_by_callback, call.n_collected = not rollout.continue_training, rollout.episode_timesteps
        return rollout

    _sample_action = collecting.sample_action
    _store_transition = collecting.store_transition

    def _acting_observations(self) -> PyTorchObs:
        """What the actor sees of the envs now."""
        return obs_as_tensor(standard_arrays(self._last_obs), self.device)

    def _step_discount(self) -> float:
        """The discount for one step of the environment."""
        return self.gamma

    # Predicting and inspecting

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """
        The action for one observation, or the actions for a batch. Those of a ``Dict`` or ``Tuple`` space come in a list.

        :param observation: One observation or a batch, normalized as in training
        :param state: For a recurrent policy, what the last call returned, or None where all episodes begin
        :param episode_start: Which observations begin an episode, and so clear their part of the state
        :param deterministic: Whether to take the deterministic action
        :param action_masks: For a model that obeys masks, what the env's ``action_masks()`` gives for each observation
        :return: The actions, and the next state
        """
        temperature.share_temperature(self)
        watching.notice_playing(self, observation, episode_start)
        # A callback that evaluates must not change the run.
        is_evaluating = not (deterministic or self._run.call is None or self._run.call.is_acting)
        # A policy of the user's may not know the argument.
        masks = {} if action_masks is None else {"action_masks": action_masks}
        with inspection.separate_randomness(self) if is_evaluating else nullcontext():
            return self.policy.predict(observation, state, episode_start, deterministic, **masks)

    q_values = inspection.q_values
    soft_value = inspection.soft_value
    sample_actions = inspection.sample_actions
    log_prob = inspection.log_prob
    remember = inspection.remember
    export_onnx = inspection.export_onnx

    def _greedy_network(self) -> nn.Module:
        """
        A module from a batch of normalized observations in ``self.observation_space`` to the deterministic actions in
        ``self.action_space``, in their stored form. It must read the batch size as ``shape[0]``: ``len`` makes it a constant.
        """
        return GreedyPolicy(self.policy)

    def _policy_input(self, obs: Observation) -> PyTorchObs:
        """The batch of tensors that the networks read for normalized observations."""
        return self.policy.obs_to_tensor(obs)[0]

    def _actions_for_latents(self, obs: PyTorchObs, latents: th.Tensor) -> th.Tensor:
        """The coded actions (B, N, A) that the actor's outputs lead to. Only in a hierarchy do the two differ."""
        return latents

    def _latents_for_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor | float]:
        """The inverse of ``_actions_for_latents``, and the log determinant of its Jacobian, (B, N)."""
        return actions, 0.0

    @property
    def _env_normalizer(self) -> VecNormalize | None:
        """The env's normalization, for observations in the model's shape."""
        return fitted(self._vec_normalize_env, self.observation_space)

    @property
    def _active_normalizer(self) -> VecNormalize | None:
        """That, or else the one that was saved with the model."""
        return fitted(self._vec_normalize_env or self._normalizer, self.observation_space)

    def _normalized(self, obs: Observation) -> Observation:
        return obs if self._active_normalizer is None else self._active_normalizer.normalize_obs(obs)

    def _reward_unit(self) -> float:
        """How much of the environment's reward one unit of the critic is."""
        normalizer = self._active_normalizer
        return (1.0 if normalizer is None else float(normalizer.unnormalize_reward(np.ones(())))) / self._reward_factor()

    # Saving and resuming

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model as SB3's zip, to be shared. An existing file is replaced only once the new one is complete.

        :param path: Path of the zip, or an open file
        :param exclude: Attributes to leave out, in addition to the default ones
        :param include: Attributes to keep although they are left out by default
        """
        with safe_destination(path) as destination:
            super().save(destination, [*(exclude or ()), *self._private_params], include)

    @classmethod
    def load(
        cls: type[SelfMaxEnt],
        path: str | Path | io.BufferedIOBase,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfMaxEnt:
        """Load a zip written by ``save``. The arguments are those of SB3's ``load``, and ``kwargs`` change the model's."""
        if kwargs.get("action_masking") == "auto":
            kwargs["_masking_choice"] = kwargs.pop("action_masking")  # The saved networks tell whether they have masks.
        options = dict(env=env, device=device, print_system_info=print_system_info, force_reset=force_reset)
        return loading.load(cls, super().load, path, options | {"custom_objects": custom_objects}, kwargs)

    get_parameters = loading.get_parameters
    set_parameters = loading.set_parameters
    load_replay_buffer = replay.load_replay_buffer

    def save_checkpoint(self, folder: str | Path, keep: int = 2, extras: Any = None, overwrite: bool = False) -> None:
        """
        Add to ``folder`` all that training needs to continue exactly. Of the replay buffer, only new rows are written.

        Called from a callback in the middle of a step, this waits for the end of the rollout and its updates.

        :param folder: The folder of this run's checkpoints. One that holds another run's is refused.
        :param keep: How many checkpoints the folder keeps. The older ones stand in if the newest is damaged.
        :param extras: Numbers, strings and arrays of your own, in lists and dicts. They come back as ``checkpoint_extras``.
        :param overwrite: Whether to delete checkpoints in the folder that this model does not continue, and their replay
        """
        self._run.save(self, folder, keep, extras, overwrite, self._prepare_checkpoint)

    def _prepare_checkpoint(self) -> None:
        """Refuse what was assigned in a way that ``load_checkpoint`` could not follow."""
        self._check_arguments()
        watching.drop_stale_observation(self)
        building.check_shapes(self)
        replay.prepare_checkpoint(self)

    @classmethod
    def load_checkpoint(
        cls: type[SelfMaxEnt],
        folder: str | Path,
        env: GymEnv | str | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        replay: bool = True,
        dataset: Any = None,
    ) -> SelfMaxEnt:
        """
        Load the newest intact checkpoint. ``learn(n, reset_num_timesteps=False)`` then continues the run exactly.

        Like SB3's zip, a checkpoint holds some pickled objects: load only those that you trust.

        :param folder: The folder that ``save_checkpoint`` was given
        :param env: An environment built like the run's; it receives the saved state. Without one, the model only predicts.
        :param device: Device on which the code should run
        :param custom_objects: Attributes to use instead of the saved ones, as in ``load``
        :param replay: Whether to fill the replay buffer. Without it, a checkpoint whose replay is damaged still loads.
        :param dataset: The run's dataset, if that was in memory or has moved. One with other contents is refused.
        """
        model = load_model(cls, folder, env, device, custom_objects, replay)
        if dataset is not None or (env is not None and model._dataset_location is not None and replay):
            logged.reopen(model, dataset)
        model._env_trace = None if model.env is None else Trace(model.env)
        return model

    @property
    def remaining_timesteps(self) -> int:
        """The steps that an interrupted run still lacks: ``learn(model.remaining_timesteps, reset_num_timesteps=False)``."""
        return max(self._total_timesteps - self.num_timesteps, 0)

    def _excluded_save_params(self) -> list[str]:
        networks = ["actor", "critic", "critic_target", "value_net", "value_net_target", "_added_networks"]
        derived = ["batch_norm_stats", "batch_norm_stats_target", "_dense_dtype", "_temperature", *vars(self._temperature)]
        transient = [
            "checkpoint_extras",
            "dataset",
            "_held",
            "_context",
            "_asks_for_masks",
            "_env_trace",
            "_masks_after_step",
            "_inputs",
            "_run",
            "_inspection_rng",
            "_compile_switch",
            "_acting_switch",
            "_replay_agreement",
            "_built_shapes",
        ]
        return [*super()._excluded_save_params(), *networks, *derived, *transient]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        trained = [name for name in ("actor", "critic", "value_net") if hasattr(getattr(self, name, None), "optimizer")]
        state_dicts = ["policy", *self._added_networks, *(f"{name}.optimizer" for name in (*trained, *self._added_networks))]
        if self._temperature.is_learned:
            return [*state_dicts, "ent_coef_optimizer"], ["log_ent_coef"]
        return state_dicts, ["ent_coef_tensor"]
