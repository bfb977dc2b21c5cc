"""Replay for recurrent policies: transitions, each with the steps of its episode that led to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.buffers.chained import ChainedReplayBuffer, terminations
from sb3_maxent.buffers.recency import draw_places
from sb3_maxent.observations import Windowed, map_parts
from sb3_maxent.spaces import ActionCodec


@dataclass
class Windows:
    """
    Draws windows of consecutive steps, which never cross the end of an episode or the ring's write position.

    Each episode is cut into blocks of ``length`` transitions, at a random phase unless it fits into one. A block is drawn in
    proportion to its size, and fills an equal share of the batch, so all stored transitions are equally likely. Its window
    ends with it, and is padded in front of the episode. The batch names real transitions only, so no loss needs a mask.

    Steps are numbered from the buffer's oldest row here.

    :param buffer: The replay buffer
    :param codec: The codec of its actions
    :param n_windows: Windows in a batch
    :param length: The steps of a window that gradients flow through
    :param burn_in: Further steps before those, which only fill the memory
    :param recency: How much new transitions are preferred, if they are not to be equally likely
    """

    buffer: ChainedReplayBuffer
    codec: ActionCodec
    n_windows: int
    length: int
    burn_in: int
    recency: float = 0.0

    def sample(self, batch_size: int, normalizer: VecNormalize | None = None) -> ReplayBufferSamples:
        """Like a buffer's ``sample``, but the observations and the next ones are places in the same windows."""
        buffer, n_windows = self.buffer, min(self.n_windows, batch_size)
        anchors, envs = draw_places(buffer.size(), n_windows, self.recency), np.random.randint(buffer.n_envs, size=n_windows)
        episodes = self._episodes(anchors, envs)
        starts, stops = self._blocks(anchors, *episodes)
        steps, windows = _spread(batch_size, starts, stops)

        rows, row_envs = self._rows(steps), envs[windows]
        last_rows, returns, discounts = buffer.n_step_returns(rows, row_envs, normalizer)
        terminated = terminations(buffer, last_rows, row_envs)
        columns = steps - (stops - self.length)[windows]
        next_columns = columns + (last_rows - rows) % buffer.buffer_size + 1
        seen = self._windows(stops, envs, *episodes, normalizer)
        return ReplayBufferSamples(
            observations=seen._replace(positions=buffer.to_torch(columns * n_windows + windows)),  # type: ignore[arg-type]
            actions=buffer.to_torch(buffer.actions[rows, row_envs]),
            next_observations=seen._replace(positions=buffer.to_torch(next_columns * n_windows + windows)),  # type: ignore[arg-type]
            dones=buffer.to_torch(terminated[:, None]),
            rewards=buffer.to_torch(returns[:, None]),
            discounts=buffer.to_torch(discounts[:, None]),
        )

    def _rows(self, steps: np.ndarray) -> np.ndarray:
        return (steps + self.buffer.pos * self.buffer.full) % self.buffer.buffer_size

    def _episodes(self, anchors: np.ndarray, envs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first step of each anchor's episode and the one after its last, as far as a window can reach, twice (W,)."""

        def n_linked(offsets: np.ndarray) -> np.ndarray:
            steps = anchors + offsets[:, None]
            continues = self.buffer.continues[self._rows(steps), envs] & (steps > 0) & (steps < self.buffer.size())
            return np.logical_and.accumulate(continues).sum(0)

        before, after = -np.arange(self.length + self.burn_in), 1 + np.arange(self.length + self.buffer.n_steps)
        return anchors - n_linked(before), anchors + 1 + n_linked(after)

    def _blocks(self, anchors: np.ndarray, firsts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop of the block that holds each anchor."""
        starts = np.where(ends - firsts <= self.length, firsts, anchors - np.random.randint(self.length, size=len(anchors)))
        return np.maximum(starts, firsts), np.minimum(starts + self.length, ends)

    def _windows(
        self, stops: np.ndarray, envs: np.ndarray, firsts: np.ndarray, ends: np.ndarray, normalizer: VecNormalize | None
    ) -> Windowed:
        """The windows that end with these blocks, and go on to the observations that their targets bootstrap from."""
        buffer = self.buffer
        steps = stops + np.arange(-self.length - self.burn_in, buffer.n_steps)[:, None]  # (T, W)
        # Padding repeats the episode's nearest step, so that it holds valid values.
        rows, previous_rows = (self._rows(each.clip(firsts, ends - 1)) for each in (steps, steps - 1))
        is_final = steps == ends

        def gather(stored: np.ndarray, final: np.ndarray) -> np.ndarray:
            window = stored[rows, envs]
            window[is_final] = final[is_final.nonzero()[1]]
            return window

        obs = map_parts(gather, buffer.observations, buffer.next_observations_at(self._rows(ends - 1), envs))
        obs = obs if normalizer is None else normalizer.normalize_obs(obs)
        actions = self.codec.encode(buffer.to_torch(buffer.actions[previous_rows, envs]))
        has_previous, is_real = (self._flags(each) for each in (steps > firsts, (steps >= firsts) & (steps <= ends)))
        return Windowed(
            map_parts(lambda part: buffer.to_torch(part, copy=False), obs),
            th.cat([actions * has_previous, has_previous], dim=2),
            is_real,
            self.burn_in,
        )

    def _flags(self, flags: np.ndarray) -> Any:
        return self.buffer.to_torch(flags[..., None].astype(np.float32), copy=False)


def _spread(batch_size: int, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each transition's step and window, twice (B,), in random order. A window's share is spaced evenly over its block."""
    ranks, windows = np.divmod(np.random.permutation(batch_size), len(starts))
    shares = (ranks + np.random.random(len(starts))[windows]) / np.bincount(windows)[windows]
    sizes = (stops - starts)[windows]
    return starts[windows] + np.minimum((shares * sizes).astype(int), sizes - 1), windows
