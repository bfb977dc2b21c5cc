"""The four-goal task of Haarnoja et al. (2017), section 5.1."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

GOALS = np.array([[5.0, 0.0], [-5.0, 0.0], [0.0, 5.0], [0.0, -5.0]])
GOAL_NAMES = ("right", "left", "top", "bottom")
GOAL_RADIUS = 1.0
ARENA_LIMIT = 7.0
START_STD = 0.1
FRAME_SIZE = 256


def goal_distances(positions: np.ndarray) -> np.ndarray:
    """Return the distance from positions (..., 2) to each goal, as (..., 4)."""
    return np.linalg.norm(positions[..., None, :] - GOALS, axis=-1)


class MultiGoalEnv(gym.Env[np.ndarray, np.ndarray]):
    """
    A point starts near the origin and moves by its action until it reaches any of four equally good goals.

    ``info["is_success"]`` tells whether a goal was reached, and ``info["goal"]`` is then its index in ``GOALS``.

    :param action_cost: Weight of the squared length of the action
    :param distance_cost: Weight of the squared distance from the new position to the nearest goal
    :param goal_reward: Reward for reaching a goal
    :param render_mode: ``"rgb_array"`` or ``None``
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(
        self, action_cost: float = 30.0, distance_cost: float = 1.0, goal_reward: float = 10.0, render_mode: str | None = None
    ) -> None:
        self.action_cost = action_cost
        self.distance_cost = distance_cost
        self.goal_reward = goal_reward
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-ARENA_LIMIT, ARENA_LIMIT, shape=(2,), dtype=np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, shape=(2,), dtype=np.float32)
        self.position = np.zeros(2, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.normal(scale=START_STD, size=2).astype(np.float32)
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.clip(action, -1.0, 1.0)
        self.position = np.clip(self.position + action, -ARENA_LIMIT, ARENA_LIMIT).astype(np.float32)
        reward = float(self.position_reward(self.position) - self.action_cost * np.square(action).sum())
        distances = goal_distances(self.position)
        reached = bool(distances.min() < GOAL_RADIUS)
        info: dict[str, Any] = {"is_success": reached}
        if reached:
            info["goal"] = int(distances.argmin())
        return self.position.copy(), reward, reached, False, info

    def position_reward(self, positions: np.ndarray) -> np.ndarray:
        """Return the reward for arriving at positions (..., 2), without the cost of the action."""
        distance = goal_distances(positions).min(axis=-1)
        return self.goal_reward * (distance < GOAL_RADIUS) - self.distance_cost * distance**2

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        if self.render_mode is None:
            return None
        axis = np.linspace(-ARENA_LIMIT, ARENA_LIMIT, FRAME_SIZE)
        pixels = np.stack(np.meshgrid(axis, -axis), axis=-1)  # (row, column, xy), with y pointing up
        distance = goal_distances(pixels).min(axis=-1)
        frame = np.repeat(255 - 12 * distance[..., None], 3, axis=-1).astype(np.uint8)
        frame[distance < GOAL_RADIUS] = (0, 158, 115)
        frame[np.linalg.norm(pixels - self.position, axis=-1) < 0.25] = (213, 94, 0)
        return frame
