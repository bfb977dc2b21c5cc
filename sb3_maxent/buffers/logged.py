"""Logged data as a source of batches, alone or beside replay."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.sources import Source
from sb3_maxent.layout import find_jumps
from sb3_maxent.learning.batch import RETURNS, Batch
from sb3_maxent.observations import Windowed, map_parts


class LoggedBuffer(ChainedReplayBuffer):
    """
    A full buffer of one env, which is a view of logged transitions. So n-step returns and windows work as in replay.

    :param transitions: A dataset's ``Transitions``
    :param observation_space: Observation space
    :param action_space: The space of the stored actions
    :param device: PyTorch device

    :ivar drawn_rows: The rows of the last sample
    """

    def __init__(
        self, transitions: Any, observation_space: spaces.Space, action_space: spaces.Space, device: th.device
    ) -> None:
        super().__init__(1, observation_space, action_space, device)
        columns = (map_parts(lambda part: part[:, None], column) for column in transitions)
        self.observations, self.actions, self.rewards, self.next_observations, terminations, truncations = columns
        self.buffer_size, self.full = len(self.rewards), True
        self.dones, self.timeouts = np.float32(terminations | truncations), np.float32(truncations & ~terminations)  # type: ignore[assignment]
        self.continues, self.off_policy = np.zeros_like(terminations), np.zeros_like(terminations)
        self.continues[1:, 0] = (self.dones[:-1, 0] == 0) & ~find_jumps(self.observations, self.next_observations)[:-1]
        self._returns: dict[float, np.ndarray] = {}

    def _gather(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None) -> Any:
        self.drawn_rows = rows
        return super()._gather(rows, envs, env)

    def n_step_returns(self, rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None) -> Any:
        self.drawn_rows = rows
        return super().n_step_returns(rows, envs, env)

    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each chain, and the one after its last."""
        starts = np.flatnonzero(~self.continues)
        return starts, np.append(starts[1:], self.buffer_size)

    def past_returns(self, gamma: float) -> np.ndarray:
        """Each row's G ← γ G + r since its episode began, (N,). Normalizations of the reward follow that."""
        starts, stops = self.episodes()
        sums, firsts = _running_sums(self.rewards[:, 0].astype(np.float64), gamma), np.repeat(starts, stops - starts)
        # One pass sums through all episodes. What it carries into each is then taken out.
        return sums - gamma ** (np.arange(self.buffer_size) - firsts + 1) * np.append(0, sums)[firsts]

    def returns(self, gamma: float) -> np.ndarray:
        """
        Each row's discounted sum of the rewards from there on, (N,).

        Q looks past a time limit, so an episode that did not terminate is taken to go on with its mean reward.
        """
        if gamma not in self._returns:
            (starts, stops), rewards = self.episodes(), self.rewards[:, 0].astype(np.float64)
            goes_on = (self.dones[stops - 1, 0] == self.timeouts[stops - 1, 0]) & (gamma < 1)
            tails = goes_on * np.add.reduceat(rewards, starts) / (stops - starts) / (1 - gamma or 1)
            # One pass sums through all episodes. What it carries over an episode's end is then replaced by that one's tail.
            sums = np.append(_running_sums(rewards[::-1], gamma)[::-1], 0)
            steps_left = np.repeat(stops, stops - starts) - np.arange(self.buffer_size)
            self._returns = {gamma: np.float32(sums[:-1] + gamma**steps_left * np.repeat(tails - sums[stops], stops - starts))}  # type: ignore[dict-item]
        return self._returns[gamma]


@dataclass
class LoggedSource:
    """
    Batches that begin with logged transitions, whose discounted returns are in the context.

    :param logged: The source that draws from the buffer of logged data
    :param buffer: That buffer
    :param replay: The source of the other transitions, or None for logged ones alone
    :param share: The share of logged transitions then
    :param has_returns: Whether to compute the returns, which takes a pass over all the data for each new discount
    """

    logged: Source
    buffer: LoggedBuffer
    replay: Source | None
    share: float
    has_returns: bool

    def draw(self, batch_size: int) -> Batch:
        self._n_logged = batch_size if self.replay is None else max(round(self.share * batch_size), 1)
        batch = self.logged.draw(self._n_logged)
        returns = self._returns() if self.has_returns else np.full(len(self.buffer.drawn_rows), np.nan, np.float32)
        if self.replay is not None and self._n_logged < batch_size:
            batch = joined(batch, self.replay.draw(batch_size - self._n_logged))
        return batch._replace(context=batch.context | {RETURNS: self.buffer.to_torch(returns)})

    def _returns(self) -> np.ndarray:
        returns = self.buffer.returns(self.buffer.gamma)[self.buffer.drawn_rows]
        if (normalizer := self.logged.normalizer) is None:
            return returns
        # Not `normalize_reward`, which clips.
        return (returns / normalizer.unnormalize_reward(np.ones(()))).astype(np.float32)

    def report(self, errors: th.Tensor) -> None:
        """Only replay has priorities."""
        assert self.replay is not None
        self.replay.report(errors[self._n_logged :])


def joined(first: Batch, second: Batch) -> Batch:
    """One batch after the other. The first has no weights, and gets the second's mean, so that each keeps its share."""
    weights = None if second.weights is None else th.cat([second.weights.mean().expand_as(first.rewards), second.weights])
    context = {name: _joined(value, second.context[name]) for name, value in first.context.items()}
    return Batch(*map(_joined, first[:5], second[:5]), weights=weights, context=context)  # type: ignore[misc]


def _joined(first: Any, second: Any, dim: int = 0) -> Any:
    if not isinstance(first, Windowed):
        return map_parts(lambda *tensors: th.cat(tensors, dim), first, second)
    n_first, n_second = first.is_real.shape[1], second.is_real.shape[1]
    # Each step of the windows is now followed by that step of the others.
    positions = [
        first.positions + first.positions // n_first * n_second,
        second.positions + (second.positions // n_second + 1) * n_first,
    ]
    windows = (_joined(ours, theirs, dim=1) for ours, theirs in zip(first[:3], second[:3], strict=True))
    return Windowed(*windows, first.burn_in, th.cat(positions))  # type: ignore[call-arg]


def _running_sums(rewards: np.ndarray, gamma: float) -> np.ndarray:
    """G ← γ G + r through all rows, (N,)."""
    # Imported here, as it takes longer than all of this package's modules.
    from scipy.signal import lfilter

    return lfilter([1], [1, -gamma], rewards)
