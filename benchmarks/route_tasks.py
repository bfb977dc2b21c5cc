"""
The tasks of routes.py. Each has several routes that are equally good, by symmetry, and some have a worse one too.

An episode's last ``info["route"]`` is the number of the route by which it succeeded, or None. Setting ``closed`` to such
a number blocks that route.
"""

from itertools import product
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco.reacher_v5 import ReacherEnv
from mode_tasks import Step, box

from sb3_maxent.envs.multigoal import GOALS, MultiGoalEnv

Reset = tuple[np.ndarray, dict[str, Any]]


class Block(NamedTuple):
    """The points between two corners."""

    low: Any
    high: Any

    def holds(self, points: np.ndarray) -> np.ndarray:
        return ((self.low <= points) & (points <= self.high)).all(-1)


class Ball(NamedTuple):
    center: Any
    radius: float

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.center, axis=-1) < self.radius


class Course(gym.Env):
    """
    A point moves to the nearest goal, through one of several gates. A move that touches an obstacle is not made, and costs 1.

    Each step costs the distance to that goal, and a step through a toll gate costs ``toll`` more.
    """

    start: Any
    goals: tuple[Ball, ...]
    gates: tuple[Block | Ball, ...]
    obstacles: tuple[Block | Ball, ...] = ()
    toll_gate: int | None = None
    toll, scale, ends_at_goal = 0.0, 1.0, True
    closed: int | None = None

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-2, 2, (len(self.start),), np.float32)

    def move(self, action: np.ndarray) -> np.ndarray:
        return 0.25 * action

    def cost(self) -> float:
        return min(float(np.linalg.norm(self.position - goal.center)) for goal in self.goals)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.position, self.route = np.array(self.start, float), None
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        way = np.linspace(self.position, np.clip(self.position + self.move(action), -2, 2), 16)
        passed = next((number for number, gate in enumerate(self.gates) if gate.holds(way).any()), None)
        collides = any(each.holds(way).any() for each in self.obstacles) or (passed is not None and passed == self.closed)
        pays = passed is not None and passed == self.toll_gate
        if not collides:
            self.position, self.route = way[-1], self.route if passed is None else passed
        arrived = any(goal.holds(self.position) for goal in self.goals)
        reward = -self.scale * (self.cost() + collides + self.toll * pays)
        info = {"route": self.route if arrived else None}
        return self.position.astype(np.float32), reward, arrived and self.ends_at_goal, False, info


class Pillar(Course):
    """Left or right around a pillar."""

    action_space = box(2)
    start, goals, obstacles = (0, -1), (Ball((0, 1), 0.25),), (Ball((0, 0), 0.5),)
    gates = (Block((-2, -0.05), (0, 0.05)), Block((0, -0.05), (2, 0.05)))


class Grid(Pillar):
    """The same with eight discrete moves, and tiny rewards."""

    action_space, scale = gym.spaces.Discrete(8), 0.01
    MOVES = 0.25 * np.array([move for move in product((-1, 0, 1), repeat=2) if any(move)])

    def move(self, action: np.ndarray) -> np.ndarray:
        return self.MOVES[action]


class River(Course):
    """A boat drifts ahead, and steers into one of three channels. The middle one takes a toll. Rewards are huge."""

    action_space, scale, toll_gate, toll = box(1), 1000.0, 2, 1.5
    CENTERS, HALF_WIDTH = (-0.8, 0.8, 0.0), 0.25
    start, goals = (0, -1.5), (Ball((0, 101.2), 100),)  # so large that its edge is a finishing line

    def __init__(self) -> None:
        super().__init__()
        self.gates = tuple(Block((x - self.HALF_WIDTH, -0.35), (x + self.HALF_WIDTH, 0.35)) for x in self.CENTERS)
        edges = sorted([-2, 2, *(x + side * self.HALF_WIDTH for x in self.CENTERS for side in (-1, 1))])
        self.obstacles = tuple(Block((left, -0.35), (right, 0.35)) for left, right in np.reshape(edges, (-1, 2)))

    def move(self, action: np.ndarray) -> np.ndarray:
        return np.array([0.4 * action[0], 0.3])

    def cost(self) -> float:
        return 1.0


