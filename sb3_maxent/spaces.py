"""
Which spaces work, and the three forms of an action.

- *env*: what the environment takes.
- *stored*: what replay holds, as in SB3: flat, and scaled to [-1, 1] for a ``Box``.
- *coded*: what actors emit and critics read: a ``Box``'s free axes, or one-hot vectors.

A ``Dict`` or ``Tuple`` action is first made one flat array, by the codec's ``layout``.
"""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn.functional import one_hot

from sb3_maxent.layout import Layout
from sb3_maxent.observations import parts, subspaces

# Beyond this, float32 actions in [-1, 1] cannot resolve steps of 0.1 in the environment's units.
WIDEST_BOUND = 1e6
# Up to this many joint discrete actions are enumerated; more are treated one component at a time.
MOST_JOINT_ACTIONS = 256
MOST_OUTPUTS = 1_000_000
FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Codec:
    """What all codecs share. They work on arrays, of which a structured action has one flat row."""

    layout: Layout | None = None

    def as_array(self, actions: Any) -> np.ndarray:
        """The env's actions as an array, (..., *shape)."""
        return np.asarray(actions) if self.layout is None else self.layout.flatten(actions)

    def as_actions(self, array: np.ndarray) -> Any:
        """The inverse of ``as_array``."""
        return array if self.layout is None else self.layout.unflatten(array)


class BoxCodec(Codec):
    """Converts between the forms of a continuous action. An axis with equal bounds is hidden from the networks."""

    discrete = None

    def __init__(self, space: spaces.Box) -> None:
        self.space = self.stored_space = space
        self.shape = space.shape
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        self.center, self.radius = (high + low) / 2, (high - low) / 2
        self.free_axes = np.flatnonzero(self.radius).tolist()
        self.dim = len(self.free_axes)
        self.max_entropy = self.dim * math.log(2)
        # A coded action's log density exceeds the env action's by this.
        self.log_scale = float(np.log(self.radius.flat[self.free_axes]).sum())

    @property
    def continuous(self) -> "BoxCodec":
        return self

    def random(self, n: int, masks: None = None) -> np.ndarray:
        """``n`` uniform stored actions, from NumPy's global generator."""
        return np.random.uniform(-1, 1, (n, *self.shape)) * (self.radius > 0)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """(..., *space.shape), scaled to [-1, 1]."""
        return ((actions - self.center) / np.where(self.radius > 0, self.radius, np.inf)).astype(self.space.dtype)

    def to_env(self, stored: np.ndarray) -> np.ndarray:
        """(..., *space.shape), within the bounds despite rounding."""
        actions = (self.center + self.radius * stored).astype(self.space.dtype)
        return np.minimum(np.maximum(actions, self.space.low), self.space.high)

    def encode(self, stored: th.Tensor) -> th.Tensor:
        """(..., size) -> (..., dim)."""
        return (stored if self.dim == self.radius.size else stored[..., self.free_axes]).float()

    def decode(self, coded: th.Tensor) -> th.Tensor:
        """(..., dim) -> (..., size)."""
        if self.dim == self.radius.size:
            return coded
        stored = coded.new_zeros(*coded.shape[:-1], self.radius.size)
        stored[..., self.free_axes] = coded
        return stored


