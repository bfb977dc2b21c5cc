"""What actors, critics and policies add to SB3's model classes: any flat space in, and only valid actions out."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.observations import Observation, standard_arrays
from sb3_maxent.spaces import make_codec

# The dictionaries in which PyTorch keeps the hooks that were registered for all modules.
GLOBAL_MODULE_HOOKS = [
    getattr(nn.modules.module, f"_global_{kind}_hooks") for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


class Model(BaseModel):
    """A network with a features extractor and an action codec."""

    features_extractor: BaseFeaturesExtractor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.codec = make_codec(self.action_space)
        self._reads_vectors = isinstance(self.observation_space, spaces.Box) and len(self.observation_space.shape) == 1

    def features(self, obs: PyTorchObs) -> th.Tensor:
        """Encode a batch of observations, (B, F)."""
        if self._reads_vectors and type(self.features_extractor) is FlattenExtractor:
            return obs.float()  # type: ignore[union-attr]
        return self.extract_features(_as_sb3_expects(obs, self.observation_space), self.features_extractor)

    def obs_to_tensor(self, observation: Observation) -> tuple[PyTorchObs, bool]:
        return super().obs_to_tensor(standard_arrays(observation))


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
        actions, state = super().predict(observation, state, episode_start, deterministic)
        return actions.astype(self.action_space.dtype, copy=False), state

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        return self.codec.from_env(action)

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        return self.codec.to_env(scaled_action)


def set_mode(module: nn.Module, training: bool) -> None:
    """``module.train(training)``, without ``nn.Module``'s slow attribute assignment."""
    modules: list[Any] = [module]
    for each in modules:  # The list grows on the way.
        if each is None:
            continue
        if type(each).train is nn.Module.train:
            attributes = vars(each)
            attributes["training"] = training
            modules += attributes["_modules"].values()
        else:
            each.train(training)


def module_hooks(module: nn.Module) -> tuple[dict[int, Any], ...]:
    """The dictionaries of the module's own hooks on forward and backward passes."""
    return module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks


def _as_sb3_expects(obs: Any, space: spaces.Space) -> Any:
    """SB3's preprocessing needs scalars to have an axis, and discrete values to start at zero."""
    if isinstance(space, spaces.Dict):
        return {key: _as_sb3_expects(value, space[key]) for key, value in obs.items()}
    if isinstance(space, spaces.Box):
        return obs if space.shape else obs.unsqueeze(-1)
    start = getattr(space, "start", 0)
    return obs - th.as_tensor(start, device=obs.device) if np.any(start) else obs
