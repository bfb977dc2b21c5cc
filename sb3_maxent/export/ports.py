"""A graph's inputs and outputs: their conversion from and to the environment's units, and values to try the graph on."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from torch import nn

from sb3_maxent.spaces import BoxCodec, DiscreteCodec, make_codec

N_PROBES = 16


class Input(NamedTuple):
    """
    :param name: Its name, unless an earlier one has taken that
    :param probes: A batch of N_PROBES values to try the graph on
    :param batch_axis: The axis that may have any size
    """

    name: str
    probes: np.ndarray
    batch_axis: int = 0


class Output(NamedTuple):
    """
    :param name: Its name, unless an input or an earlier output has taken that
    :param scale: The factor by which its entries magnify the networks' rounding
    :param batch_axis: The axis that may have any size
    """

    name: str
    scale: Any = 1
    batch_axis: int = 0


class ObservationReader(nn.Module):
    """
    Does to one array of raw observations what ``VecNormalize`` and ``VecTransposeImage`` did in training.

    :param space: The array's space, as the network knows it
    :param moments: Its mean, its deviation and the clipping bound, if it was normalized
    :param channels_last: Whether the environment gives images as (H, W, C)
    """

    def __init__(self, space: Any, moments: tuple[np.ndarray, np.ndarray, float] | None, channels_last: bool) -> None:
        super().__init__()
        self.space, self.moments = space, moments
        self.transposes = channels_last and is_image_space(space) and is_image_space_channels_first(space)

    def forward(self, values: th.Tensor) -> th.Tensor:
        if self.moments is not None:
            # In float64, as VecNormalize: an entry that hardly varies magnifies its mean's rounding 10,000 times.
            mean, std, bound = (th.tensor(moment, dtype=th.float64, device=values.device) for moment in self.moments)
            return ((values.double() - mean) / std).clamp(-bound, bound).float()
        return values.permute(0, 3, 1, 2) if self.transposes else values

    def probes(self, spread: tuple[Any, Any]) -> np.ndarray:
        """Raw observations to try the graph on, (N_PROBES, ...), for the mean and deviation that the policy knows of."""
        space = deepcopy(self.space)
        space.seed(0)
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            # Bounds say little about the values that occur, and may be too far apart to sample between.
            mean, std, *_ = self.moments or spread
            return (mean + std * space.np_random.normal(size=(N_PROBES, *space.shape))).astype(space.dtype)
        values = np.stack([space.sample() for _ in range(N_PROBES)])
        return np.ascontiguousarray(values.transpose(0, 2, 3, 1)) if self.transposes else values


class ActionWriter(nn.Module):
    """
    Takes one array of the environment's action out of the stored actions.

    :param name: The array's name as an output
    :param space: Its space
    :param columns: Its entries of a stored action
    """

    def __init__(self, name: str, space: Any, columns: slice) -> None:
        super().__init__()
        self.space, self.columns = space, columns
        self.box = BoxCodec(space) if isinstance(space, spaces.Box) else None
        self.output = Output(name, 1 if self.box is None else self.box.radius)
        # Not in forward: PyTorch 2.8 and 2.9 cannot export a graph that makes a tensor and never uses it.
        self.dtype = th.from_numpy(np.empty(0, space.dtype)).dtype

    def forward(self, stored: th.Tensor) -> th.Tensor:
        """(B, size) -> (B, *space.shape)."""
        actions = stored[:, self.columns].reshape(-1, *self.space.shape)
        if self.box is not None:
            constants = (self.box.center, self.box.radius, self.space.low, self.space.high)
            center, radius, low, high = (th.tensor(array, dtype=th.float64, device=actions.device) for array in constants)
            actions = (center + radius * actions.double()).clamp(low, high)
        return actions.to(self.dtype)


def action_writers(space: spaces.Space) -> list[ActionWriter]:
    """One for a flat action. Each part of a ``Dict`` or ``Tuple`` has its own, with a name such as ``action.arm.0``."""
    if (layout := make_codec(space).layout) is None:
        return [ActionWriter("action", space, slice(None))]
    return [
        ActionWriter(".".join(map(str, ("action", *path))), part, layout.columns[path]) for path, part in layout.parts.items()
    ]


def mask_probes(codec: DiscreteCodec) -> np.ndarray:
    """Random masks (N_PROBES, M) that allow at least one value of each component."""
    rng = np.random.default_rng(0)
    scores = [rng.random((N_PROBES, size)) for size in codec.sizes]
    return np.hstack([(score > 0.5) | (score == score.max(1, keepdims=True)) for score in scores])


def state_probes(state: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """Random values in the shapes of a state's parts."""
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, part.shape).astype(part.dtype) for part in state]