class DiscreteCodec(Codec):
    """
    Converts between the forms of a ``Discrete``, ``MultiDiscrete`` or ``MultiBinary`` action.

    The code joins one one-hot vector per entry of ``groups``: a single one over all joint actions when they are few,
    otherwise one for each component.
    """

    log_scale = 0.0
    continuous = None

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        if isinstance(space, spaces.MultiBinary):
            self.sizes = [2] * math.prod(space.shape)
        else:
            self.sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        self.starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), len(self.sizes)).tolist()
        # SB3's buffers hold only flat discrete actions.
        self.stored_space = spaces.MultiDiscrete(self.sizes, start=self.starts) if len(self.shape) > 1 else space
        self.is_joint = math.prod(self.sizes) <= MOST_JOINT_ACTIONS or len(self.sizes) == 1
        self.groups = [math.prod(self.sizes)] if self.is_joint else self.sizes
        self.strides = [math.prod(self.sizes[axis + 1 :]) for axis in range(len(self.sizes))]
        self.dim = sum(self.groups)
        self.max_entropy = sum(map(math.log, self.sizes))

    @property
    def discrete(self) -> "DiscreteCodec":
        return self

    @property
    def offsets(self) -> np.ndarray:
        """Where each component begins in a mask."""
        return np.cumsum([0, *self.sizes[:-1]])

    def random(self, n: int, masks: np.ndarray | None = None) -> np.ndarray:
        """``n`` stored actions, uniform over what the masks (n, M) allow, from NumPy's global generator."""
        scores = np.random.random((n, sum(self.sizes))) + (0 if masks is None else masks)
        indices = [component.argmax(1) for component in np.split(scores, self.offsets[1:], axis=1)]
        return (np.stack(indices, axis=1) + self.starts).reshape(n, *self.shape)

    def encode_masks(self, masks: th.Tensor) -> th.Tensor:
        """Ones and zeros for the values of each component (B, M) -> the same for the entries of the code, (B, dim)."""
        if not self.is_joint:
            return masks
        joint, *others = masks.split(self.sizes, dim=1)
        for component in others:
            joint = (joint.unsqueeze(2) * component.unsqueeze(1)).flatten(1)
        return joint

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def to_env(self, stored: np.ndarray) -> np.ndarray:
        return stored.astype(self.space.dtype)

    def encode(self, stored: th.Tensor) -> th.Tensor:
        """(..., components) -> (..., dim)."""
        indices = [column - start for column, start in zip(stored.long().unbind(-1), self.starts, strict=True)]
        if self.is_joint:
            indices = [th.stack([index * stride for index, stride in zip(indices, self.strides, strict=True)]).sum(0)]
        return self.one_hot(indices)

    def one_hot(self, indices: list[th.Tensor]) -> th.Tensor:
        """One index (...) per group -> (..., dim)."""
        return th.cat([one_hot(index, size) for index, size in zip(indices, self.groups, strict=True)], dim=-1).float()

    def decode(self, coded: th.Tensor) -> th.Tensor:
        """(..., dim) -> (..., components)."""
        indices = [group.argmax(-1) for group in coded.split(self.groups, dim=-1)]
        if self.is_joint:
            indices = [indices[0] // stride % size for stride, size in zip(self.strides, self.sizes, strict=True)]
        return th.stack([index + start for index, start in zip(indices, self.starts, strict=True)], dim=-1)


class HybridCodec(Codec):
    """Converts between the forms of an action with a discrete and a continuous part. In each, the discrete part is first."""

    def __init__(self, discrete: DiscreteCodec, continuous: BoxCodec) -> None:
        if discrete.dim > MOST_JOINT_ACTIONS:
            raise ValueError(
                f"The discrete part of a hybrid action has {discrete.dim:,} values, and the limit is {MOST_JOINT_ACTIONS}: "
                "an update asks the critics about each."
            )
        self.discrete, self.continuous = discrete, continuous
        low = np.append(discrete.starts, continuous.space.low)
        high = np.append(np.add(discrete.starts, discrete.sizes) - 1, continuous.space.high)
        self.space = self.stored_space = spaces.Box(low, high, dtype=np.float64)
        self.shape, self.dim, self.log_scale = low.shape, discrete.dim + continuous.dim, continuous.log_scale
        self.max_entropy = discrete.max_entropy + continuous.max_entropy
        self.n_discrete = len(discrete.sizes)

    def random(self, n: int, masks: np.ndarray | None = None) -> np.ndarray:
        return np.hstack([self.discrete.random(n, masks), self.continuous.random(n)])

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        choices, rest = np.split(actions, [self.n_discrete], axis=-1)
        return np.concatenate([choices, self.continuous.from_env(rest)], axis=-1)

    def to_env(self, stored: np.ndarray) -> np.ndarray:
        choices, rest = np.split(stored, [self.n_discrete], axis=-1)
        return np.concatenate([choices, self.continuous.to_env(rest)], axis=-1)

    def encode(self, stored: th.Tensor) -> th.Tensor:
        choices, rest = stored[..., : self.n_discrete], stored[..., self.n_discrete :]
        return th.cat([self.discrete.encode(choices), self.continuous.encode(rest)], dim=-1)

    def decode(self, coded: th.Tensor) -> th.Tensor:
        choices, rest = coded.split([self.discrete.dim, self.continuous.dim], dim=-1)
        return th.cat([self.discrete.decode(choices).to(rest.dtype), self.continuous.decode(rest)], dim=-1)


def reversed_identity(n: int, device: th.device) -> th.Tensor:
    """All ``n`` one-hot vectors, the last first, (n, n). In this order they are overlapping windows on 2 n - 1 numbers."""
    return (th.arange(2 * n - 1, device=device) == n - 1).float().unfold(0, n, 1)


def is_reversed_identity(actions: th.Tensor) -> bool:
    """Whether coded actions (B, N, A) are that matrix for each state. Only it has rows that overlap."""
    return actions.stride()[1:] == (1, 1) and actions.shape[1] == actions.shape[2] > 1


ActionCodec = BoxCodec | DiscreteCodec | HybridCodec


def make_codec(space: spaces.Space) -> ActionCodec:
    """Return the codec of an action space, or say why the space cannot be used."""
    codec = _structured_codec(Layout(space)) if isinstance(space, spaces.Dict | spaces.Tuple) else _flat_codec(space)
    if codec.dim > MOST_OUTPUTS:
        raise ValueError(f"The action space {space} needs {codec.dim:,} outputs, and the limit is {MOST_OUTPUTS:,}.")
    if any(part is not None and part.max_entropy == 0 for part in (codec.discrete, codec.continuous)):
        raise ValueError(
            f"The action space {space}, or its discrete or its continuous part, holds a single action, so there is nothing to "
            "learn. Widen it."
        )
    return codec


def _flat_codec(space: spaces.Space) -> BoxCodec | DiscreteCodec:
    if not isinstance(space, FLAT_SPACES):
        raise ValueError(
            f"The action space {space} is not supported. Use a gymnasium.ActionWrapper to present it as a Box, Discrete, "
            "MultiDiscrete or MultiBinary space, or as a Dict or a Tuple of those."
        )
    if not isinstance(space, spaces.Box):
        return DiscreteCodec(space)
    _check_box(space)
    return BoxCodec(space)


def _structured_codec(layout: Layout) -> ActionCodec:
    """The parts of each kind are joined into one space."""
    codecs = [_flat_codec(part) for part in layout.parts.values()]
    joined: list[Any] = []
    if choices := [part for part in codecs if isinstance(part, DiscreteCodec)]:
        sizes, starts = np.concatenate([[part.sizes, part.starts] for part in choices], axis=1)
        joined.append(DiscreteCodec(spaces.MultiDiscrete(sizes, start=starts)))
    if boxes := [part.space for part in codecs if isinstance(part, BoxCodec)]:
        low, high = np.concatenate([[box.low.ravel(), box.high.ravel()] for box in boxes], axis=1, dtype=np.float64)
        joined.append(BoxCodec(spaces.Box(low, high, dtype=np.float64)))
    if not joined:
        raise ValueError(f"The action space {layout.space} is empty, so there is nothing to learn.")
    codec = HybridCodec(*joined) if len(joined) == 2 else joined[0]
    codec.layout = layout
    return codec


def is_continuous(space: spaces.Space) -> bool:
    """Whether actions have a continuous part. Those with a discrete part as well are trained by the same methods."""
    return make_codec(space).continuous is not None


def _check_box(space: spaces.Box) -> None:
    if not np.issubdtype(space.dtype, np.floating):
        raise ValueError(f"The action space {space} holds integers. Declare it as MultiDiscrete, or give it a float dtype.")
    if np.any(space.high.astype(np.float64) / 2 - space.low.astype(np.float64) / 2 > WIDEST_BOUND):
        raise ValueError(
            f"The action space {space} is too wide: actions are scaled to [-1, 1], so each axis needs finite bounds at most "
            f"{2 * WIDEST_BOUND:g} apart. Declare the range that is really used, in the env or with "
            "gymnasium.wrappers.TransformAction."
        )


def check_observation_space(space: spaces.Space) -> None:
    """Refuse observations that are not one array or a flat ``Dict`` of arrays."""
    for part in parts(subspaces(space)):
        if not isinstance(part, FLAT_SPACES) or (isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim > 1):
            raise ValueError(
                f"The observation space {space} is not supported. Use a Box, Discrete, one-dimensional MultiDiscrete or "
                "MultiBinary space, or a Dict of these without nesting; gymnasium.wrappers.FlattenObservation makes a Box."
            )
