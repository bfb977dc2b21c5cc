"""Importing this package registers its environments with Gymnasium, under ``MaxEnt/``. Each is loaded when first made."""

from typing import Any

import gymnasium as gym


def _register(name: str, entry_point: str, horizon: int, **kwargs: Any) -> None:
    gym.register(f"MaxEnt/{name}-v0", entry_point=f"{__name__}.{entry_point}", max_episode_steps=horizon, kwargs=kwargs)


_register("MultiGoal", "multigoal:MultiGoalEnv", 30)
_register("Pusher", "pusher:PusherEnv", 300)
_register("Gripper", "gripper:GripperEnv", 60)
_register("MultiDirectionPoint", "point_mass:MultiDirectionPointEnv", 50)
_register("CrossMazePoint", "point_mass:CrossMazePointEnv", 150)
_register("MultiDirectionSwimmer", "locomotion:MultiDirectionSwimmerEnv", 1000)
_register("MultiDirectionAnt", "locomotion:MultiDirectionAntEnv", 1000)
_register("MultiDirectionHumanoid", "locomotion:MultiDirectionHumanoidEnv", 1000)
_register("CrossMazeAnt", "maze_ant:CrossMazeAntEnv", 1000)
_register("MazeA", "goal_maze:GoalMazeEnv", 50, layout="A")
_register("MazeB", "goal_maze:GoalMazeEnv", 50, layout="B")
_register("MazeC", "goal_maze:GoalMazeEnv", 50, layout="C")
_register("MazeLarge", "goal_maze:GoalMazeEnv", 120, layout="Large")
