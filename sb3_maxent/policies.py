"""One policy class that joins an actor and critics, and the names under which it is offered."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import sac
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_maxent.checks import check_count, check_flag, check_known, is_replaced, named_arguments
from sb3_maxent.functional.densities import unsquash
from sb3_maxent.masks import MASK_KEY
from sb3_maxent.networks import actors, choosing, context
from sb3_maxent.networks.actors.base import pick
from sb3_maxent.networks.base_model import ActingModel, Model, set_mode
from sb3_maxent.networks.drq import DrQExtractor
from sb3_maxent.networks.masked import MaskedExtractor
from sb3_maxent.networks.normalization import ObservationStandardizer
from sb3_maxent.networks.optimizers import make_optimizer
from sb3_maxent.networks.recurrent import RecurrentExtractor
from sb3_maxent.networks.skills import SKILL_KEY, SkillExtractor
from sb3_maxent.networks.targets import TargetUpdater
from sb3_maxent.networks.value import ValueNet
from sb3_maxent.observations import Observation, without_keys
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.spaces import HybridCodec

ModelT = TypeVar("ModelT", bound=Model)

# Bounds the memory that drawing many resampled actions takes.
POOLS_AT_ONCE = 512
CRITIC_SETTINGS = ("n_critics", "dropout_rate", "layer_norm", "batch_norm", "weight_projection", "residual", "action_gain")
LSTM_HIDDEN_SIZE = 64
NETWORKS = ("actor", "critic", "critic_target", "value_net", "value_net_target")


@SACPolicy.register
class MaxEntPolicy(ActingModel):
    """
    An actor, an ensemble of critics and its target. The arguments after ``lr_schedule`` are given in ``policy_kwargs``.

    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule
    :param net_arch: Sizes of the hidden layers, or ``dict(pi=..., qf=...)`` for actor and critics apart; [256, 256] by default
    :param activation_fn: Activation of the hidden layers
    :param use_sde: Whether the Gaussian actor explores with gSDE
    :param features_extractor_class: Encoder of observations; by default the one that the policy's name or the space suggests
    :param features_extractor_kwargs: Its arguments
    :param normalize_images: Whether images are divided by 255
    :param normalize_observations: Whether the networks standardize the other continuous entries of their observations, by
        statistics that are saved with the weights. A new ``SQL`` turns it on.
    :param optimizer_class: Optimizer of every network
    :param optimizer_kwargs: Its arguments, apart from the learning rate
    :param n_critics: Number of Q-functions
    :param share_features_extractor: Whether the actor uses the critic's encoder, which only the critic then trains
    :param dropout_rate: Dropout in the critics, as in DroQ
    :param layer_norm: Whether the critics use layer normalization, as in DroQ
    :param batch_norm: Whether the critics use batch normalization, as in XQC
    :param weight_projection: Whether each critic unit's weights are kept at length 1, as in XQC
    :param n_atoms: If given, critics predict a distribution over this many values in [-5, 5], as in XQC
    :param n_quantiles: If given, critics predict this many quantiles of the return, as in TQC, or IQN for discrete actions
    :param top_quantiles_to_drop_per_net: With continuous actions, how many of the highest quantiles the targets leave out,
        for each critic; by default 2 in 25, and at least 1
    :param residual: Whether each entry of ``net_arch`` is a residual block, in the actor and the critics, as in FlashSAC
    :param action_gain: Factor on continuous actions where they enter the critics, beside the observations
    :param normalize_actor: Whether ``layer_norm``, ``batch_norm`` and ``weight_projection`` apply to the actor too
    :param dueling: Whether critics of discrete actions have a dueling head
    :param critic_only_keys: Entries of a ``Dict`` observation that only the critics see, and that acting does not need
    :param lstm_hidden_size: If given, the actor and the critics each have an LSTM of this size. The LSTM policies' is 64.
    :param n_lstm_layers: Its number of layers
    :param action_masking: Whether the networks obey action masks; the algorithm's argument of this name sets it
    :param actor_class: The actor, or with hybrid actions that of their continuous part; by default the one that the
        policy's name or the algorithm suggests
    :param with_value_net: Whether a state-value network and its target replace the target critics; ``ValueSAC`` sets it
    :param actor_kwargs: The arguments of the actor's ``build``
    """

    default_actor: ClassVar[type[actors.Actor] | None] = None
    default_extractor: ClassVar[type[BaseFeaturesExtractor] | None] = None
    default_lstm_hidden_size: ClassVar[int | None] = None
    #: Whether the policy is of use as it is built, and so needs no random warm-up
    starts_trained: ClassVar[bool] = False
    critic_only_keys: tuple[str, ...] = ()
    lstm_hidden_size: int | None = None
    action_masking = False
    #: Whether all its layers are known to be as ``set_training_mode`` has left them. SB3 calls that at every step.
    has_uniform_mode = False
    #: The ``reward_scale`` that the critics have learned under, and an automatic one's statistics, if that is known
    critic_scale: tuple[Any, ...] | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        use_sde: bool = False,
        *,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        normalize_observations: bool = False,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        n_critics: int = 2,
        share_features_extractor: bool = False,
        dropout_rate: float = 0.0,
        layer_norm: bool = False,
        batch_norm: bool = False,
        weight_projection: bool = False,
        n_atoms: int | None = None,
        n_quantiles: int | None = None,
        top_quantiles_to_drop_per_net: int | None = None,
        residual: bool = False,
        action_gain: float = 1.0,
        normalize_actor: bool = False,
        dueling: bool = False,
        critic_only_keys: Sequence[str] | None = None,
        lstm_hidden_size: int | None = None,
        n_lstm_layers: int = 1,
        action_masking: bool = False,
        actor_class: type[actors.Actor] | None = None,
        with_value_net: bool = False,
        **actor_kwargs: Any,
    ) -> None:
        given = locals()
        arguments = {name: given[name] for name in named_arguments(MaxEntPolicy.__init__)}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.usual_extractor(observation_space, normalize_images),
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        self.has_uniform_mode = False
        self._arguments = {**arguments, **actor_kwargs, "lr_schedule": self._dummy_schedule}
        self.use_standardizer(
            self.make_standardizer() if check_flag("normalize_observations", normalize_observations) else None
        )
        self.net_arch = [256, 256] if net_arch is None else net_arch
        self.activation_fn = activation_fn
        n_critics, residual = check_count("n_critics", n_critics), check_flag("residual", residual)
        actor_arch, critic_arch = choosing.split_arch(self.net_arch, n_critics, residual)
        actor_class = self._checked_actor(actor_class or self.default_actor, use_sde)
        check_known(
            f"policy_kwargs, with {actor_class.__name__},", actor_kwargs, [*arguments, *named_arguments(actor_class.build)]
        )
        is_boltzmann = issubclass(actor_class, actors.BoltzmannActor)
        self.share_features_extractor = check_flag("share_features_extractor", share_features_extractor) or is_boltzmann
        self.critic_only_keys = choosing.check_critic_only_keys(critic_only_keys, observation_space)
        self._check_acts_without_critic(actor_class)
        self.lstm_hidden_size = self.default_lstm_hidden_size if lstm_hidden_size is None else lstm_hidden_size
        self.n_lstm_layers, self.action_masking = n_lstm_layers, action_masking
        if n_lstm_layers != 1 and not self.is_recurrent:
            raise ValueError("n_lstm_layers needs a recurrent policy. Use MlpLstmPolicy, or give lstm_hidden_size too.")
        if action_masking:
            choosing.check_masking(self, self.critic_only_keys)

        critic_kwargs = {name: arguments[name] for name in CRITIC_SETTINGS} | choosing.distribution_settings(self, arguments)
        critic_class = self._critic_class(check_flag("dueling", dueling), n_atoms, n_quantiles)
        critic = self._make(critic_class, critic_arch, None, **critic_kwargs)
        shared = critic.features_extractor if self.share_features_extractor else None
        self.actor = self._make_actor(
            actor_class, actor_arch, shared, actor_kwargs | ({"critic": critic} if is_boltzmann else {})
        )
        self.critic = critic
        if with_value_net:
            self.value_net = self._make(ValueNet, critic_arch, shared)
            self.value_net_target = self._make(ValueNet, critic_arch, None)
        else:
            self.critic_target = self._make(critic_class, critic_arch, None, **critic_kwargs)
        self.target_updater.copy()
        for network in self.trained:
            self._make_optimizer(network, lr_schedule(1))

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that build a policy like this one."""
        return dict(self._arguments)

    @property
    def trained(self) -> list[Model]:
        """The networks that have an optimizer, in SB3's order."""
        networks = [self.actor, self.critic, *([self.value_net] if hasattr(self, "value_net") else [])]
        return networks[1:] if isinstance(self.actor, actors.BoltzmannActor) else networks

    @property
    def target_updater(self) -> TargetUpdater:
        if hasattr(self, "value_net"):
            return TargetUpdater(self.value_net_target, self.value_net)
        return TargetUpdater(self.critic_target, self.critic)

    # A subclass may choose otherwise.
    usual_extractor: Any = classmethod(choosing.extractor_class)
    _checked_actor = choosing.actor_class
    _critic_class = choosing.critic_class

    def _check_acts_without_critic(self, actor_class: type[actors.Actor]) -> None:
        """With ``critic_only_keys``, no part of the critics may have a say in an action."""
        if self.critic_only_keys and issubclass(actor_class, actors.TemperedActor):
            remedy = "SAC" if issubclass(actor_class, actors.BoltzmannActor) else "SQL's ImplicitActor"
            raise ValueError(f"critic_only_keys cannot work with {actor_class.__name__}, which acts by Q. Use {remedy}.")
        if self.critic_only_keys and self.share_features_extractor:
            raise ValueError("With critic_only_keys the actor needs an encoder of its own. Drop share_features_extractor.")

    def _make_actor(
        self, actor_class: type[actors.Actor], net_arch: list[int], extractor: nn.Module | None, settings: dict[str, Any]
    ) -> actors.Actor:
        if layers := choosing.actor_layers(self._arguments, has_weights=not issubclass(actor_class, actors.BoltzmannActor)):
            settings = settings | {"layer_options": layers}
        if isinstance(self.codec, HybridCodec):
            actor_class, settings = actors.HybridActor, settings | {"continuous_class": actor_class}
        actor = self._as_the_actor_sees()._make(actor_class, net_arch, extractor, **settings)
        if extractor is None and isinstance(actor.features_extractor, RecurrentExtractor):
            actor.features_extractor.role = "actor"
        return actor

    def _as_the_actor_sees(self) -> "MaxEntPolicy":
        """A view of the policy that builds networks, and their encoders, without the entries that only the critics see."""
        if not self.critic_only_keys:
            return self
        view = copy(self)
        view.observation_space = without_keys(self.observation_space, self.critic_only_keys)
        return view

    def _make(self, network: Callable[..., ModelT], net_arch: list[int], extractor: nn.Module | None, **kwargs: Any) -> ModelT:
        extractor = self.make_features_extractor() if extractor is None else extractor
        made = network(
            self.observation_space, self.action_space, net_arch, extractor, self.activation_fn, self.normalize_images, **kwargs
        )
        made.use_standardizer(self.standardizer)
        return made

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        """The encoder of observations, inside those that add the action mask and the memory."""
        extractor = self._make_encoder()
        if self.action_masking:
            extractor = MaskedExtractor(self._reader(extractor), self.codec.discrete)  # type: ignore[arg-type]
        if self.lstm_hidden_size is not None:
            extractor = RecurrentExtractor(self._reader(extractor), self.lstm_hidden_size, self.n_lstm_layers)
        return extractor

    def _reader(self, encoder: BaseFeaturesExtractor) -> Model:
        return Model(
            self.observation_space, self.action_space, features_extractor=encoder, normalize_images=self.normalize_images
        )

    def _make_encoder(self) -> BaseFeaturesExtractor:
        try:
            return super().make_features_extractor()
        except RuntimeError as error:
            if "Kernel size" not in str(error):
                raise
            raise ValueError(
                f"The images of {self.observation_space} are too small for the encoder: SB3's CNN needs 36x36 pixels. Use "
                "MlpPolicy, gymnasium.wrappers.FlattenObservation, or a features_extractor_class of your own."
            ) from error

    def _make_optimizer(self, network: Model, learning_rate: float) -> None:
        """A shared encoder belongs to the critic's optimizer."""
        claimed = set() if network is self.critic else set(self.critic.parameters())
        parameters = [parameter for parameter in network.parameters() if parameter not in claimed]
        network.optimizer = make_optimizer(self.optimizer_class, parameters, lr=learning_rate, **self.optimizer_kwargs)

    def observe(self, obs: Observation) -> None:
        """Count a batch of observations into the statistics of ``normalize_observations``. Training does, acting does not."""
        if (standardizer := self.standardizer) is not None:
            standardizer.observe(obs)

    def make_standardizer(self) -> ObservationStandardizer:
        """Blank statistics for this policy's observations."""
        skipped = (MASK_KEY, SKILL_KEY) if self.features_extractor_class is SkillExtractor else (MASK_KEY,)
        return ObservationStandardizer(self.observation_space, skipped)

    def use_standardizer(self, standardizer: ObservationStandardizer | None) -> None:
        self.standardizer, self._arguments["normalize_observations"] = standardizer, standardizer is not None
        for name in NETWORKS:
            if hasattr(network := getattr(self, name, None), "use_standardizer"):
                network.use_standardizer(standardizer)  # type: ignore[union-attr]

    def _adopt(self, name: str, network: nn.Module) -> None:
        """A network that is assigned must read observations as the others do. A new one or a copy can be made to."""
        reader = next((module for module in network.modules() if isinstance(module, Model)), None)
        ours, theirs = self.standardizer, getattr(reader, "standardizer", None)
        if theirs is ours:
            return
        is_new = theirs is None and not getattr(getattr(network, "optimizer", None), "state", None)
        if reader is None or ours is None or not (is_new or ours.equals(theirs)):
            raise ValueError(
                f"This {name} would not standardize observations as the policy's other networks do. Take over a model's "
                "networks with set_parameters, or build both with policy_kwargs=dict(normalize_observations=False)."
            )
        reader.use_standardizer(ours)

    def other_actor(self, actor_class: type[actors.Actor]) -> actors.Actor:
        """An untrained actor of another kind for ``use_actor``, with the same encoder, layer sizes and learning rate."""
        self._check_acts_without_critic(actor_class)
        actor = self._make_actor(actor_class, self.actor.net_arch, self.actor.features_extractor, {})
        if isinstance(self.actor, actors.HybridActor):
            # Only the continuous part is of another kind.
            actor.network = self.actor.network
        actor.to(self.device)
        self._make_optimizer(actor, self.actor.optimizer.param_groups[0]["lr"])
        return actor

    def use_actor(self, actor: actors.Actor) -> None:
        self.actor, self._arguments["actor_class"] = actor, type(actors.unwrapped(actor))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        """Arguments that SB3's policies lack are left out where they are unused, so that those can load a Gaussian's file."""
        unused = {**(MaxEntPolicy.__init__.__kwdefaults__ or {})}
        if self.default_actor is None:
            unused["actor_class"] = actors.GaussianActor
        known = set(named_arguments(SACPolicy.__init__)) - {"features_extractor_class"}
        return {name: value for name, value in self._arguments.items() if name in known or value is not unused.get(name, ...)}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in NETWORKS and isinstance(value, nn.Module):
            self._adopt(name, value)
        super().__setattr__(name, value)
        if name == "critic" and isinstance(self.actor, actors.BoltzmannActor):
            self.actor.critic, self.actor.features_extractor = value, value.features_extractor

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate("policy", state))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """The scale goes into PyTorch's metadata, so that the keys stay those of SB3."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["reward_scale"] = self.critic_scale  # noqa: SLF001

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)
        self.critic_scale = local_metadata.get("reward_scale") or self.critic_scale

    def set_training_mode(self, mode: bool) -> None:
        """As in SB3, the target stays in evaluation mode. With ``dropout_rate`` only its encoder does, as in DroQ."""
        if self.has_uniform_mode and mode == self.training:
            return
        target = self.target_updater.target
        set_mode(self, mode, evaluated=target.features_extractor if self._arguments["dropout_rate"] else target)
        for network in (self.actor, self.critic):
            if is_replaced(network, "set_training_mode"):
                network.set_training_mode(mode)

    def features_for_actor_loss(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """The actor's features and the critic's. Only an encoder of the actor's own gets a gradient."""
        with th.no_grad():
            critic_features = self.critic.features(obs)
        return critic_features if self.share_features_extractor else self.actor.features(obs), critic_features

    @property
    def is_resampled(self) -> bool:
        """Whether the critic takes part in choosing random actions."""
        return isinstance(actors.unwrapped(self.actor), actors.ParticleActor)

    @property
    def asks_critic(self) -> bool:
        """Whether the critic takes part in choosing any actions: it picks the deterministic one among candidates."""
        candidates = getattr(type(actors.unwrapped(self.actor)), "candidates", None)
        return not self.critic_only_keys and candidates not in (None, actors.Actor.candidates)

    @property
    def is_recurrent(self) -> bool:
        return self.lstm_hidden_size is not None

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of the standard normal noise that determines one continuous action."""
        actor = actors.unwrapped(self.actor)
        rows = (actor.n_guests + actor.pool_size,) if isinstance(actor, actors.ParticleActor) else ()
        return (*rows, actor.noise_dim)

    def explore(self, obs: PyTorchObs, noise: th.Tensor | None = None) -> th.Tensor:
        """The coded action (B, A) to try in the environment, for fresh noise or the given one, (B, *noise_shape)."""
        actor, features = cast(Any, self.actor), self.actor.features(obs)
        if self.is_resampled:
            return actor.resample(features, partial(self.critic.lowest, obs), noise)
        return actor.explore(features) if noise is None else actor.act(features, noise)

    def draw(self, obs: PyTorchObs, n: int) -> th.Tensor:
        """``n`` independent coded actions for each observation, (B, n, A)."""
        actor, features = cast(Any, self.actor), self.actor.features(obs)
        if not self.is_resampled:
            return actor.draw(features, n).actions
        critic_features = self.critic.features(obs)
        states = th.arange(len(features), device=features.device).repeat_interleave(n)
        actions = features.new_empty(len(states), self.codec.dim)
        for start in range(0, len(states), POOLS_AT_ONCE):
            rows = states[start : start + POOLS_AT_ONCE]
            q = partial(self.critic.lowest_of, critic_features[rows])
            actions[start : start + POOLS_AT_ONCE] = actor.resample(features[rows], q)
        return actions.unflatten(0, (-1, n))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        if not deterministic:
            return self.codec.decode(self.explore(obs)) if self.is_resampled else self.actor(obs, False)
        if not self.asks_critic:
            return self.actor(obs, True)
        candidates = self.actor.candidates(self.actor.features(obs))
        if candidates.shape[1] == 1:
            return self.codec.decode(candidates.squeeze(1))
        return self.codec.decode(pick(candidates, self.critic.lowest(obs, candidates)))

    def greedy_actions(self, obs: PyTorchObs) -> th.Tensor:
        """The deterministic actions, coded as the critics read them, (B, 1, A)."""
        return self.codec.encode(self(obs, deterministic=True)).unsqueeze(1)

    def act(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        """The actions of ``predict`` for a batch of tensors, in their stored form. A subclass changes them in ``_predict``."""
        return self._predict(obs, deterministic)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """As the model's ``predict``."""
        if self.is_recurrent or self.action_masking or action_masks is not None or self.codec.layout is not None:
            return context.predict(self, observation, state, episode_start, deterministic, action_masks)
        return super().predict(observation, state, episode_start, deterministic)

    def reset_noise(self, batch_size: int = 1) -> None:
        """Draw new gSDE noise functions, one for each of ``batch_size`` environments."""
        if not isinstance(self.actor, actors.StateDependentNoiseActor):
            raise ValueError("reset_noise needs use_sde=True.")
        self.actor.reset_noise(batch_size)


