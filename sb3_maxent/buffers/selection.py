"""Transitions that are drawn but not yet gathered, so that a compiled update can read them straight from the buffer."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_maxent.buffers.chained import ChainedReplayBuffer, gather
from sb3_maxent.buffers.recency import draw_rows
from sb3_maxent.buffers.sources import draws_uniformly, without_float64
from sb3_maxent.checks import is_replaced
from sb3_maxent.learning.batch import Batch
from sb3_maxent.observations import map_parts
from sb3_maxent.spaces import ActionCodec

# A batch, or a selection, for each step that has a source of its own
Draws = dict[str, Any]

FIELDS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
HOOKS = "_get_samples", "_gather", "_normalize_obs", "_normalize_reward", "to_torch", "n_step_returns", "next_observations_at"
# Those that PyTorch can index
TYPES = frozenset(map(np.dtype, (bool, np.uint8, np.int8, np.int16, np.int32, np.int64, np.float32, np.float64)))
# Each `n_steps` has a graph of its own. Longer returns share that of finished batches, so a schedule needs few graphs.
MOST_STEPS = 3


class ArraySource:
    """
    The batches that ``as_batch`` would make of a standard buffer's samples, from the same random numbers. It reads the
    arrays directly, which saves a tenth of a small step.

    :param buffer: One that it ``can_read``
    :param codec: The codec of its actions
    :param gamma: The discount
    :param recency: How much new transitions are preferred
    """

    def __init__(self, buffer: Any, codec: ActionCodec, gamma: float, recency: float = 0.0) -> None:
        self.buffer, self.codec, self.recency = buffer, codec, recency
        self.n_steps = buffer.n_steps if isinstance(buffer, ChainedReplayBuffer) else 1
        self.gamma = np.array(gamma if self.n_steps == 1 else buffer.gamma, np.float32)

    @staticmethod
    def can_read(buffer: Any) -> bool:
        is_stock = type(buffer) in (ReplayBuffer, DictReplayBuffer, ChainedReplayBuffer) and draws_uniformly(buffer)
        return is_stock and buffer.device.type == "cpu" and not is_replaced(buffer, *HOOKS)

    def draw(self, batch_size: int) -> Batch:
        return self.select(batch_size).gather()

    def select(self, batch_size: int) -> "Selection":
        buffer = self.buffer
        rows = draw_rows(buffer, batch_size, self.recency)
        envs = np.random.randint(0, buffer.n_envs, batch_size) if buffer.n_envs > 1 else np.zeros(batch_size, np.int64)
        return Selection(self, rows, envs)

    @cached_property
    def storage(self) -> "Storage | None":
        """None unless a graph can gather from the buffer's own memory."""
        has_flags = self.buffer.dones.dtype == bool or self.buffer.timeouts.dtype == bool  # PyTorch cannot subtract those.
        if self.buffer.optimize_memory_usage or self.n_steps > MOST_STEPS or has_flags:
            return None
        arrays: dict[tuple[str, str | None], Any] = {}
        for field in (*FIELDS, "continues", "off_policy") if self.n_steps > 1 else FIELDS:
            stored = getattr(self.buffer, field)
            arrays |= {(field, key): part for key, part in (stored if isinstance(stored, dict) else {None: stored}).items()}
        ring = self.buffer.buffer_size, self.buffer.n_envs
        return Storage(arrays, self) if all(_is_plain(array, ring) for array in arrays.values()) else None


def _is_plain(array: Any, ring: tuple[int, int]) -> bool:
    return type(array) is np.ndarray and array.flags.carray and array.dtype in TYPES and array.shape[:2] == ring


class Storage:
    """
    A buffer's memory as tensors.

    :param arrays: Each (rows, envs, ...), by the buffer's attribute and the key in that
    :param source: Their reader
    """

    def __init__(self, arrays: dict[tuple[str, str | None], np.ndarray], source: ArraySource) -> None:
        self.names = tuple(arrays)
        self.arrays = [th.from_numpy(array).flatten(0, 1) for array in arrays.values()]
        self.counts = np.array([source.buffer.buffer_size, source.buffer.n_envs, 0], np.int64)
        self.tensors = [*self.arrays, th.from_numpy(self.counts), th.from_numpy(source.gamma)]
        #: All that a graph depends on. The buffer's size and the number of envs are not part of it.
        self.layout = source.n_steps, self.names, *[(array.shape[2:], array.dtype) for array in arrays.values()]


