"""Standardize observations inside the networks: by a policy's own running statistics, or by a ``VecNormalize``'s, frozen."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.observations import PLAIN_KEY, Moments, Observation, Spreads, as_entries, covers, is_finite, subspaces

# In deviations, as VecNormalize's.
CLIP = 10.0
# A channel is nearly constant if its deviation is below this, both in its own units and as a share of the widest channel's.
LEAST_STD = 1e-4
# So is one whose deviation is below this share of its mean: networks read float32, whose rounding is all that varies then.
ROUNDING = 2.0**-22
# The center and the gain move only once they are off by this share of a deviation. Following every observation would
# shake the inputs, which keeps values from converging, and biases the lowest of several critics.
SLACK = 0.1
# Statistics of fewer observations than this are too rough to be kept once there is much more data.
FEW_OBSERVATIONS = 1000


class RunningStandardizer(nn.Module):
    """
    clip((x - center) · gain) for one array of the observations. It starts as the identity, apart from the clipping.

    All its state is in buffers that change in place, so it is saved with the weights, and compiled graphs follow it.
    """

    #: Each channel's count, mean and deviation, (2, 3, ...): in float32, and what that rounds off. Apple GPUs lack float64.
    moments: th.Tensor
    center: th.Tensor
    gain: th.Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("moments", th.zeros(2, 3, *shape))
        self.register_buffer("center", th.zeros(shape))
        self.register_buffer("gain", th.ones(shape))

    def forward(self, values: th.Tensor) -> th.Tensor:
        return ((values.float() - self.center) * self.gain).clamp(-CLIP, CLIP)

    def read(self) -> np.ndarray:
        """The count, the mean and the deviation in float64, (3, ...)."""
        return np.add(*self.moments.cpu().numpy(), dtype=np.float64)

    def with_rows(self, values: np.ndarray) -> np.ndarray:
        """The same once these rows (B, ...) have been counted too, by Welford's update."""
        count, mean, std = self.read()
        total, deviations = count + len(values), values - mean
        shift = deviations.sum(0) / total
        squares = count * std * std + (deviations * (deviations - shift)).sum(0)
        return np.array([total, mean + shift, np.sqrt(np.abs(squares) / total)])

    def write(self, moments: np.ndarray, least_std: float) -> None:
        """
        Standardize by these moments. Below its floor a channel fades out, to nothing if it is constant: a floor on the
        divisor alone would still magnify it, and no weight has been trained for the day on which it moves.
        """
        (_, mean, std), rounded = moments, moments.astype(np.float32)
        divisor = np.maximum(std, np.maximum(ROUNDING * np.abs(mean), least_std))
        center, gain = mean, (std / divisor) ** 3 / divisor
        if not self.is_blank:
            center = _within(self.center, mean - SLACK * std, mean + SLACK * std)
            gain = _within(self.gain, (1 - SLACK) * gain, (1 + SLACK) * gain)
        self.moments.copy_(th.from_numpy(np.array([rounded, moments - rounded], np.float32)))
        self.center.copy_(th.as_tensor(center))
        self.gain.copy_(th.as_tensor(gain))

    @property
    def is_blank(self) -> bool:
        return not self.moments.any()


def _within(values: th.Tensor, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values.cpu().numpy(), low), high)


