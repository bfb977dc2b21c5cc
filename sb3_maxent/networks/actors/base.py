"""The interface between actors and algorithms."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, Protocol

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.checks import check_count
from sb3_maxent.functional.densities import sample_entropy, tanh_log_det, unsquash
from sb3_maxent.networks.base_model import ActingModel
from sb3_maxent.networks.margin import Margin
from sb3_maxent.networks.mlp import MLP, batch_statistics, make_mlp, project_layers, start_orthogonal
from sb3_maxent.networks.normalization import ObservationStandardizer
from sb3_maxent.spaces import BoxCodec

LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0

_given_noise: ContextVar[th.Tensor | None] = ContextVar("given_noise", default=None)


class ActionSample(NamedTuple):
    """
    Weighted actions that stand for a distribution in each state.

    :param actions: Coded actions, (B, N, A)
    :param log_prob: Their log densities, (B, N), or None if the actor has none
    :param weights: Probabilities of enumerated actions or components, (B, N), or None for plain draws, which weigh 1/N
    :param pre_squash: Continuous actions before the tanh, (B, N, A)
    """

    actions: th.Tensor
    log_prob: th.Tensor | None
    weights: th.Tensor | None = None
    pre_squash: th.Tensor | None = None

    def expect(self, values: th.Tensor) -> th.Tensor:
        """The expectation of a quantity given for each action, (B, N) -> (B,)."""
        if self.weights is not None:
            return (self.weights * values).sum(1)
        return values.squeeze(1) if values.shape[1] == 1 else values.mean(1)

    def average(self, values: th.Tensor) -> th.Tensor:
        """The expectation, averaged over the states, (B, N) -> ()."""
        return values.mean() if self.weights is None else self.expect(values).mean()

    def entropy(self) -> th.Tensor:
        """An estimate of each state's entropy, (B,). Without densities it needs at least two actions."""
        if self.log_prob is not None:
            return -self.expect(self.log_prob)
        assert self.pre_squash is not None
        return sample_entropy(self.pre_squash) + tanh_log_det(self.pre_squash).mean(1)


