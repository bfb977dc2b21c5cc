"""A point with momentum, in the open and in the cross maze: a cheap stand-in for the ant."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_maxent.checks import check_flag
from sb3_maxent.envs.cross_maze import GOAL_RADIUS, CrossMazeTask, Step, is_free

# The share of its velocity that the point keeps from step to step. The rest comes from the force, so the top speed is 1.
MOMENTUM = 0.8
STEP_SECONDS = 0.5
START_STD = 0.1
FRAME_SIZE = 256


class PointMassEnv(gym.Env[np.ndarray, np.ndarray]):
    """The dynamics. The action is a force, limited to length 1, and an observation begins with the velocity."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    # The centre and half-width of the square that is drawn.
    view = (0.0, 0.0, 25.0)

    def __init__(self, render_mode: str | None) -> None:
        self.render_mode = render_mode
        self.position, self.velocity = np.zeros(2), np.zeros(2)
        self.action_space = spaces.Box(-1.0, 1.0, shape=(2,), dtype=np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape=self._observe().shape, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.normal(scale=START_STD, size=2), np.zeros(2)
        return self._observe(), self._whereabouts()

    def _accelerate(self, action: np.ndarray) -> None:
        force = np.clip(action, -1.0, 1.0)
        self.velocity = MOMENTUM * self.velocity + (1 - MOMENTUM) * force / max(float(np.hypot(*force)), 1.0)

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.velocity, self.position], dtype=np.float32)

    def _whereabouts(self) -> dict[str, Any]:
        """The position, under the keys that Gymnasium's MuJoCo tasks use."""
        return {"x_position": float(self.position[0]), "y_position": float(self.position[1])}

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        if self.render_mode is None:
            return None
        x, y, half_width = self.view
        axis = np.linspace(-half_width, half_width, FRAME_SIZE)
        pixels = np.stack(np.meshgrid(x + axis, y - axis), axis=-1)  # (row, column, xy), with y pointing up
        frame = self._background(pixels)
        frame[np.linalg.norm(pixels - self.position, axis=-1) < half_width / 30] = (213, 94, 0)
        return frame

    def _background(self, pixels: np.ndarray) -> np.ndarray:
        checkers = (pixels // 5).sum(-1, keepdims=True) % 2
        return np.repeat(250 - 20 * checkers, 3, axis=-1).astype(np.uint8)


class MultiDirectionPointEnv(PointMassEnv):
    """
    The reward is the point's speed, in any direction.

    :param observe_position: Whether x and y follow the velocity in the observation
    :param render_mode: ``"rgb_array"`` or ``None``
    """

    def __init__(self, observe_position: bool = False, render_mode: str | None = None) -> None:
        self.observe_position = check_flag("observe_position", observe_position)
        super().__init__(render_mode)

    def step(self, action: np.ndarray) -> Step:
        self._accelerate(action)
        self.position = self.position + STEP_SECONDS * self.velocity
        return self._observe(), float(np.hypot(*self.velocity)), False, False, self._whereabouts()

    def _observe(self) -> np.ndarray:
        return super()._observe()[: 4 if self.observe_position else 2]


class CrossMazePointEnv(CrossMazeTask, PointMassEnv):
    """
    The point must reach a goal of the cross maze. It observes its velocity, its position, and a random goal's.

    :param goal: ``"bottom"``, ``"top"``, ``"right"``, or ``"random"`` for one of them in each episode
    :param goal_reward: The only reward, paid on reaching the goal, which ends the episode
    :param render_mode: ``"rgb_array"`` or ``None``
    """

    view = (5.75, 0.0, 8.5)

    def __init__(self, goal: str = "right", goal_reward: float = 1000.0, render_mode: str | None = None) -> None:
        self._set_task(goal, goal_reward)
        super().__init__(render_mode)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        _, info = super().reset(seed=seed)
        self._draw_goal()
        return self._observe(), info

    def step(self, action: np.ndarray) -> Step:
        self._accelerate(action)
        # One axis at a time, so that the point slides along a wall.
        for axis in range(2):
            moved = self.position.copy()
            moved[axis] += STEP_SECONDS * self.velocity[axis]
            if is_free(moved):
                self.position = moved
            else:
                self.velocity[axis] = 0.0
        reward, reached, info = self._judge(self.position)
        return self._observe(), reward, reached, False, info | self._whereabouts()

    def _observe(self) -> np.ndarray:
        return np.concatenate([super()._observe(), self._observed_goal()], dtype=np.float32)

    def _background(self, pixels: np.ndarray) -> np.ndarray:
        frame = np.full((*pixels.shape[:2], 3), 250, dtype=np.uint8)
        frame[np.linalg.norm(pixels - self.goal, axis=-1) < GOAL_RADIUS] = (0, 158, 115)
        frame[~is_free(pixels)] = 70
        return frame