class MlpPolicy(MaxEntPolicy):
    """The algorithm's usual actor, on flattened observations."""

    default_extractor = FlattenExtractor


class CnnPolicy(MaxEntPolicy):
    """The algorithm's usual actor, on images."""

    default_extractor = NatureCNN


class MultiInputPolicy(MaxEntPolicy):
    """The algorithm's usual actor, on ``Dict`` observations."""

    default_extractor = CombinedExtractor


class MlpLstmPolicy(MlpPolicy):
    """``MlpPolicy`` with a memory of the episode."""

    default_lstm_hidden_size = LSTM_HIDDEN_SIZE


class CnnLstmPolicy(CnnPolicy):
    """``CnnPolicy`` with a memory of the episode."""

    default_lstm_hidden_size = LSTM_HIDDEN_SIZE


class MultiInputLstmPolicy(MultiInputPolicy):
    """``MultiInputPolicy`` with a memory of the episode."""

    default_lstm_hidden_size = LSTM_HIDDEN_SIZE


class DrQPolicy(MaxEntPolicy):
    """The algorithm's usual actor behind DrQ's encoder, on images, stacks of them, or a ``Dict`` that has some."""

    default_extractor = DrQExtractor

    def _make_encoder(self) -> BaseFeaturesExtractor:
        # SB3 tells only its own encoders of this.
        if self.features_extractor_class is DrQExtractor and not self.normalize_images:
            self.features_extractor_kwargs["normalized_image"] = True
        return super()._make_encoder()