class Hexagon(Course):
    """Six discrete moves on a triangular grid, and three goals."""

    action_space, scale = gym.spaces.Discrete(6), 10.0
    MOVES = 0.25 * np.stack([np.cos(np.arange(6) * np.pi / 3), np.sin(np.arange(6) * np.pi / 3)], axis=1)
    start, goals = (0, 0), tuple(Ball(center, 0.2) for center in 6 * MOVES[::2])
    gates = tuple(Ball(goal.center, 0.4) for goal in goals)

    def move(self, action: np.ndarray) -> np.ndarray:
        return self.MOVES[action]


class Windows(Course):
    """A drone flies through one of four windows in a wall. Rewards are tiny."""

    action_space, scale = box(3), 0.01
    start, goals = (0, 0, -1), (Ball((0, 0, 1), 0.3),)
    gates = tuple(Block((x - 0.8, y - 0.8, -0.05), (x + 0.8, y + 0.8, 0.05)) for x, y in product((-1.2, 1.2), repeat=2))
    obstacles = (Block((-2, -0.4, -0.05), (2, 0.4, 0.05)), Block((-0.4, -2, -0.05), (0.4, 2, 0.05)))


class Thrusters(Course):
    """Eight thrusters push a puck, which has to stay on one of four pads. No episode ends early."""

    action_space, scale, ends_at_goal = box(8), 100.0, False
    DIRECTIONS = np.stack([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)])
    start, goals = (0, 0), tuple(Ball(center, 0.3) for center in 1.3 * DIRECTIONS.T[::2])
    gates = tuple(Ball(goal.center, 0.5) for goal in goals)

    def move(self, action: np.ndarray) -> np.ndarray:
        return 0.05 * self.DIRECTIONS @ action


class Goals(MultiGoalEnv):
    """MultiGoal, whose routes are its goals."""

    closed: int | None = None

    def step(self, action: np.ndarray) -> Step:
        if self.closed is not None and Ball(GOALS[self.closed], 2.0).holds(self.position + action):
            action = np.zeros_like(action)
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated, {"route": info.get("goal")}


class Elbow(ReacherEnv):
    """MuJoCo's two-link arm starts straight, and reaches a target on its own line with the elbow bent to either side."""

    TARGET, REACH = (0.12, 0.0), 0.03
    closed: int | None = None

    def reset_model(self) -> np.ndarray:
        self.model.jnt_range[1] = {None: (-3, 3), 0: (0, 3), 1: (-3, 0)}[self.closed]
        self.set_state(np.array([0, 0, *self.TARGET]), np.zeros(self.model.nv))
        return self._get_obs()

    def step(self, action: np.ndarray) -> Step:
        obs, reward, terminated, truncated, _ = super().step(action)
        has_reached = np.linalg.norm(self.get_body_com("fingertip") - self.get_body_com("target")) < self.REACH
        return obs, reward, terminated, truncated, {"route": int(self.data.qpos[1] > 0) if has_reached else None}


class Task(NamedTuple):
    """
    :param env: The env's class
    :param horizon: The time limit
    :param n_equal: How many of its routes, from the first on, are equally good
    :param n_steps: The length of a run
    """

    env: type[gym.Env]
    horizon: int
    n_equal: int
    n_steps: int

    def make(self) -> gym.Env:
        return gym.wrappers.TimeLimit(self.env(), self.horizon)


TUNING = {
    "pillar": Task(Pillar, 40, 2, 20_000),
    "multigoal": Task(Goals, 30, 4, 20_000),
    "river": Task(River, 30, 2, 20_000),
    "grid": Task(Grid, 40, 2, 20_000),
    "windows": Task(Windows, 40, 4, 30_000),
    "thrusters": Task(Thrusters, 25, 4, 30_000),
}
# No setting may be tuned on these.
HELD_OUT = {
    "elbow": Task(Elbow, 50, 2, 30_000),
    "hexagon": Task(Hexagon, 30, 3, 20_000),
}
TASKS = TUNING | HELD_OUT
