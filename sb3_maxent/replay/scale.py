"""``reward_scale="auto"``: scale rewards so that returns are of order one (Lee et al., 2025)."""

import math

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_maxent.networks.critics import VALUE_BOUND


class ReturnScale:
    """Follows each env's discounted sum of past rewards, G ← γ G + r."""

    #: How much a fixed temperature's entropy bonuses may add to a return
    bonus = 0.0

    def __init__(self) -> None:
        self.returns = np.zeros(1)
        self.steps = np.zeros(1)
        self.forget()

    def forget(self) -> None:
        """Drop what is known of the returns, but go on with the episodes under way."""
        # Without its prior of variance 1, which would outweigh very small rewards for long.
        self.moments = RunningMeanStd(epsilon=0)
        self.largest = 0.0

    def update(self, rewards: np.ndarray, dones: np.ndarray, truncated: np.ndarray, gamma: float) -> None:
        if len(self.returns) != len(rewards):
            self.returns = self.steps = np.zeros(len(rewards))
        returns, steps = rewards + gamma * self.returns, self.steps + 1
        # Every step pays for this, and NumPy's mean and var take several times as long as their arithmetic.
        deviations = returns - (mean := returns.sum() / len(returns))
        self.moments.update_from_moments(mean, (deviations * deviations).sum() / len(returns), len(returns))
        self.returns, self.steps = returns, steps
        if dones.any():
            # Q looks past a time limit, so the sum is extended as if its rewards went on.
            self.returns, self.steps = np.where(dones, 0.0, returns), np.where(dones, 0, steps)
            returns = returns / np.where(truncated & (gamma < 1), 1 - gamma**steps, 1.0)
        self.largest = max(self.largest, float(np.abs(returns).max()))

    def fit(self, past_returns: np.ndarray, returns: np.ndarray) -> None:
        """Start from logged data's G, and from its discounted sums of the rewards to come."""
        self.moments.update(past_returns)
        self.largest = max(self.largest, float(np.abs(returns).max()))

    @property
    def statistics(self) -> tuple[float, ...]:
        """All that ``factor`` rests on."""
        return float(self.moments.mean), float(self.moments.var), float(self.moments.count), self.largest, self.bonus

    @statistics.setter
    def statistics(self, values: tuple[float, ...]) -> None:
        mean, variance, self.moments.count, self.largest, self.bonus = values
        self.moments.mean, self.moments.var = np.array(mean), np.array(variance)

    @property
    def factor(self) -> float:
        """One over G's standard deviation, or less if the largest G would then lie beyond a categorical critic's atoms."""
        largest = self.largest + self.bonus
        return 1 / max(math.sqrt(self.moments.var), largest / VALUE_BOUND) if largest > 0 else 1.0
