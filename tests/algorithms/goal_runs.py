"""Tiny goal tasks and models. ``python -m tests.algorithms.goal_runs FOLDER`` finishes the runs that are in the folder."""

import json
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_maxent import VDS
from sb3_maxent.saving.plain_data import fingerprint

HORIZON = 5
OWN_GOAL = -3.0
N_BEFORE, N_AFTER = 36, 36


class Line(gym.Env):
    """A user's goal env. Its own episodes all have ``OWN_GOAL``, and its candidates are 1, 2 and 3."""

    restore_from_checkpoint = True

    def __init__(self, action_space=None, rewards=(-1.0, 0.0), terminates=False):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(-np.inf, np.inf, (1,), np.float64) for key in keys})
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.rewards, self.terminates = rewards, terminates

    def sample_goals(self, n):
        return 1.0 + np.arange(n)[:, None] % 3

    def set_goal(self, goal):
        self.goal = goal

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.where(abs(achieved_goal - desired_goal)[..., 0] < 0.5, self.rewards[1], self.rewards[0])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal, self.n_steps = self.np_random.normal(size=1), np.array([OWN_GOAL]), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.n_steps = self.position + action, self.n_steps + 1
        reward, is_over = float(self.compute_reward(self.position, self.goal, {})), self.n_steps == HORIZON
        return self.observe(), reward, is_over and self.terminates, is_over, {"goal": self.goal[0], "success": True}

    def observe(self):
        return {"observation": self.position.copy(), "achieved_goal": self.position.copy(), "desired_goal": self.goal.copy()}


def tiny_vds(env=None, policy="MultiInputPolicy", **kwargs):
    tiny = dict(learning_starts=10, batch_size=8, buffer_size=200, n_candidates=6, ensemble_delay=2, seed=0, device="cpu")
    return VDS(policy, env or Line(), **{**tiny, "policy_kwargs": dict(net_arch=[8]), **kwargs})


def short_maze():
    return gym.make("MaxEnt/MazeA-v0", max_episode_steps=HORIZON)


def in_subprocesses(make_env, n_envs=2):
    quickest = dict(start_method="fork" if sys.platform == "linux" else "spawn")
    return make_vec_env(make_env, n_envs, vec_env_cls=SubprocVecEnv, vec_env_kwargs=quickest)


RUNS = {
    "one-env": lambda: (short_maze(), {}),
    "wrapped-ring": lambda: (make_vec_env(short_maze, 3), dict(buffer_size=24, disagreement="variance", ensemble_delay=5)),
    "normalized-subprocesses": lambda: (VecNormalize(in_subprocesses(short_maze)), {}),
    "uniform": lambda: (make_vec_env(short_maze, 3), dict(disagreement="uniform")),
    "motion": lambda: (make_vec_env(short_maze, 3), dict(replay_buffer_kwargs=dict(motion_share=0.8))),
    "discrete": lambda: (make_vec_env(lambda: Line(spaces.Discrete(2)), 3), {}),
}


def outcome(model):
    """A hash of every weight, optimizer state and stored goal."""
    model.env.close()
    parameters = model.get_parameters()
    optimizers = [sorted(value["state"].items()) for name, value in sorted(parameters.items()) if name.endswith("optimizer")]
    moments = [[state["exp_avg"] for _, state in optimizer] for optimizer in optimizers]
    return fingerprint([parameters["policy"], parameters["ensemble"], moments, model.replay_buffer.observations])


def finish(folder):
    model = VDS.load_checkpoint(folder, env=RUNS[folder.name]()[0], device="cpu")
    return outcome(model.learn(N_AFTER, reset_num_timesteps=False))


if __name__ == "__main__":
    warnings.filterwarnings("error", ".*new episode")
    print(json.dumps({folder.name: finish(folder) for folder in Path(sys.argv[1]).iterdir()}))
