"""Hindsight replay whose samples cost the same however much it holds."""

from operator import itemgetter
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.checks import check_number
from sb3_maxent.observations import map_parts
from sb3_maxent.saving.migrations import migrate

MAX_REDRAWS = 8
CANDIDATES_PER_SAMPLE = 8


class HindsightReplayBuffer(HerReplayBuffer):
    """
    SB3's ``HerReplayBuffer``, with its arguments, its storage and by default its distribution of samples.

    SB3 lists all transitions of finished episodes for every sample. This class draws from the filled rows, and draws again
    for the few that belong to an unfinished or a partly overwritten episode.

    :param motion_share: The share of samples that are drawn in proportion to how far the achieved goal moves between them and
        their episode's end. Where nothing moves, every hindsight goal is met already and teaches nothing.
    """

    def __init__(self, *args: Any, motion_share: float = 0.0, **kwargs: Any) -> None:
        self.motion_share = check_number("motion_share", motion_share, 0, 1)
        super().__init__(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate("hindsight_buffer", state))

    def add(self, *args: Any, **kwargs: Any) -> None:
        if (self.pos + 1) % self.buffer_size in self._current_ep_start:
            raise ValueError(
                f"An episode has reached {self.buffer_size} steps, which is all that hindsight replay holds for each env. "
                "Raise buffer_size, or give the env a time limit."
            )
        super().add(*args, **kwargs)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> DictReplayBufferSamples:  # type: ignore[override]
        """
        Draw transitions of finished episodes, and give the share ``her_ratio`` of them a goal that their episode achieved.

        :param batch_size: Number of transitions
        :param env: The ``VecNormalize`` that normalizes them
        """
        rows, envs = self._draw(batch_size)
        n_pursued = batch_size - int(self.her_ratio * batch_size)
        pursued = self._get_real_samples(rows[:n_pursued], envs[:n_pursued], env)
        if n_pursued == batch_size:
            return pursued
        relabelled = self._get_virtual_samples(rows[n_pursued:], envs[n_pursued:], env)
        return DictReplayBufferSamples(*(map_parts(_join, *fields) for fields in zip(pursued, relabelled, strict=True)))

    @property
    def begins_episodes(self) -> np.ndarray:
        """For each env, whether its next transition is the first of an episode."""
        return self._current_ep_start == self.pos

    def sample_shuffled(self, batch_size: int, env: VecNormalize | None = None) -> DictReplayBufferSamples:
        """Like ``sample``, which puts the pursued goals first, but in random order, so that any part is a fair sample."""
        fields: Any = self.sample(batch_size, env)
        order = th.from_numpy(np.random.permutation(batch_size))
        return fields._make(field if field is None else map_parts(itemgetter(order), field) for field in fields)

    def sample_pursued(self, batch_size: int, env: VecNormalize | None = None) -> DictReplayBufferSamples:
        """Like ``sample``, but every transition keeps the goal that its episode pursued."""
        return self._get_real_samples(*self._draw(batch_size), env)

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the envs of ``n`` transitions of finished episodes."""
        if self.motion_share == 0:
            return self._draw_uniformly(n)
        # Resampling a few candidates needs no priorities in storage.
        rows, envs = self._draw_uniformly(CANDIDATES_PER_SAMPLE * n)
        motion = self._motion(rows, envs) + 1e-12  # if nothing has moved, the draw is uniform
        probabilities = self.motion_share * motion / motion.sum() + (1 - self.motion_share) / len(rows)
        chosen = np.random.choice(len(rows), n, p=probabilities)
        return rows[chosen], envs[chosen]

    def _motion(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """The distance from each transition's achieved goal to the last one of its episode."""
        last_rows = (self.ep_start[rows, envs] + self.ep_length[rows, envs] - 1) % self.buffer_size
        last_goals = self.next_observations["achieved_goal"][last_rows, envs].astype(np.float64)
        return np.linalg.norm((last_goals - self.observations["achieved_goal"][rows, envs]).reshape(len(rows), -1), axis=1)

    def _draw_uniformly(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        lengths = self.ep_length[: self.size()].reshape(-1)  # a view; zero outside finished episodes
        drawn = np.empty(0, dtype=np.int64)
        for _ in range(MAX_REDRAWS if len(lengths) else 0):
            tried = np.random.randint(len(lengths), size=2 * n)
            drawn = np.concatenate([drawn, tried[lengths[tried] > 0]])
            if len(drawn) >= n:
                return np.divmod(drawn[:n], self.n_envs)
        # Nearly all rows belong to episodes under way, so the buffer holds little more than one for each env.
        if not lengths.any():
            raise RuntimeError("Hindsight replay has nothing to sample before the first episode has ended.")
        return np.divmod(np.random.choice(np.flatnonzero(lengths), n), self.n_envs)


def _join(first: th.Tensor | None, second: Any) -> th.Tensor | None:
    return None if first is None else th.cat([first, second])
