"""Pick and place on a rail: a small robot task with a hybrid action, an action mask, a delay and a hidden velocity."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

OPEN, CLOSE = 0, 1
RAIL_END = 1.5
DELAY = 2  # Steps until a force takes effect
STEP_SECONDS = 0.2
MOMENTUM = 0.99  # The share of its velocity that the gripper keeps from step to step
REACH = 0.15  # The gripper must be this near to pick or place the object...
SLOW = 0.15  # ...and slower than this.
SUCCESS_REWARD = 10.0
FRAME_WIDTH, FRAME_HEIGHT = 384, 128

Observation = dict[str, Any]


class GripperEnv(gym.Env[Observation, dict[str, Any]]):
    """
    A gripper slides along a rail. It must pick an object up and release it at a target, both while it moves slowly.

    ``"sensors"`` holds the positions of the gripper, the object and the target, and whether the object is held.
    ``"simulator"`` holds what a real robot would not tell, for the critics alone: the velocity and the queued forces.

    :param render_mode: ``"rgb_array"`` or ``None``
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = spaces.Dict(arm=spaces.Box(-1.0, 1.0, shape=(1,)), grip=spaces.Discrete(2))
        self.observation_space = spaces.Dict(
            sensors=spaces.Box(-RAIL_END, RAIL_END, shape=(4,)), simulator=spaces.Box(-3.0, 3.0, shape=(1 + DELAY,))
        )
        self.position = self.velocity = self.object = self.target = 0.0
        self.holding, self.queue = False, [0.0] * DELAY

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        side = float(self.np_random.choice([-1, 1]))
        self.object, self.target = side * self.np_random.uniform(0.3, 1.0), -side * self.np_random.uniform(0.3, 1.0)
        self.position, self.velocity = self.np_random.uniform(-1.0, 1.0), self.np_random.uniform(-0.5, 0.5)
        self.holding, self.queue = False, [0.0] * DELAY
        return self._observe(), {}

    def action_masks(self) -> np.ndarray:
        """Tell whether opening and closing are allowed. A grasp must be near the object, and a release near the target."""
        is_near = abs(self.position - (self.target if self.holding else self.object)) < REACH
        return np.array([is_near or not self.holding, is_near or self.holding])

    def step(self, action: dict[str, Any]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        grip, mask = action["grip"], self.action_masks()
        if grip not in np.flatnonzero(mask):
            raise ValueError(f"grip={grip} is forbidden here: action_masks() is {mask.tolist()}.")
        # At speed, a grasp misses and a release drops the object, which must then be picked up again.
        is_slow = abs(self.velocity) < SLOW
        success = bool(self.holding and grip == OPEN and is_slow)
        self.holding = bool(grip == CLOSE and (self.holding or is_slow))
        self._move(np.clip(action["arm"], -1.0, 1.0).item())
        reward = SUCCESS_REWARD if success else -self._cost()
        return self._observe(), reward, success, False, {"is_success": success}

    def _move(self, force: float) -> None:
        self.queue.append(force)
        self.velocity = MOMENTUM * self.velocity + STEP_SECONDS * self.queue.pop(0)
        self.position += STEP_SECONDS * self.velocity
        if abs(self.position) > RAIL_END:
            self.position, self.velocity = RAIL_END if self.position > 0 else -RAIL_END, 0.0
        if self.holding:
            self.object = self.position

    def _cost(self) -> float:
        """The work that is left, and the speed. A step costs at least 1, so that lingering never pays."""
        grip_changes = 1 if self.holding else 2
        distance = abs(self.position - self.object) + abs(self.object - self.target)
        return grip_changes + distance + 0.5 * abs(self.velocity)

    def _observe(self) -> Observation:
        return {
            "sensors": np.array([self.position, self.object, self.target, self.holding], dtype=np.float32),
            "simulator": np.array([self.velocity, *self.queue], dtype=np.float32),
        }

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return draw(self) if self.render_mode == "rgb_array" else None


def draw(env: GripperEnv) -> np.ndarray:
    """Return a side view (height, width, 3): the gripper in grey, the object in orange and the target in green."""
    frame = np.full((FRAME_HEIGHT, FRAME_WIDTH, 3), 250, dtype=np.uint8)
    x = np.linspace(-RAIL_END - 0.25, RAIL_END + 0.25, FRAME_WIDTH)
    from_gripper = np.abs(x - env.position)
    half_gap, lift = (0.08, 12) if env.holding else (REACH, 0)
    frame[20:24] = frame[108:] = 190  # The rail and the floor
    frame[108:116, np.abs(x - env.target) < REACH] = (0, 158, 115)
    frame[90 - lift : 108 - lift, np.abs(x - env.object) < 0.08] = (213, 94, 0)
    frame[14:30, from_gripper < 0.12] = frame[30:66, from_gripper < 0.03] = 70  # The carriage and the arm
    frame[66:72, from_gripper < half_gap] = frame[66:94, np.abs(from_gripper - half_gap - 0.02) <= 0.02] = 70  # The hand
    return frame
