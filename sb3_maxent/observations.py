"""An observation is one array or a flat dictionary of arrays. These functions treat both alike, and tell which are images."""

import math
from collections.abc import Callable, Collection, Iterable
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_maxent.errors import NonFiniteError

T = TypeVar("T")
Observation = np.ndarray | dict[str, np.ndarray]
# The key of an observation that is one array, once it has become a dictionary by getting a mask or a skill.
PLAIN_KEY = "observation"
# What a VecNormalize applies to each key (None for an observation that is one array): mean, deviation and clipping bound.
Moments = dict[str | None, tuple[np.ndarray, np.ndarray, float]]
# The mean and the deviation of each of the entries of ``as_entries``.
Spreads = dict[str, tuple[np.ndarray, np.ndarray]]


class Windowed(NamedTuple):
    """
    A recurrent policy's batch of B observations: W windows of T steps, and the place of each observation in them.

    :param observations: The windows' observations, (T, W, ...)
    :param previous_actions: The coded action before each step and a 1, or zeros at an episode's start, (T, W, A + 1)
    :param is_real: 1 for the steps of a window's episode, and 0 for padding, (T, W, 1)
    :param burn_in: The number of first steps that only fill the memory
    :param positions: For step ``burn_in + t`` of window w, the number t·W + w, (B,)
    """

    observations: Any
    previous_actions: Any
    is_real: Any
    burn_in: int
    positions: Any = None


def parts(structure: T | dict[str, T]) -> list[T]:
    """Return the values of a dictionary, or a list of the one thing that stands in its place."""
    return list(structure.values()) if isinstance(structure, dict) else [structure]


def subspaces(space: Any) -> Any:
    """Return a space in the form of its observations: a dictionary of a ``Dict``'s spaces, or else the space itself."""
    return space.spaces if isinstance(space, spaces.Dict) else space


def without_keys(space: Any, keys: Collection[str]) -> spaces.Space:
    """The space with its other entries, in their order."""
    return spaces.Dict([(key, part) for key, part in space.items() if key not in keys]) if keys else space


def as_entries(structure: Any) -> dict[str, Any]:
    """Return a dictionary as it is, and anything else as the one entry of a new one."""
    return structure if isinstance(structure, dict) else {PLAIN_KEY: structure}


def map_parts(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply ``function`` key by key if the arguments are dictionaries, and directly if not."""
    if isinstance(first, dict):
        return {key: function(part, *(other[key] for other in others)) for key, part in first.items()}
    return function(first, *others)


def n_rows(batch: Any) -> int:
    """The size of a batch of observations."""
    return len(batch.positions if isinstance(batch, Windowed) else parts(batch)[0])


def map_rows(function: Callable[[Any], Any], batch: Any) -> Any:
    """The observations that a function picks from a batch."""
    return batch._replace(positions=function(batch.positions)) if isinstance(batch, Windowed) else map_parts(function, batch)


def batch_size(observation: Any, space: Any) -> int | None:
    """The number of observations, or None for a single one. What does not fit the space also gives None."""
    try:
        shapes = parts(map_parts(lambda part, kind: np.shape(part)[: np.ndim(part) - len(kind.shape)], observation, space))
    except (KeyError, TypeError, ValueError, AssertionError):
        return None
    return shapes[0][0] if len(set(shapes)) == 1 and len(shapes[0]) == 1 else None


def split_batch(observation: Any, space: Any, size: int) -> list[Any]:
    """A large batch as views of at most ``size`` rows. Anything else is handed back whole, in a list of one."""
    count = batch_size(observation, space) or 0
    if count <= size:
        return [observation]
    return [map_parts(itemgetter(slice(start, start + size)), observation) for start in range(0, count, size)]


def join_results(results: Iterable[np.ndarray], count: int) -> np.ndarray:
    """
    Join the results of chunks, ``count`` rows in all, as they come.

    Kept in a list, the small arrays would lie between each chunk's large ones, whose memory could then not be used again.
    """
    joined, start = np.empty(0), 0
    for result in results:
        if start == 0:
            joined = np.empty((count, *result.shape[1:]), result.dtype)
        joined[start : start + len(result)] = result
        start += len(result)
    return joined


def standard_arrays(observation: Any) -> Any:
    """Copies in C order, since a convolution's rounding depends on the layout, and without float64, for Apple's GPUs."""
    return map_parts(_standard_array, observation)


def _standard_array(part: Any) -> Any:
    if not isinstance(part, np.ndarray):
        return part
    return part.astype(np.float32 if part.dtype == np.float64 else part.dtype, order="C")


def is_finite(array: np.ndarray) -> bool:
    # For a few numbers, Python's sum is faster than two calls of NumPy.
    if array.dtype.kind != "f" or (array.size <= 32 and math.isfinite(sum(array.ravel().tolist()))):
        return True
    return bool(np.isfinite(array).all())


def check_from_env(quantity: str, value: Any, step: int) -> None:
    """Stop at a NaN or an infinity in an observation or a reward."""
    if isinstance(value, dict):
        for key, part in value.items():
            check_from_env(f"{quantity} {key!r}", part, step)
    elif not is_finite(np.asarray(value)):
        raise NonFiniteError(quantity, step, "The environment returned it: mend it there.")


def covers(spreads: Spreads, batches: Iterable[Observation], bound: float) -> bool:
    """Whether all but a hundredth of the entries of these observations lie within ``bound`` deviations of their mean."""
    shares = [
        np.mean(np.abs(as_entries(batch)[key] - mean) > bound * std)
        for batch in batches
        for key, (mean, std) in spreads.items()
    ]
    return sum(shares) <= len(shares) / 100


def is_stack(space: spaces.Space) -> bool:
    """Whether the space holds T images, (T, H, W, C) or (T, C, H, W), as Gymnasium's ``FrameStackObservation`` gives them."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 4):
        return False
    return is_image_space(spaces.Box(space.low[0], space.high[0], dtype=space.dtype))  # type: ignore[arg-type]


def is_channels_first(space: spaces.Box) -> bool:
    """As in SB3, an image's channels are its first axis if that is the shortest."""
    return bool(np.argmin(space.shape[-3:]) == 0)


def side_axes(space: spaces.Space, is_scaled: bool = False) -> tuple[int, ...]:
    """
    The axes of the height and the width, counted from the end. A space that holds no images has none.

    :param space: The space of one part of an observation
    :param is_scaled: Whether images may have any type and range, and not only uint8 from 0 to 255
    """
    if not (isinstance(space, spaces.Box) and (is_stack(space) or is_image_space(space, normalized_image=is_scaled))):
        return ()
    return (-2, -1) if is_channels_first(space) else (-3, -2)
