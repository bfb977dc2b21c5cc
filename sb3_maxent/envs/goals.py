"""Draw and set the goals of a goal env: through its own two methods, or in the way that gymnasium-robotics' tasks need."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

REQUIREMENT = (
    "Choosing goals needs a goal env with two methods: sample_goals(n), which draws n goals from the env's own distribution, "
    "and set_goal(goal), which replaces the goal of the current episode. See docs/algorithms/vds.md."
)
GoalObservation = dict[str, np.ndarray]


class GoalMethods(NamedTuple):
    """Both are called right after a reset."""

    sample_goals: Callable[[int], np.ndarray]
    set_goal: Callable[[np.ndarray], None]


def check_goal_space(space: spaces.Space) -> None:
    """Refuse observations that hold no goal."""
    if not (isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space)):
        raise ValueError(
            f"The observations must be a Dict with 'achieved_goal' and 'desired_goal', not {space}. {REQUIREMENT}"
        )


def check_goal_env(env: gym.Env) -> None:
    """Refuse an env whose goals cannot be chosen, or whose rewards cannot be recomputed in hindsight."""
    _goal_methods(env)
    if not env.has_wrapper_attr("compute_reward"):
        raise ValueError(
            f"{type(env.unwrapped).__name__} lacks compute_reward(achieved_goal, desired_goal, info), which hindsight replay "
            "calls with batches of goals."
        )


def sample_goals(env: gym.Env, n: int) -> np.ndarray:
    """Return up to ``n`` candidates for the episode that has just begun, along the first axis."""
    goals = np.asarray(_goal_methods(env).sample_goals(n))
    shape = env.observation_space["desired_goal"].shape  # type: ignore[index]
    if goals.ndim == 0 or len(goals) == 0 or goals.shape[1:] != shape:
        raise ValueError(f"sample_goals({n}) must return an array of shape {(n, *shape)}, not {goals.shape}.")
    if not np.isfinite(goals).all():
        raise ValueError(f"sample_goals({n}) returned goals that are not finite.")
    return goals


def set_goal(env: gym.Env, goal: np.ndarray) -> None:
    """Replace the goal of the episode that has just begun."""
    _goal_methods(env).set_goal(goal.copy())


def _goal_methods(env: gym.Env) -> GoalMethods:
    missing = [name for name in GoalMethods._fields if not env.has_wrapper_attr(name)]
    if not missing:
        return GoalMethods(*map(env.get_wrapper_attr, GoalMethods._fields))
    task = env.unwrapped
    # By name, so that gymnasium-robotics need not be installed.
    families = {parent.__name__ for parent in type(task).__mro__ if parent.__module__.startswith("gymnasium_robotics.")}
    if "BaseRobotEnv" in families:
        return GoalMethods(partial(_sample_robot_goals, task), partial(setattr, task, "goal"))
    if "MazeEnv" in families:
        return GoalMethods(partial(_sample_maze_goals, task), partial(_set_maze_goal, task))
    raise ValueError(f"{type(task).__name__} lacks {' and '.join(missing)}. {REQUIREMENT}")


def _sample_robot_goals(task: Any, n: int) -> np.ndarray:
    return np.array([task._sample_goal() for _ in range(n)])


def _sample_maze_goals(task: Any, n: int) -> np.ndarray:
    centres = [task.generate_target_goal() for _ in range(n)]
    # The task itself never puts the goal into the start's cell.
    elsewhere = [centre for centre in centres if np.linalg.norm(centre - task.reset_pos) > 0.5 * task.maze.maze_size_scaling]
    return np.array([task.add_xy_position_noise(centre) for centre in elsewhere] or [task.goal])


def _set_maze_goal(task: Any, goal: np.ndarray) -> None:
    task.goal = goal
    task.update_target_site_pos()
