"""Gymnasium's swimmer, ant and humanoid, rewarded for speed in any direction (Haarnoja et al., 2017 and 2018)."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.humanoid_v5 import HumanoidEnv
from gymnasium.envs.mujoco.swimmer_v5 import SwimmerEnv
from gymnasium.utils import EzPickle

from sb3_maxent.checks import check_flag


class RewardWeights(NamedTuple):
    """r = speed + survival - ½ (control ‖a‖² + contact ‖clip(f, -1, 1)‖² + bounce v_z²), with a scaled to [-1, 1]."""

    survival: float
    control: float
    contact: float
    bounce: float


class MultiDirectionEnv(MujocoEnv):
    """
    Replaces the reward of the Gymnasium task that follows it among a subclass's bases. Its termination rule stays.

    :param observe_position: Whether x and y are appended to the observation. They come last, so that a level trained without
        them can lie under one that is trained with them.
    :param kwargs: The arguments of the Gymnasium task
    """

    weights: ClassVar[RewardWeights]
    body_settings: ClassVar[dict[str, Any]] = {}

    def __init__(self, observe_position: bool = False, **kwargs: Any) -> None:
        self.observe_position = check_flag("observe_position", observe_position)
        super().__init__(**(self.body_settings | kwargs))
        EzPickle.__init__(self, observe_position, **kwargs)  # type: ignore[arg-type]
        self.observation_space = spaces.Box(-np.inf, np.inf, shape=self._get_obs().shape, dtype=np.float64)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:  # type: ignore[override]
        before = self._center_of_mass()
        obs, _, terminated, truncated, body_info = super().step(action)
        velocity = (self._center_of_mass() - before) / self.dt
        scaled_action = np.clip(action / self.model.actuator_ctrlrange[:, 1], -1, 1)
        cost = (
            self.weights.control * np.square(scaled_action).sum()
            + self.weights.contact * np.square(self.data.cfrc_ext.clip(-1, 1)).sum()
            + self.weights.bounce * velocity[2] ** 2
        )
        info = {key: value for key, value in body_info.items() if not key.startswith("reward_")}
        return obs, float(self._speed(velocity) + self.weights.survival - cost / 2), terminated, truncated, info

    def _center_of_mass(self) -> np.ndarray:
        return self.data.subtree_com[1].copy()

    def _speed(self, velocity: np.ndarray) -> float:
        return np.hypot(*velocity[:2])

    def _get_obs(self) -> np.ndarray:
        body = super()._get_obs()  # type: ignore[misc]
        return np.concatenate([body, self.data.qpos[:2]]) if self.observe_position else body


class MultiDirectionSwimmerEnv(MultiDirectionEnv, SwimmerEnv):  # type: ignore[misc]
    """As in the papers, only the forward half-plane pays: speed counts against a swimmer that moves backwards."""

    weights = RewardWeights(survival=0.0, control=1e-2, contact=0.0, bounce=0.0)

    def _speed(self, velocity: np.ndarray) -> float:
        return np.copysign(super()._speed(velocity), velocity[0])


class MultiDirectionAntEnv(MultiDirectionEnv, AntEnv):  # type: ignore[misc]
    """The ant observes its joints and velocities, without the contact forces."""

    weights = RewardWeights(survival=0.05, control=1e-2, contact=1e-3, bounce=0.0)
    body_settings: ClassVar[dict[str, Any]] = {"include_cfrc_ext_in_observation": False}


class MultiDirectionHumanoidEnv(MultiDirectionEnv, HumanoidEnv):  # type: ignore[misc]
    """The humanoid also pays for bouncing."""

    weights = RewardWeights(survival=0.2, control=1e-3, contact=1e-5, bounce=1e-2)