class GMMPolicy(MaxEntPolicy):
    """A squashed Gaussian mixture, on any observations."""

    default_actor = actors.MixtureActor


class LatentSpacePolicy(MaxEntPolicy):
    """An invertible map from a standard normal latent to actions, on any observations."""

    default_actor = actors.FlowActor
    actor: actors.FlowActor

    def decode(self, obs: Observation, latent: np.ndarray) -> np.ndarray:
        """
        :param obs: One observation or a batch, as ``predict`` takes them
        :param latent: One latent for each, with an entry for each action axis that is free to vary
        :return: The actions, in the environment's units
        """
        with th.no_grad():
            features, is_batch = self._actor_features(obs)
            stored = self.codec.decode(self.actor.act(features, self._rows("latent", latent, len(features), self.codec.dim)))
        actions = self.unscale_action(stored.cpu().numpy().reshape(-1, *self.actor.codec.shape))
        return actions if is_batch else actions[0]

    def encode(self, obs: Observation, action: np.ndarray) -> np.ndarray:
        """The inverse of ``decode``: the latent that gives each action."""
        with th.no_grad():
            features, is_batch = self._actor_features(obs)
            stored = self._rows("action", self.scale_action(np.asarray(action)), len(features), self.actor.codec.radius.size)
            latent, _ = self.actor.invert(features, unsquash(self.codec.encode(stored)).unsqueeze(1))
        latents = latent.squeeze(1).cpu().numpy()
        return latents if is_batch else latents[0]

    def _actor_features(self, obs: Observation) -> tuple[th.Tensor, bool]:
        if self.is_recurrent or self.codec.layout is not None:
            raise ValueError("decode and encode need a policy without memory, and a Box action space.")
        self.set_training_mode(False)
        obs_tensor, is_batch = self.obs_to_tensor(obs)
        return self.actor.features(obs_tensor), is_batch

    def _rows(self, name: str, array: np.ndarray, n_rows: int, width: int) -> th.Tensor:
        if np.size(array) != n_rows * width:
            raise ValueError(f"{name} needs {width} entries for each of {n_rows} observations, not shape {np.shape(array)}.")
        return th.as_tensor(np.reshape(array, (n_rows, width)).astype(np.float32), device=self.device)


SB3_EQUIVALENTS = {sac.MlpPolicy: MlpPolicy, sac.CnnPolicy: CnnPolicy, sac.MultiInputPolicy: MultiInputPolicy}


def as_maxent_policy(policy_class: Any) -> type[MaxEntPolicy]:
    """The class itself, or our equivalent of one of SB3's."""
    policy_class = SB3_EQUIVALENTS.get(policy_class, policy_class)
    if not (isinstance(policy_class, type) and issubclass(policy_class, MaxEntPolicy)):
        raise ValueError(
            f"The policy {policy_class!r} is not a MaxEntPolicy. For a custom actor, subclass ContinuousActor from "
            "sb3_maxent.networks.actors and pass policy_kwargs=dict(actor_class=...): see docs/architecture.md."
        )
    return policy_class