class Selection(NamedTuple):
    """The transitions of a source in these rows and envs, both (B,)."""

    source: ArraySource
    rows: np.ndarray
    envs: np.ndarray

    def gather(self) -> Batch:
        return _gather(self.source.buffer, self.rows, self.envs, self.source.gamma, self.source.codec)

    def flatten(self, tensors: list[th.Tensor]) -> Hashable:
        """Append the whole buffer, in the order of an excerpt's tensors, and return the layout."""
        storage: Any = self.source.storage
        storage.counts[2] = self.source.buffer.pos
        tensors += *storage.tensors, th.from_numpy(self.rows), th.from_numpy(self.envs)
        return storage.layout, len(self.rows)

    def excerpt(self, n_rows: int, n_envs: int) -> "Excerpt":
        """A buffer of this size that holds these transitions, or some of them, and a selection of as many from it."""
        source, storage = self.source, self.source.storage
        assert storage is not None
        kept = np.resize(self.rows * source.buffer.n_envs + self.envs, n_rows * n_envs)
        places, counts = th.arange(len(self.rows)), th.tensor([n_rows, n_envs, n_rows // 2])
        arrays, rows, envs = tuple(array[kept] for array in storage.arrays), places // n_envs % n_rows, places % n_envs
        return Excerpt(arrays, counts, th.tensor(source.gamma), rows, envs, storage.names, source.n_steps, source.codec)


class Excerpt(NamedTuple):
    """
    What stands for a selection while a graph is traced and checked, since both copy their inputs.

    :param arrays: Each (rows · envs, ...)
    :param counts: The numbers of rows and of envs, and the row that is written next
    """

    arrays: tuple[th.Tensor, ...]
    counts: th.Tensor
    gamma: th.Tensor
    rows: th.Tensor
    envs: th.Tensor
    names: tuple[tuple[str, str | None], ...]
    n_steps: int
    codec: ActionCodec

    def gather(self) -> Batch:
        return _gather(_TensorBuffer(self), self.rows, self.envs, self.gamma, self.codec)


class _TensorBuffer(ChainedReplayBuffer):
    """An excerpt under a buffer's names, so that the buffer's own code is what is traced."""

    def __init__(self, excerpt: Excerpt) -> None:
        size, n_envs, pos = excerpt.counts.unbind()
        members = vars(self)
        members.update(buffer_size=size, pos=pos, gamma=excerpt.gamma, n_steps=excerpt.n_steps, optimize_memory_usage=False)
        for (field, key), array in zip(excerpt.names, excerpt.arrays, strict=True):
            ring = _Ring(array, size, n_envs)
            members[field] = ring if key is None else members.get(field, {}) | {key: ring}


class _Ring:
    """A tensor (rows · envs, ...) that is indexed by rows and envs."""

    def __init__(self, flat: th.Tensor, n_rows: th.Tensor, n_envs: th.Tensor) -> None:
        self.flat, self.n_rows, self.n_envs = flat, n_rows, n_envs

    def __getitem__(self, places: tuple[th.Tensor, th.Tensor]) -> th.Tensor:
        """PyTorch's test of the range would fix the size in the graph, so the inputs that tell the size keep it."""
        rows, envs = places
        indices = th.minimum(rows * self.n_envs + envs, self.n_rows * self.n_envs - 1)
        return th.ops.aten._unsafe_index(self.flat, [indices])  # noqa: SLF001


def _gather(buffer: Any, rows: Any, envs: Any, gamma: Any, codec: ActionCodec) -> Batch:
    """The same for arrays and for tensors."""
    obs, actions, next_obs, rewards, terminated, discounts = gather(buffer, rows, envs)
    discounts = (1 - terminated) * (gamma if discounts is None else discounts)
    obs, next_obs = map_parts(_as_tensor, obs), map_parts(_as_tensor, next_obs)
    return Batch(obs, codec.encode(_as_tensor(actions[:, None])), next_obs, _as_tensor(rewards), _as_tensor(discounts))


def _as_tensor(values: Any) -> th.Tensor:
    if isinstance(values, th.Tensor):
        return without_float64(values)
    return th.from_numpy(values.astype(np.float32) if values.dtype == np.float64 else values)


def gathered(draws: Draws) -> dict[str, Batch]:
    """The batch of each draw, which may be one already."""
    return {step: draw.gather() if isinstance(draw, Selection | Excerpt) else draw for step, draw in draws.items()}


def excerpts(draws: Draws, n_rows: int, n_envs: int) -> Draws:
    """The draws, with an excerpt in place of each selection."""
    return {step: draw.excerpt(n_rows, n_envs) if isinstance(draw, Selection) else draw for step, draw in draws.items()}


def readable(draws: Draws) -> Draws:
    """The draws, with those gathered already whose buffers a graph cannot read."""
    return {
        step: draw.gather() if isinstance(draw, Selection) and draw.source.storage is None else draw
        for step, draw in draws.items()
    }
