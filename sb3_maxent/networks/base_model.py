"""What actors, critics and policies add to SB3's model classes: any flat space in, and only valid actions out."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.checks import is_replaced
from sb3_maxent.networks.inference import inferring
from sb3_maxent.networks.normalization import ObservationStandardizer
from sb3_maxent.observations import Observation, join_results, n_rows, parts, split_batch, standard_arrays, subspaces
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.spaces import make_codec

# The dictionaries in which PyTorch keeps the hooks that were registered for all modules. One that is gone counts as filled.
GLOBAL_HOOK_NAMES = [f"_global_{kind}_hooks" for kind in ("forward", "forward_pre", "backward", "backward_pre")]
GLOBAL_MODULE_HOOKS = [getattr(nn.modules.module, name, True) for name in GLOBAL_HOOK_NAMES]
# Bounds the memory of `predict` and the inspection methods: the widest tensor of a chunk holds about this many numbers.
NUMBERS_AT_ONCE = 2**21
USUAL_WIDTH = 256
# A policy that asks the critics tries about this many actions for each state.
ACTIONS_PER_PREDICTION = 32


class Model(BaseModel):
    """A network with a features extractor and an action codec. It reads observations through its policy's ``standardizer``."""

    features_extractor: BaseFeaturesExtractor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.codec = make_codec(self.action_space)
        self._reads_vectors = isinstance(self.observation_space, spaces.Box) and len(self.observation_space.shape) == 1
        self.standardizer: ObservationStandardizer | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate("network", state))

    def use_standardizer(self, standardizer: ObservationStandardizer | None) -> None:
        """From now on, read observations through this, or as they are."""
        self.standardizer = standardizer
        if isinstance(self.features_extractor, WrappingExtractor):
            self.features_extractor.inner.use_standardizer(standardizer)

    def standardized(self, obs: Any) -> Any:
        standardizer = self.standardizer
        return obs if standardizer is None else standardizer.forward(obs)

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        return super().extract_features(self.standardized(obs), features_extractor)

    def features(self, obs: PyTorchObs) -> th.Tensor:
        """Encode a batch of observations, (B, F)."""
        extractor = self.features_extractor
        if self._reads_vectors and is_plain(extractor, FlattenExtractor) and not is_replaced(self, "extract_features"):
            return self.standardized(obs).float()
        if isinstance(extractor, WrappingExtractor):
            return extractor(obs)
        return self.extract_features(_as_sb3_expects(obs, self.observation_space), extractor)

    def allowed(self, features: th.Tensor) -> th.Tensor | None:
        """Which entries of the discrete code the masks of these states allow, (B, K), or None without masks."""
        extractor = self.features_extractor
        return extractor.allowed(features) if isinstance(extractor, WrappingExtractor) else None

    def obs_to_tensor(self, observation: Observation) -> tuple[PyTorchObs, bool]:
        return super().obs_to_tensor(standard_arrays(observation))


class WrappingExtractor(BaseFeaturesExtractor):
    """
    An encoder that adds to the features of another. It takes observations as they are, and leaves preprocessing to that one.

    :param inner: The other encoder, in a model that gives its ``features``
    :param n_added: The number of features that it adds
    """

    def __init__(self, inner: Model, n_added: int) -> None:
        super().__init__(inner.observation_space, inner.features_extractor.features_dim + n_added)
        self.inner = inner

    def allowed(self, features: th.Tensor) -> th.Tensor | None:
        raise NotImplementedError


class ActingModel(Model, BasePolicy):
    """A model whose ``_predict`` gives actions in their stored form."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, squash_output=True, **kwargs)

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        if self.codec.layout is not None:
            raise ValueError("For Dict and Tuple actions, call the model's or the policy's predict, and not the actor's.")
        predict = super().predict
        chunks = split_batch(observation, self.observation_space, rows_at_once(self, ACTIONS_PER_PREDICTION))
        actions = (predict(chunk, state, episode_start, deterministic)[0] for chunk in chunks)
        with inferring():
            # A single observation's action has no axis to join along.
            joined = next(actions) if len(chunks) == 1 else join_results(actions, sum(map(n_rows, chunks)))
        return joined.astype(self.action_space.dtype, copy=False), state

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        return self.codec.from_env(self.codec.as_array(action))

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        return self.codec.as_actions(self.codec.to_env(scaled_action))


def rows_at_once(model: Model, n_actions: int) -> int:
    """How many observations may pass through a network together, if each has this many actions."""
    space = model.observation_space
    obs_size = sum(math.prod(part.shape or ()) for part in parts(subspaces(space)))
    return max(NUMBERS_AT_ONCE // (obs_size + n_actions * max(USUAL_WIDTH, model.codec.dim)), 1)


def _holder(method: str, *arguments: Any) -> str:
    """The private attribute in which a module keeps the last argument of this public method, however PyTorch names it."""
    module = nn.Module()
    getattr(module, method)(*arguments)
    return next(name for name, held in vars(module).items() if isinstance(held, dict) and arguments[-1] in held.values())


_CHILDREN = _holder("add_module", "child", nn.Module())
#: The dictionaries of a module's own hooks on forward and backward passes
module_hooks: Callable[[nn.Module], tuple[dict[int, Any], ...]] = attrgetter(
    *[_holder(f"register_{kind}_hook", print) for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre")]
)


def set_mode(module: nn.Module, training: bool, evaluated: nn.Module | None = None) -> None:
    """``module.train(training)``, without ``nn.Module``'s slow attribute assignment. One part of it can stay ``evaluated``."""
    modules: list[Any] = [module]
    for each in modules:  # The list grows on the way.
        if each is None or each is evaluated:
            continue
        if type(each).train is nn.Module.train:
            attributes = each.__dict__
            attributes["training"] = training
            modules += attributes[_CHILDREN].values()
        else:
            each.train(training)
    if evaluated is not None:
        set_mode(evaluated, False)


def is_plain(module: nn.Module, kind: type) -> bool:
    """Whether the module computes what its class says: it has no subclass, parametrization, new ``forward`` or hook."""
    is_unchanged = type(module) is kind and "forward" not in vars(module)
    return is_unchanged and not any(module_hooks(module)) and not any(GLOBAL_MODULE_HOOKS)


def _as_sb3_expects(obs: Any, space: spaces.Space) -> Any:
    """SB3's preprocessing needs scalars to have an axis, discrete values to start at zero, and no key beyond the space's."""
    if isinstance(space, spaces.Dict):
        return {key: _as_sb3_expects(value, space[key]) for key, value in obs.items() if key in space.spaces}
    if isinstance(space, spaces.Box):
        return obs if space.shape else obs.unsqueeze(-1)
    start = getattr(space, "start", 0)
    return obs - th.as_tensor(start, device=obs.device) if np.any(start) else obs
