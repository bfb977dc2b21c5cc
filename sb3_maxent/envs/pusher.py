"""The planar pusher of Haarnoja et al. (2018), "Composable Deep Reinforcement Learning for Robotic Manipulation"."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.utils import EzPickle

from sb3_maxent.checks import check_number

MODEL_FILE = Path(__file__).parent / "assets" / "pusher.xml"
SUBSTEPS = 5
MAX_TORQUE = 3.0
N_JOINTS = 3
JOINT_NOISE = 0.1
SHOULDER_LIMIT = 2.5
PUCK_LOW, PUCK_HIGH = (0.3, -1.0), (1.0, -0.4)
# As in the paper's code, the puck never starts in the corner that is farthest from the arm.
FAR_CORNER, FAR_CORNER_RADIUS = (1.0, -1.0), 0.45
GOAL_RADIUS = 0.17


class PusherEnv(MujocoEnv, EzPickle):
    """
    An arm with three joints and a fork pushes a puck to a point, or to a line.

    The observation holds the joints' angles and velocities, and the positions (x, y, z) of the fork and the puck.
    ``info`` has the ``"puck"``'s (x, y), its ``"goal_distance"``, and ``"is_success"``: whether that is below 0.17.

    :param goal: Where the puck should go, as (x, y). An entry ``"any"`` leaves that axis free.
    :param torque_cost: Weight of the squared torques, which reach 3
    :param reach_cost: Weight of the distance from the fork to the puck
    :param start_turn: Arm and puck start turned clockwise about the post, by a random angle of up to this many radians
    :param kwargs: Arguments of Gymnasium's ``MujocoEnv``, such as ``render_mode`` and ``width``
    """

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        goal: Sequence[float | str] = (0.0, -1.0),
        torque_cost: float = 0.002,
        reach_cost: float = 0.3,
        start_turn: float = 0.0,
        **kwargs: Any,
    ) -> None:
        EzPickle.__init__(self, goal, torque_cost, reach_cost, start_turn, **kwargs)
        self.goal, self.goal_axes = parse_goal(goal)
        self.torque_cost = check_number("torque_cost", torque_cost, 0)
        self.reach_cost = check_number("reach_cost", reach_cost, 0)
        self.start_turn = check_number("start_turn", start_turn, 0, SHOULDER_LIMIT - JOINT_NOISE)
        if "camera_id" not in kwargs:
            kwargs.setdefault("camera_name", "above")
        MujocoEnv.__init__(self, str(MODEL_FILE), SUBSTEPS, spaces.Box(-np.inf, np.inf, (12,), np.float64), **kwargs)
        marker = self.model.site("goal_" + "".join(np.array(["x", "y"])[self.goal_axes]))
        marker.pos[:2], marker.rgba[3] = self.goal, 1.0
        # MuJoCo ignores the position of a site that it found to share a frame with its body.
        marker.sameframe[:] = 0

    def reset_model(self) -> np.ndarray:
        angles = self.np_random.uniform(-JOINT_NOISE, JOINT_NOISE, N_JOINTS)
        puck = self.np_random.uniform(PUCK_LOW, PUCK_HIGH)
        while np.linalg.norm(puck - FAR_CORNER) < FAR_CORNER_RADIUS:
            puck = self.np_random.uniform(PUCK_LOW, PUCK_HIGH)
        turn = self.np_random.uniform(0, self.start_turn)
        angles[0] -= turn
        puck = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) @ puck
        self.set_state(np.concatenate([angles, puck]), np.zeros(self.model.nv))
        return self._observation()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:  # type: ignore[override]
        action = np.clip(action, -1.0, 1.0)
        # As in the paper, the reward is that of the state in which the action is taken.
        reach = np.linalg.norm(self.get_body_com("fork") - self.get_body_com("puck"))
        reward = -self._goal_distance() - self.reach_cost * reach - self.torque_cost * np.square(MAX_TORQUE * action).sum()
        self.do_simulation(action, self.frame_skip)
        # A step leaves the bodies' positions one substep behind the joints'.
        mujoco.mj_kinematics(self.model, self.data)
        if self.render_mode == "human":
            self.render()
        distance = self._goal_distance()
        info = {"puck": self.data.qpos[N_JOINTS:].copy(), "goal_distance": distance, "is_success": distance < GOAL_RADIUS}
        return self._observation(), float(reward), False, False, info

    def _goal_distance(self) -> float:
        return float(np.linalg.norm((self.data.qpos[N_JOINTS:] - self.goal)[self.goal_axes]))

    def _observation(self) -> np.ndarray:
        joints = self.data.qpos[:N_JOINTS], self.data.qvel[:N_JOINTS]
        return np.concatenate([*joints, self.get_body_com("fork"), self.get_body_com("puck")])


def parse_goal(goal: Any) -> tuple[np.ndarray, np.ndarray]:
    """The goal's position, with 0 on a free axis, and which of the two axes count."""
    if not isinstance(goal, Sequence | np.ndarray) or isinstance(goal, str) or len(goal) != 2:
        raise ValueError(f"goal must be a pair such as (-1, -1) or (-1, 'any'), not {goal!r}.")
    axes = np.array([str(entry).strip().lower() != "any" for entry in goal])
    if not axes.any():
        raise ValueError("goal is 'any' on both axes, so there is nowhere to push the puck. Give a number for x or y.")
    name = "An entry of goal, unless 'any',"
    return np.array([check_number(name, entry) if counts else 0.0 for entry, counts in zip(goal, axes, strict=True)]), axes
