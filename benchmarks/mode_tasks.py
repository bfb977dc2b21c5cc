"""The tasks of modes.py, which have several good actions. The rewards of the bandits are meant for temperature 1."""

from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import linalg, stats

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def box(dim: int) -> gym.spaces.Box:
    return gym.spaces.Box(-1, 1, (dim,), np.float32)


class Peaks(NamedTuple):
    """A mixture of K round Gaussians: centers (K, A), widths (K,) and weights (K,). All lie well inside the box."""

    centers: np.ndarray
    widths: np.ndarray
    weights: np.ndarray

    def squared_distances(self, actions: np.ndarray) -> np.ndarray:
        """To each center, in units of its width, (..., A) -> (..., K)."""
        return np.square(actions[..., None, :] - self.centers).sum(-1) / self.widths**2

    def log_density(self, action: np.ndarray) -> float:
        log_heights = np.log(self.weights) - self.centers.shape[1] * np.log(self.widths * np.sqrt(2 * np.pi))
        return float(np.logaddexp.reduce(log_heights - self.squared_distances(action) / 2))

    def shares(self, actions: np.ndarray) -> np.ndarray:
        """The share of the actions (N, A) on each peak: nearest to it, and in the ball that holds 99.9% of its mass."""
        distances = self.squared_distances(actions)
        is_on_peak = distances.min(1) < stats.chi2.ppf(0.999, self.centers.shape[1])
        return np.bincount(distances.argmin(1)[is_on_peak], minlength=len(self.centers)) / len(actions)


def unequal_peaks(dim: int, count: int) -> Peaks:
    """Peaks on a line, on a ring, or at corners of a cube. Their weights rise evenly from 0.1, and their widths vary."""
    ranks = np.arange(count)
    if dim == 1:
        centers, width = ((2 * ranks + 1) / count - 1)[:, None], min(0.08, 0.24 / count)
    elif dim == 2:
        angles = 2 * np.pi * (ranks + 0.25) / count
        centers, width = 0.68 * np.stack([np.cos(angles), np.sin(angles)], axis=1), min(0.08, 0.52 / count)
    else:
        centers, width = 0.45 * linalg.hadamard(8)[:count, 1 : dim + 1], 0.14
    widths = width * np.roll(np.linspace(0.85, 1.15, count), count // 2)
    return Peaks(centers, widths, 0.1 + (1 - 0.1 * count) * ranks / ranks.sum())


class Bandit(gym.Env):
    """One step, whose reward is the log density of the peaks. So the optimal policy is that mixture."""

    OBS = np.ones(1, np.float32)

    def __init__(self, peaks: Peaks) -> None:
        self.peaks, self.observation_space, self.action_space = peaks, box(1), box(peaks.centers.shape[1])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        return self.OBS, {}

    def step(self, action: np.ndarray) -> Step:
        return self.OBS, self.peaks.log_density(action), True, False, {}


class LatePeak(Bandit):
    """
    The second of two equal peaks appears after ``delay`` steps. The reward has a floor, on which 20% of the optimal policy
    then lies: a policy that never tries other actions could not notice any change.
    """

    BOTH = Peaks(np.array([[-0.5, -0.5], [0.5, 0.5]]), np.array([0.12, 0.12]), np.array([0.4, 0.4]))
    FLOOR = np.log(0.2 / 4)

    def __init__(self, delay: int) -> None:
        super().__init__(Peaks(*(part[:1] for part in self.BOTH)))
        self.steps_left = delay

    def step(self, action: np.ndarray) -> Step:
        self.steps_left -= 1
        if self.steps_left < 0:
            self.peaks = self.BOTH
        return self.OBS, float(np.logaddexp(self.peaks.log_density(action), self.FLOOR)), True, False, {}


class Fork(gym.Env):
    """The sign of the first action leads to a bandit with one peak or to one with four. Both have the soft value 0."""

    START, ONE, FOUR = np.eye(3, dtype=np.float32)
    ONE_PEAK = Peaks(np.zeros((1, 2)), np.array([0.09]), np.ones(1))
    FOUR_PEAKS = Peaks(np.array([[0.6, 0.5], [0.5, -0.6], [-0.5, 0.6], [-0.6, -0.5]]), np.full(4, 0.09), np.full(4, 0.25))
    observation_space, action_space = box(3), box(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.state = self.START
        return self.state, {}

    def step(self, action: np.ndarray) -> Step:
        if self.state is self.START:
            self.state = self.FOUR if action[0] > 0 else self.ONE
            return self.state, 0.0, False, False, {}
        peaks = self.FOUR_PEAKS if self.state is self.FOUR else self.ONE_PEAK
        return self.state, peaks.log_density(action), True, False, {}


class TwoRoutes(gym.Env):
    """
    A boat drifts up a river, and steers past an island on the left or on the right. A move that touches land is not made.

    Both the middle and the ends of the first action's range run aground. Were the good actions at its ends, a wide squashed
    Gaussian would cover both.

    :param closed: The channel that is dammed halfway: -1 for the left, 1 for the right, or 0 for neither
    """

    START, FINISH, HORIZON = np.array([0.0, -0.9]), 0.85, 20
    DRIFT, STEERING, COLLISION_COST = 0.3, 0.8, 10.0
    # Rectangles, as (left, bottom, right, top)
    ISLAND, BANKS = (-0.2, -0.65, 0.2, 0.45), ((-2, -1, -0.65, 1), (0.65, -1, 2, 1))
    DAMS: ClassVar = {-1: [(-0.65, 0.1, -0.2, 0.2)], 0: [], 1: [(0.2, 0.1, 0.65, 0.2)]}
    observation_space, action_space = box(2), box(1)

    def __init__(self, closed: int = 0) -> None:
        self.land = np.array([self.ISLAND, *self.BANKS, *self.DAMS[closed]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.position, self.steps = self.START, 0
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        target = self.position + np.array([self.STEERING * action[0], self.DRIFT])
        way = np.linspace(self.position, target, 16)[:, None]
        collides = ((self.land[:, :2] <= way) & (way <= self.land[:, 2:])).all(2).any()
        self.position, self.steps = self.position if collides else target, self.steps + 1
        reward, arrived = -1 - self.COLLISION_COST * collides, bool(self.position[1] > self.FINISH)
        return self.position.astype(np.float32), float(reward), arrived, self.steps >= self.HORIZON, {}
