"""What all algorithms share: the arguments and the set-up. The rest of the interface is inherited."""

from abc import abstractmethod
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_wrapper
from torch import nn

from sb3_maxent import policies
from sb3_maxent.acting.masking import check_gives_masks
from sb3_maxent.acting.noise import check_exploration
from sb3_maxent.acting.statistics import observation_moments
from sb3_maxent.algorithms import arguments
from sb3_maxent.algorithms.checkpointing import Checkpointing
from sb3_maxent.algorithms.inspection import Inspection
from sb3_maxent.algorithms.online import Online
from sb3_maxent.algorithms.recipe import POLICY, Task, choose, noting_arguments, policy_part
from sb3_maxent.algorithms.shell import NETWORKS
from sb3_maxent.checks import check_choice, check_count, check_flag, check_known, is_replaced
from sb3_maxent.datasets import LoggedData, open_dataset
from sb3_maxent.learning.actor_losses import ActorLoss
from sb3_maxent.learning.hybrid import DiscreteTemperature
from sb3_maxent.learning.temperature import Temperature, parse_ent_coef, parse_target_entropy
from sb3_maxent.masks import has_mask_key, has_masks
from sb3_maxent.networks.actors import Actor, HybridActor
from sb3_maxent.networks.frames import FrameStackExtractor, has_frame_stack
from sb3_maxent.networks.optimizers import make_optimizer
from sb3_maxent.observations import map_parts, parts, subspaces
from sb3_maxent.policies import DrQPolicy, MlpLstmPolicy, MlpPolicy, as_maxent_policy
from sb3_maxent.saving.finding import record_class
from sb3_maxent.saving.run import Run
from sb3_maxent.spaces import make_codec


