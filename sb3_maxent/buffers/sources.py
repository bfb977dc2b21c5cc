"""Sources give the Learner its batches. They know no network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.prioritized import PrioritizedReplayBuffer
from sb3_maxent.buffers.recency import draw_rows
from sb3_maxent.checks import is_replaced
from sb3_maxent.learning.batch import Batch
from sb3_maxent.spaces import ActionCodec

# Turns what a buffer's ``sample`` returns into a batch.
Converter = Callable[[Any], Batch]


@dataclass
class Source:
    """
    Batches of one kind of sample.

    :param sample: Draws a number of transitions under a normalization, like a replay buffer's ``sample``
    :param normalizer: That normalization, if any
    :param convert: Makes the batch
    :param factor: A batch holds this many times the transitions that are asked for
    """

    sample: Callable[[int, VecNormalize | None], Any]
    normalizer: VecNormalize | None
    convert: Converter
    factor: int = 1

    def draw(self, batch_size: int) -> Batch:
        return self.convert(self.sample(self.factor * batch_size, self.normalizer))

    def report(self, errors: th.Tensor) -> None:
        """Take the Bellman errors (B,) of the last batch, if that had weights."""


class PrioritizedSource(Source):
    """Batches with importance weights, whose errors become their transitions' new priorities."""

    def __init__(self, buffer: PrioritizedReplayBuffer, normalizer: VecNormalize | None, convert: Converter) -> None:
        super().__init__(buffer.sample, normalizer, convert)
        self.buffer = buffer

    def draw(self, batch_size: int) -> Batch:
        samples = self.sample(batch_size, self.normalizer)
        self._indices = samples.indices
        return self.convert(samples)._replace(weights=samples.weights.squeeze(1))

    def report(self, errors: th.Tensor) -> None:
        self.buffer.update_priorities(self._indices, errors.cpu().numpy())


def draws_uniformly(buffer: Any) -> bool:
    """Whether its ``sample`` only draws among all rows alike, and hands those to ``_get_samples``."""
    if not isinstance(buffer, ReplayBuffer) or isinstance(buffer, PrioritizedReplayBuffer | HerReplayBuffer):
        return False
    return (isinstance(buffer, ChainedReplayBuffer) or not buffer.optimize_memory_usage) and not is_replaced(buffer, "sample")


def _sample_recent(buffer: ReplayBuffer, recency: float, batch_size: int, normalizer: VecNormalize | None) -> Any:
    return buffer._get_samples(draw_rows(buffer, batch_size, recency), normalizer)  # noqa: SLF001 (SB3's hook for subclasses)


def replay_sources(
    buffer: ReplayBuffer, normalizer: VecNormalize | None, convert: Converter, progress_remaining: float, recency: float
) -> dict[str, Source]:
    """The critics' source, by the name of their step. If that follows priorities, the actor gets a uniform one."""
    if not isinstance(buffer, PrioritizedReplayBuffer):
        return {"critic": Source(partial(_sample_recent, buffer, recency) if recency else buffer.sample, normalizer, convert)}
    buffer.anneal(progress_remaining)
    return {
        "critic": PrioritizedSource(buffer, normalizer, convert),
        "actor": Source(buffer.sample_uniform, normalizer, convert),
    }


def as_batch(samples: Any, codec: ActionCodec, gamma: float) -> Batch:
    """The batch of SB3's replay samples. Those of n steps bring their own discounts."""
    discounts = getattr(samples, "discounts", None)
    return Batch(
        without_float64(samples.observations),
        codec.encode(samples.actions).unsqueeze(1),
        without_float64(samples.next_observations),
        samples.rewards.squeeze(1),
        # γ - γ · done in one operator, since every step pays for it.
        (th.rsub(samples.dones, gamma, alpha=gamma) if discounts is None else (1 - samples.dones) * discounts).squeeze(1),
    )


def without_float64(obs: Any) -> Any:
    """Converted once here, and not by each network that reads them."""
    return obs.float() if isinstance(obs, th.Tensor) and obs.dtype is th.float64 else obs
