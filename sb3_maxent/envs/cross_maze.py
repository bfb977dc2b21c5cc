"""The cross maze of Haarnoja et al. (2018): its shape, its three goals, and the task of reaching one."""

from typing import Any

import numpy as np

from sb3_maxent.checks import check_choice, check_number

# The free space is the union of two corridors: (corridor, low or high corner, xy).
CORRIDORS = np.array([[[-1.5, -2.0], [13.0, 2.0]], [[4.0, -7.0], [8.0, 7.0]]])
# The boxes around it: centre x, centre y, half-width, half-depth.
WALLS = np.array(
    [(x, sign * y, 3, 0.5) for x, y in ((1, 2.5), (11, 2.5), (6, 7.5)) for sign in (-1, 1)]
    + [(x, y, 0.5, 3) for x, y in ((-2, 0), (13.5, 0), (3.5, -5), (3.5, 5), (8.5, -5), (8.5, 5))]
)
GOALS = {"bottom": (6.0, -6.0), "top": (6.0, 6.0), "right": (12.0, 0.0)}
GOAL_RADIUS = 2.0
Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def is_free(positions: np.ndarray) -> np.ndarray:
    """Whether positions (..., 2) lie inside the maze."""
    points = positions[..., None, :]
    return np.asarray(((CORRIDORS[:, 0] <= points) & (points <= CORRIDORS[:, 1])).all(-1).any(-1))


class CrossMazeTask:
    """The part of an environment that keeps a goal, and pays for reaching it and for nothing else."""

    np_random: np.random.Generator

    def _set_task(self, goal: str, goal_reward: float) -> None:
        self.goal_name = check_choice("goal", goal, [*GOALS, "random"])
        self.goal_reward = check_number("goal_reward", goal_reward)
        self.goal = np.array(GOALS.get(self.goal_name, (0.0, 0.0)))

    def _draw_goal(self) -> None:
        if self.goal_name == "random":
            self.goal = self.np_random.choice(np.array(list(GOALS.values())))

    def _observed_goal(self) -> np.ndarray:
        """A fixed goal is not observed."""
        return self.goal if self.goal_name == "random" else np.empty(0)

    def _judge(self, position: np.ndarray) -> tuple[float, bool, dict[str, Any]]:
        """The reward, whether the goal is reached, and the step's ``info``."""
        distance = float(np.linalg.norm(position - self.goal))
        reached = distance < GOAL_RADIUS
        return self.goal_reward * reached, reached, {"is_success": reached, "distance_to_goal": distance}