class Actor(ActingModel):
    """
    A stochastic policy that can predict, save and load by itself. Subclasses make their layers in ``build``.

    :param observation_space: Observation space
    :param action_space: Action space
    :param net_arch: Sizes of the hidden layers
    :param features_extractor: Encoder of observations
    :param activation_fn: Activation of the hidden layers
    :param normalize_images: Whether images are divided by 255
    :param layer_options: Which of the critics' ``residual``, ``layer_norm``, ``batch_norm`` and ``weight_projection`` apply
        to the networks from ``make_network``
    :param standardizer: That of the policy which the actor was saved from
    :param settings: The arguments of the subclass's ``build``
    """

    #: Whether ``log_prob`` works and samples carry their densities
    has_density: ClassVar[bool] = True
    _layer_options: dict[str, bool] | None = None
    _has_made_network = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        *,
        layer_options: dict[str, bool] | None = None,
        standardizer: ObservationStandardizer | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.use_standardizer(standardizer)
        self.net_arch = net_arch
        self.features_dim = features_extractor.features_dim
        self.activation_fn = activation_fn
        self._layer_options, self._settings = layer_options, settings
        self.build(**settings)
        if layer_options and not self._has_made_network:
            names = " and ".join(layer_options)
            raise ValueError(f"{type(self).__name__} would ignore {names}. Build its layers with make_network.")
        start_orthogonal(self._projected_layers())
        project_layers(self._projected_layers())

    @abstractmethod
    def build(self) -> None:
        """Make the layers. Arguments that a subclass adds can be given in ``policy_kwargs``."""

    def make_network(self, input_dim: int, output_dim: int | None) -> MLP:
        """The hidden layers that the policy's arguments ask for, and a linear output layer unless its size is None."""
        self._has_made_network = True
        options: dict[str, Any] = dict(self._layer_options or {})
        options.pop("weight_projection", None)
        return make_mlp(input_dim, output_dim, self.net_arch, self.activation_fn, **options)

    def _own_networks(self) -> list[MLP]:
        """Those of ``make_network``, also in an actor inside this one. Encoders are not among them."""
        actors = (module for module in self.modules() if isinstance(module, Actor)) if self._layer_options else ()
        return [child for actor in actors for child in actor.children() if isinstance(child, MLP)]

    def _projected_layers(self) -> list[nn.Module]:
        """Output layers stay free: they set the scale of the actions' mean and width."""
        networks = self._own_networks() if self._layer_options and "weight_projection" in self._layer_options else []
        return [layer for network in networks for layer in network.hidden_layers()]

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Around the actor's own step, the only time that its batch norm uses the batch. Its weights are then projected."""
        with batch_statistics(self._own_networks()):
            yield
        project_layers(self._projected_layers())

    def as_when_acting(self) -> AbstractContextManager[None]:
        """For a further pass inside ``updating``, on rows that are no fair sample of the states: running statistics."""
        return batch_statistics(self._own_networks(), are_used=False)

    @abstractmethod
    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        """``n`` independent random actions for each of the states (B, F)."""

    @abstractmethod
    def mode(self, features: th.Tensor) -> th.Tensor:
        """The deterministic action, (B, F) -> (B, A)."""

    def sample(self, features: th.Tensor, n: int = 1) -> ActionSample:
        """A sample whose ``expect`` is unbiased, and has an unbiased gradient with respect to the actor's weights."""
        return self.draw(features, n)

    def candidates(self, features: th.Tensor) -> th.Tensor:
        """Fixed actions (B, M, A), of which a policy takes the one with the highest Q as its deterministic action."""
        return self.mode(features).unsqueeze(1)

    def explore(self, features: th.Tensor) -> th.Tensor:
        """The action to try in the environment, (B, F) -> (B, A)."""
        return self.draw(features).actions.squeeze(1)

    @abstractmethod
    def log_prob(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Log density of coded actions (B, N, A) -> (B, N)."""

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        features = self.features(obs)
        return self.codec.decode(self.mode(features) if deterministic else self.explore(features))

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **super()._get_constructor_parameters(),
            "net_arch": self.net_arch,
            "features_extractor": self.features_extractor,
            "activation_fn": self.activation_fn,
            **({"layer_options": self._layer_options} if self._layer_options else {}),
            **({"standardizer": self.standardizer} if self.standardizer else {}),
            **self._settings,
        }


class ContinuousActor(Actor):
    """An actor of the form a = tanh G(s, ε), with standard normal noise ε."""

    codec: BoxCodec
    #: Whether G is differentiable in all of the actor's weights
    is_reparameterized: ClassVar[bool] = True

    @property
    def noise_dim(self) -> int:
        return self.codec.dim

    @abstractmethod
    def transform(self, features: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, th.Tensor | None]:
        """G: features (B, F) and noise (B, N, noise_dim) -> u (B, N, A), and its log density (B, N) if there is one."""

    def pre_squash_log_prob(self, features: th.Tensor, pre_squash: th.Tensor) -> th.Tensor:
        """Log density of any u, (B, N, A) -> (B, N)."""
        raise ValueError(f"{type(self).__name__} has no density. Use sample_actions, or a policy with one such as GMMPolicy.")

    def noise(self, features: th.Tensor, n: int) -> th.Tensor:
        """Standard normal noise for ``n`` actions in each state, (B, n, noise_dim)."""
        shape, given = (features.shape[0], n, self.noise_dim), _given_noise.get()
        if given is not None and given.numel() == math.prod(shape):
            return given.view(shape)
        return th.randn(shape, device=features.device)

    def draw(self, features: th.Tensor, n: int = 1) -> ActionSample:
        return squash(*self.transform(features, self.noise(features, n)))

    def act(self, features: th.Tensor, noise: th.Tensor) -> th.Tensor:
        """The action (B, A) for given noise (B, noise_dim)."""
        return self.transform(features, noise.unsqueeze(1))[0].squeeze(1).tanh()

    def explore(self, features: th.Tensor) -> th.Tensor:
        return self.act(features, self.noise(features, 1).squeeze(1))

    def log_prob(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        pre_squash = unsquash(actions)
        return self.pre_squash_log_prob(features, pre_squash) - tanh_log_det(pre_squash)

    def action_log_prob(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor | None]:
        """As in SB3: one random action per observation, in [-1, 1], and its log density."""
        actions, log_prob, *_ = self.draw(self.features(obs))
        return self.codec.decode(actions.squeeze(1)), None if log_prob is None else log_prob.squeeze(1)


class MultimodalActor(ContinuousActor):
    """
    A continuous actor whose modes are known only through its samples. Zero noise can land between two of them, so the
    deterministic action is chosen among the actions of a fixed bank of noise, which is saved with the weights.
    """

    noise_bank: th.Tensor

    def make_noise_bank(self, n_candidates: int) -> None:
        n_candidates = check_count("n_candidates", n_candidates)
        bank = th.randn(n_candidates, self.noise_dim)
        # Radii from 0 to a typical draw's: in many dimensions every typical draw lies far from its mode.
        self.register_buffer("noise_bank", bank * th.linspace(0, 1, n_candidates).pow(0.25).unsqueeze(1))

    def candidates(self, features: th.Tensor) -> th.Tensor:
        return self.transform(features, self.noise_bank.expand(features.shape[0], -1, -1))[0].tanh()

    def mode(self, features: th.Tensor) -> th.Tensor:
        """Without a critic to ask, the candidate whose neighbours are nearest."""
        candidates = self.candidates(features)
        distances = (candidates.unsqueeze(1) - candidates.unsqueeze(2)).square().sum(-1)
        n_neighbours = len(self.noise_bank) // 8 + 1
        return pick(candidates, -distances.topk(n_neighbours, largest=False).values.sum(-1))


class TemperatureOwner(Protocol):
    """What holds α in a model."""

    def __call__(self) -> th.Tensor: ...

    def continue_from(self, value: th.Tensor) -> None: ...


class TemperedActor(Actor):
    """An actor that stands for exp(Q / α) itself, and so needs α to act. Its ``margin`` lifts the runners-up."""

    #: The owner of α in the model that this actor belongs to. An actor that was loaded alone has none.
    temperature: TemperatureOwner | None = None
    #: α as it is saved with the weights, so that such an actor predicts the same
    ent_coef: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("ent_coef", th.ones(()))
        self.margin = Margin()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._modules.setdefault("margin", Margin())

    def current_ent_coef(self) -> th.Tensor:
        return self.ent_coef if self.temperature is None else self.temperature().to(self.ent_coef.device)

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if self.temperature is not None:
            self.ent_coef.copy_(self.temperature())
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if f"{prefix}ent_coef" not in state_dict:
            return
        # Earlier weights have no margin. PyTorch loads the children next, from its own copy of the dictionary.
        state_dict.update(Margin().state_dict(prefix=f"{prefix}margin.") | state_dict)
        if self.temperature is not None:
            self.temperature.continue_from(self.ent_coef)


@contextmanager
def using_noise(noise: th.Tensor | None) -> Iterator[None]:
    """Inside, an actor takes this noise for its next actions, whichever of the user's methods lie in between."""
    token = _given_noise.set(noise)
    try:
        yield
    finally:
        _given_noise.reset(token)


def bounded_log_std(log_std: th.Tensor) -> th.Tensor:
    """``clamp``, with a cheaper backward pass."""
    return nn.functional.hardtanh(log_std, LOG_STD_MIN, LOG_STD_MAX)


def squash(pre_squash: th.Tensor, log_prob: th.Tensor | None, weights: th.Tensor | None = None) -> ActionSample:
    """Turn samples of u and their log densities into samples of a = tanh u."""
    squashed_log_prob = None if log_prob is None else log_prob - tanh_log_det(pre_squash)
    return ActionSample(pre_squash.tanh(), squashed_log_prob, weights, pre_squash)


def pick(candidates: th.Tensor, scores: th.Tensor) -> th.Tensor:
    """Each state's candidate (B, M, A) with the highest score (B, M) -> (B, A)."""
    best = scores.argmax(1)[:, None, None].expand(-1, 1, candidates.shape[-1])
    return candidates.gather(1, best).squeeze(1)