class MaxEntAlgorithm(Checkpointing, Inspection, Online):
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
    :param recipe: Whether the settings that are not given follow the recipe, which suits them to the task, and not the
        defaults shown here. ``SQL`` has it by default. The attribute ``chosen`` lists its values.
    :param reward_scale: Factor on all rewards, or ``"auto"`` to keep returns of order one and ``"auto_10"`` of order ten. Only
        ``ent_coef / reward_scale`` matters at the optimum. It is 1 by default, but categorical critics need a choice.
    :param precision: ``"float32"``, or ``"bf16"`` for the wide hidden products of the updates
    :param prioritized_replay: Whether the critic replays transitions in proportion to their errors
    :param n_target_critics: Size of the random subset of critics in each target, as in REDQ; the actor then follows their mean
    :param policy_delay: Critic updates per update of the actor and the temperature
    :param action_smoothing: Correlation, from 0 to 1, between the actor's noise at successive steps while collecting
    :param compile: Whether the update runs as compiled code. ``"auto"`` switches to that after 2,000 updates, if it pays.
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
    :param backup_entropy: Whether the critics' targets include the entropy bonus. With ``"auto"`` and a learned temperature
        they include its difference from the batch's mean, which pays neither for going on nor for ending an episode.
    :param random_shift: In updates, each image is moved at random by up to this many pixels, as in DrQ
    :param recency: How much replay prefers new transitions: 0 for not at all, 1 in proportion to their place, and so on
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
    #: What ``recipe`` is for a new model, unless it is given
    has_recipe: ClassVar[bool] = False
    batch_norm_stats: list[th.Tensor]
    batch_norm_stats_target: list[th.Tensor]
    # Without an env, the dataset between its opening for its spaces and its reading.
    _opened: LoggedData | None = None

    @noting_arguments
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
        recipe: bool | None = None,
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
        backup_entropy: bool | str = True,
        random_shift: int = 0,
        recency: float = 0.0,
        **unknown: Any,
    ) -> None:
        given = vars(self).pop("_given")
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
        self.reward_scale = reward_scale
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
        self.dataset, self.dataset_share, self.offline_updates = dataset, dataset_share, offline_updates
        self.bc_weight, self.bc_updates = bc_weight, bc_updates
        self.backup_entropy = backup_entropy
        self.random_shift, self.recency = random_shift, recency
        # ``learn`` replaces it. Until then, ``train`` has somewhere to record.
        self._logger = Logger(None, [])
        self._run = Run()
        if self.env is not None:
            self._channels_last = unwrap_vec_wrapper(self.env, VecTransposeImage) is not None
        elif dataset is not None:
            self._take_spaces(dataset)
        # ``load`` constructs without the set-up. What an earlier file lacks must keep the default that it had.
        self.recipe = self.has_recipe and _init_setup_model if recipe is None else check_flag("recipe", recipe)
        if self.recipe and hasattr(self, "action_space"):
            self._follow_recipe(given)
        if _init_setup_model:
            self._choose_encoder()
            self._setup_model()
            self._built_shapes = self._weight_shapes()

    # What an algorithm supplies, beside its Learner parts

    @abstractmethod
    def _default_actor(self) -> type[Actor]:
        """The actor of ``MlpPolicy``, ``CnnPolicy`` and ``MultiInputPolicy``."""

    @abstractmethod
    def _check_actor(self) -> None:
        """Refuse an actor that the algorithm cannot train."""

    def _check_arguments(self) -> None:
        arguments.check_shared_arguments(self)

    def _policy_arguments(self) -> dict[str, Any]:
        if "with_value_net" in self.policy_kwargs:
            raise ValueError("with_value_net is the algorithm's to set. Use ValueSAC for a state-value network.")
        if "action_masking" in self.policy_kwargs:
            raise ValueError("action_masking is an argument of the algorithm. Move it out of policy_kwargs.")
        default_actor = as_maxent_policy(self.policy_class).default_actor or self._default_actor()
        given = {"actor_class": default_actor, **deepcopy(policy_part(self.chosen)), **self.policy_kwargs}
        given |= {"action_masking": True} if self.action_masking else {}
        return given if self._standardizes is None else given | {"normalize_observations": self._standardizes}

    def _policy_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """What the networks observe and choose."""
        return self.observation_space, self.action_space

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
        self._trainer.networks[name], self._trainer.rate_factors[name] = network, rate_factor

    def blueprints(self) -> list[dict[str, Any]]:
        """How to build each of the model's policies again, from the lowest level up. Hierarchies and compositions do so."""
        own = {"policy_class": self.policy_class, "spaces": self._policy_spaces(), "policy_kwargs": self._policy_arguments()}
        return [own | {"moments": observation_moments(self._collector.normalizer), "latent_hold": 1}]

    # Set-up

    def _setup_model(self) -> None:
        # ``load`` overwrites the attributes after construction, so they are checked here.
        self._dissolve_owners()
        self._migrate()
        self._check_arguments()
        self._check_fits_atoms(self.reward_scale)
        self._resolve_masking()
        record_class(self)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._setup_policy()
        self._setup_owners()
        self._setup_temperature()
        self._give_way()
        arguments.check_features(self, is_loading=self._overridden is not None)
        self._check_actor()
        check_exploration(self.actor, self.action_noise, self.action_smoothing, self.use_sde)
        if self.n_target_critics is not None:
            self.n_target_critics = check_count("n_target_critics", self.n_target_critics, high=self.critic.n_critics)
        # Assembling parts refuses the settings that cannot work.
        if isinstance(self.actor, HybridActor):
            self._add_network("discrete_temperature", DiscreteTemperature(self._discrete_ent_coef()), eps=1e-8)
            self._over_choices(self._make_value(), ActorLoss(self.actor))
        if not self.backup_entropy:
            self._target_value()
        self._apply_own_rates(progress_remaining=1)
        self._setup_env()
        self._replay.recency()
        self._setup_dataset()
        self._dense_dtype = arguments.usable_dtype(self.precision, self.device)

    def _take_spaces(self, dataset: Any) -> None:
        """For a model without an env, the spaces are the dataset's, with images transposed as SB3 transposes an env's."""
        data = self._opened = open_dataset(dataset)
        if data.observation_space is None or data.action_space is None:
            raise ValueError("This dataset does not tell its spaces. Pass an env, or add observation_space and action_space.")
        given = subspaces(data.observation_space)
        self._channels_last = any(is_image_space(part) and not is_image_space_channels_first(part) for part in parts(given))
        seen = map_parts(
            lambda part: VecTransposeImage.transpose_space(part) if self._channels_last and is_image_space(part) else part,
            given,
        )
        self.observation_space = spaces.Dict(list(seen.items())) if isinstance(seen, dict) else seen
        self.action_space, self.n_envs = data.action_space, 1

    @property
    def _has_stock_policy(self) -> bool:
        return as_maxent_policy(self.policy_class).__module__ == policies.__name__

    @property
    def _has_drawn_targets(self) -> bool:
        return True

    @property
    def _can_keep_routes(self) -> bool:
        return False

    def _follow_recipe(self, given: dict[str, Any]) -> None:
        facts = {
            "has_stock_policy": self._has_stock_policy,
            "has_stock_update": not is_replaced(self, "train", "_make_learner", "_make_sources", "_as_batch"),
            "has_drawn_targets": self._has_drawn_targets,
            "can_keep_routes": self._can_keep_routes,
            "is_normalized": bool(observation_moments(self._vec_normalize_env)),
        }
        self.chosen = choose(given, Task.of(self.env, self.observation_space, self.action_space, **facts))
        for name in (name for name in self.chosen if not name.startswith(POLICY)):
            setattr(self, name, self.chosen[name])
        if self.verbose >= 1:
            print("The recipe chose", ", ".join(f"{name}={value!r}" for name, value in self.chosen.items()))

    def _choose_encoder(self) -> None:
        """A new model reads stacked frames as channels. That goes into its arguments, since older files flatten them."""
        kwargs, policy_class = self.policy_kwargs, as_maxent_policy(self.policy_class)
        is_open = "features_extractor_class" not in kwargs and kwargs.get("normalize_images", True)
        # A policy class of the user's may choose an encoder itself.
        is_stock = self._has_stock_policy and policy_class not in (MlpPolicy, MlpLstmPolicy, DrQPolicy)
        if is_open and is_stock and has_frame_stack(self.observation_space):
            kwargs["features_extractor_class"] = FrameStackExtractor

    def _resolve_masking(self) -> None:
        """Replace ``"auto"`` by whether there are masks, and remember the user's choice."""
        if self._overridden is None or "action_masking" in self._overridden:
            self._masking_choice = self.action_masking
        if self.action_masking == "auto":
            self.action_masking = make_codec(self.action_space).discrete is not None and self._finds_masks()

    def _finds_masks(self) -> bool:
        if self.env is not None:
            return has_masks(self.env)
        return has_mask_key(self.observation_space) or (self._opened is not None and self._opened.has_masks)

    def _setup_policy(self) -> None:
        self.policy_class = as_maxent_policy(self.policy_class)
        vars(self)["policy"] = self.policy_class(*self._policy_spaces(), self.lr_schedule, **self._policy_arguments())
        self.policy.to(self.device)
        # Properties serve these names. As in SB3, `vars(model)` lists them too.
        vars(self).update({name: network for name, network in self.policy.named_children() if name in NETWORKS})
        self.batch_norm_stats, self.batch_norm_stats_target = self.policy.target_updater.statistics()

    def _setup_temperature(self) -> None:
        value, is_learned = parse_ent_coef(self.ent_coef)
        self._temperature = Temperature(
            self.ent_coef if is_learned else value * self._chosen_factor, self.device, self.lr_schedule(1)
        )
        vars(self).update(vars(self._temperature))
        self.target_entropy = parse_target_entropy(self.target_entropy, self.policy.codec)
        self._share_temperature()

    def _setup_env(self) -> None:
        if self.env is not None and self.action_masking:
            check_gives_masks(self.env, self.action_space)
        self._replay.allocate()

    def _setup_dataset(self) -> None:
        """Read the dataset that the constructor or ``load`` was given. One that was saved is read when training needs it."""
        dataset, opened = vars(self).get("dataset"), vars(self).pop("_opened", None)
        if dataset is not None or "dataset" in (self._overridden or ()):
            self._use_dataset(dataset if opened is None else opened)
        if self._overridden is None:
            arguments.check_data_settings(self)

    @classmethod
    def _wrap_env(cls, env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # Every env passes through here before SB3's own assertions see it.
        arguments.check_env(env)
        return super()._wrap_env(env, verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        arguments.check_normalization(self, env)
        env = self._wrap_env(env, self.verbose)
        check_for_correct_spaces(env, self.observation_space, self.action_space)
        is_unused = self._normalizer is None and not (self._is_trained or self._learned_raw)
        super().set_env(env if is_unused else self._collector.as_in_training(env), force_reset)
        self._setup_env()
        self._take_env(self.env)

    def _create_aliases(self) -> None:
        """SB3's subclasses call this after they have replaced a network. Here the model's names always follow the policy's."""

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._run.random_state = None
            if "_controller" in vars(self):
                self._controller.rng = np.random.default_rng(seed)
