"""A ``VecNormalize``'s treatment of observations, frozen into a network."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

# For each normalized key (None for an observation that is one array): its mean, its deviation and the clipping bound.
Moments = dict[str | None, tuple[np.ndarray, np.ndarray, float]]


def observation_moments(normalizer: VecNormalize | None) -> Moments:
    """A copy of what ``normalizer`` applies to observations now."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    running: dict[Any, Any] = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
    return {
        key: (np.array(stats.mean), np.sqrt(stats.var + normalizer.epsilon), float(normalizer.clip_obs))
        for key, stats in running.items()
    }


class Standardizer(nn.Module):
    """clip((x - mean) / std)."""

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, mean: np.ndarray, std: np.ndarray, bound: float) -> None:
        super().__init__()
        self.register_buffer("mean", th.as_tensor(mean, dtype=th.float32), persistent=False)
        self.register_buffer("std", th.as_tensor(std, dtype=th.float32), persistent=False)
        self.bound = bound

    def forward(self, values: th.Tensor) -> th.Tensor:
        return ((values.float() - self.mean) / self.std).clamp(-self.bound, self.bound)


class FrozenNormalization(nn.Module):
    """Maps raw observations to those that a model was trained on. Without moments it changes nothing."""

    def __init__(self, moments: Moments) -> None:
        super().__init__()
        self.keys = list(moments)
        self.standardizers = nn.ModuleList(Standardizer(*parts) for parts in moments.values())

    def forward(self, obs: PyTorchObs) -> PyTorchObs:
        by_key = dict(zip(self.keys, self.standardizers, strict=True))
        if isinstance(obs, dict):
            return {key: by_key[key](value) if key in by_key else value for key, value in obs.items()}
        return by_key[None](obs) if by_key else obs
