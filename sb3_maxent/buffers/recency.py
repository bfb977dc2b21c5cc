"""``recency``: replay new transitions more often than old ones, so that small critics fit where the policy is now."""

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer


def draw_places(size: int, n: int, recency: float) -> np.ndarray:
    """
    n places among so many rows, counted from the oldest. At a share x of the way, their density is (k + 1) x^k.

    :param recency: k. At 0 the draws are uniform, from the same random numbers as SB3's.
    """
    if recency == 0:
        return np.random.randint(0, size, n)
    return np.minimum(size * np.random.random(n) ** (1 / (recency + 1)), size - 1).astype(int)


def draw_rows(buffer: ReplayBuffer, n: int, recency: float) -> np.ndarray:
    """The same as rows of a buffer's ring, whose oldest is at the write position once it is full."""
    places = draw_places(buffer.size(), n, recency)
    return (places + buffer.pos) % buffer.buffer_size if recency and buffer.full else places
