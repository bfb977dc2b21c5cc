"""The ant in the cross maze (Haarnoja et al., 2018)."""

from typing import Any

import mujoco
import numpy as np
from gymnasium.utils import EzPickle

from sb3_maxent.envs.cross_maze import GOAL_RADIUS, WALLS, CrossMazeTask, Step
from sb3_maxent.envs.locomotion import MultiDirectionAntEnv

FROM_ABOVE = {"type": mujoco.mjtCamera.mjCAMERA_FREE, "lookat": np.array([5.75, 0, 0]), "distance": 23.0, "elevation": -75.0}


class CrossMazeAntEnv(CrossMazeTask, MultiDirectionAntEnv):  # type: ignore[misc]
    """
    The ant must reach a goal without leaving its healthy range of heights. Its observation is the multi-direction ant's,
    followed by its position and a random goal's.

    :param goal: ``"bottom"``, ``"top"``, ``"right"``, or ``"random"`` for one of them in each episode
    :param goal_reward: The only reward, paid on reaching the goal, which ends the episode
    :param kwargs: The arguments of Gymnasium's ``Ant-v5``
    """

    def __init__(self, goal: str = "right", goal_reward: float = 1000.0, **kwargs: Any) -> None:
        self._set_task(goal, goal_reward)
        super().__init__(observe_position=True, **({"default_camera_config": FROM_ABOVE} | kwargs))
        EzPickle.__init__(self, goal, goal_reward, **kwargs)

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        spec = mujoco.MjSpec.from_file(self.fullpath)
        for x, y, *half_sizes in WALLS:
            # The ant's geoms have no affinity of their own, so the walls need one.
            box = dict(type=mujoco.mjtGeom.mjGEOM_BOX, pos=[x, y, 0.5], size=[*half_sizes, 1], conaffinity=1)
            spec.worldbody.add_geom(**box, rgba=[0.35, 0.4, 0.5, 1])
        disc = dict(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=[GOAL_RADIUS, 0.02, 0], rgba=[0, 0.62, 0.45, 0.8])
        spec.worldbody.add_body(name="goal", mocap=True).add_site(**disc)
        view = spec.visual.global_
        view.offwidth, view.offheight = max(view.offwidth, self.width), max(view.offheight, self.height)
        model = spec.compile()
        return model, mujoco.MjData(model)

    def reset_model(self) -> np.ndarray:
        self._draw_goal()
        self.data.mocap_pos[0, :2] = self.goal
        return super().reset_model()

    def step(self, action: np.ndarray) -> Step:  # type: ignore[override]
        obs, _, has_fallen, truncated, info = super().step(action)
        reward, reached, verdict = self._judge(self._center_of_mass()[:2])
        return obs, reward, has_fallen or reached, truncated, info | verdict

    def _get_obs(self) -> np.ndarray:
        return np.concatenate([super()._get_obs(), self._observed_goal()])
