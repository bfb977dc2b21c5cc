"""Importing this package registers its environments with Gymnasium, under ``MaxEnt/``. Each is loaded when first made."""

import gymnasium as gym

gym.register("MaxEnt/MultiGoal-v0", entry_point="sb3_maxent.envs.multigoal:MultiGoalEnv", max_episode_steps=30)