class ObservationStandardizer(nn.Module):
    """
    A policy's statistics, which all its networks share. They do not depend on the units of the observations.

    :param space: The observation space. Images and discrete entries are left alone.
    :param skipped: Further keys to leave alone
    """

    def __init__(self, space: spaces.Space, skipped: Collection[str] = ()) -> None:
        super().__init__()
        entries = as_entries(subspaces(space))
        shapes = {
            key: entries[key].shape for key in sorted(entries, key=str) if key not in skipped and _is_reading(entries[key])
        }
        groups = {key: [key] for key in shapes}
        if "achieved_goal" in shapes and shapes["achieved_goal"] == shapes.get("desired_goal"):
            # Hindsight replay puts one in the place of the other.
            groups["achieved_goal"] += groups.pop("desired_goal")
        #: For each of ``parts``, the keys that it serves
        self.groups = list(groups.values())
        self.parts: Any = nn.ModuleList(RunningStandardizer(shapes[key]) for key in groups)

    def forward(self, obs: Any) -> Any:
        """A batch of observations, which may lack some keys and have others."""
        entries = dict(as_entries(obs))
        for keys, part in zip(self.groups, self.parts, strict=True):
            for key in keys:
                if key in entries:
                    entries[key] = part.forward(entries[key])
        return entries if isinstance(obs, dict) else entries[PLAIN_KEY]

    def observe(self, obs: Observation) -> None:
        """Count a batch of observations, unless it is empty or holds a NaN or an infinity."""
        entries, parts = as_entries(obs), list(self.parts)
        batches = [np.concatenate([entries[key] for key in keys]) for keys in self.groups]
        if not (batches and len(batches[0]) and all(map(is_finite, batches))):
            return
        moments = [part.with_rows(batch) for part, batch in zip(parts, batches, strict=True)]
        # An array of nothing but constants has no widest channel, and still needs a divisor.
        widest = max(float(each[2].max(initial=1e-20)) for each in moments)
        for part, each in zip(parts, moments, strict=True):
            part.write(each, LEAST_STD * min(widest, 1.0))

    @property
    def is_blank(self) -> bool:
        """Whether it has observations to standardize, and has seen none."""
        return len(self.parts) > 0 and self.parts[0].is_blank

    def lags_behind(self, n_stored: int) -> bool:
        """Whether it has counted only a few of so many stored observations. After a single one, it hides every channel."""
        return len(self.parts) > 0 and self.parts[0].read()[0].max(initial=0) < min(n_stored / 2, FEW_OBSERVATIONS)

    def take_in(self, batches: Callable[[], Iterable[Observation]], is_trained: bool) -> None:
        """Count logged observations. The statistics of trained networks stay, unless they would clip too much of those."""
        if self.is_blank or not (is_trained and covers(self._extents(), batches(), CLIP)):
            for batch in batches():
                self.observe(batch)

    def _extents(self) -> Spreads:
        """Each key's mean and deviation, also where it is faded out, and at least as wide as the rounding of float32."""
        found = {}
        for keys, part in zip(self.groups, self.parts, strict=True):
            _, mean, std = part.read()
            found.update(dict.fromkeys(keys, (mean, np.maximum(std, ROUNDING * np.abs(mean)))))
        return found

    def equals(self, other: Any) -> bool:
        """Whether the other is a standardizer that does the same."""
        is_alike = isinstance(other, ObservationStandardizer) and other.groups == self.groups
        return is_alike and all(a.cpu().equal(b.cpu()) for a, b in zip(self.buffers(), other.buffers(), strict=True))

    def spreads(self) -> Spreads:
        """Each key's mean and deviation so far. A channel that is faded out has no deviation."""
        found = {}
        for keys, part in zip(self.groups, self.parts, strict=True):
            _, mean, std = part.read()
            found.update(dict.fromkeys(keys, (mean, np.where(std * part.gain.cpu().numpy() > 0.5, std, 0.0))))
        return found


def has_statistics(state_dict: dict[str, Any]) -> bool:
    """Whether a policy's state dict is of one that standardizes any observations."""
    return any(name.startswith(("standardizer.", "actor.standardizer.")) for name in state_dict)


def _is_reading(space: spaces.Space) -> bool:
    """Whether the space holds magnitudes. Any ``Box`` of three axes counts as an image, and so does one of two in bytes."""
    if not isinstance(space, spaces.Box) or space.dtype == bool:
        return False
    return len(space.shape) < (2 if space.dtype == np.uint8 else 3)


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
