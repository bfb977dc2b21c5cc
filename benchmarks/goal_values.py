"""
Train VDS in a point maze, and compare its ensemble's values at the start with the exact ones, four times on the way.

"optimal" is the return of the shortest way, and "actual" that of the policy. "missed" is the share of goals that the policy
does not reach, and "missed, chosen" that of the goals which the curriculum would draw.

    python benchmarks/goal_values.py --env MaxEnt/MazeA-v0 --seed 0
"""

import argparse
import tempfile

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from rl_zoo3.exp_manager import ExperimentManager
from scipy import ndimage
from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps

from sb3_maxent import VDS
from sb3_maxent.envs.goal_maze import N_SUB_MOVES, SUB_MOVE_LENGTH, GoalMazeEnv, pixel_positions, to_cells

N_GOALS = 300
N_CHECKS = 4


def fewest_steps(maze: GoalMazeEnv, goals: np.ndarray) -> np.ndarray:
    """The steps of the shortest way to each goal, by a flood over pixels that are one sub-move wide. It is inf without one."""
    size = round(2 / (SUB_MOVE_LENGTH * maze.scale))
    pixels = pixel_positions(size)
    is_free = ~maze.walls[to_cells(pixels, len(maze.walls))]
    flooded, steps = np.zeros_like(is_free), np.full(is_free.shape, np.inf)
    flooded[to_cells(maze.start, size)] = True
    step = 0
    while (is_new := flooded & np.isinf(steps)).any():
        steps[is_new] = step
        step += 1
        flooded = ndimage.binary_dilation(flooded, np.ones((3, 3)), N_SUB_MOVES, is_free)
    return np.array([steps[maze.compute_reward(pixels, goal, None) == 0].min() for goal in goals])


def play(model: VDS, env_id: str, goals: np.ndarray) -> np.ndarray:
    """The rewards of a deterministic episode for each goal, (steps, goals)."""
    mazes, rewards = [gym.make(env_id).unwrapped for _ in goals], []
    for maze, goal in zip(mazes, goals, strict=True):
        maze.set_goal(goal)
    for _ in range(gym.spec(env_id).max_episode_steps):
        positions = np.array([maze.position for maze in mazes], dtype=np.float32)
        actions, _ = model.predict(
            dict(observation=positions, achieved_goal=positions, desired_goal=goals), deterministic=True
        )
        rewards.append([maze.step(action)[1] for maze, action in zip(mazes, actions, strict=True)])
    return np.array(rewards)


def compare(model: VDS, env_id: str) -> dict[str, float]:
    maze, gamma = gym.make(env_id).unwrapped, model.gamma
    maze.reset(seed=0)
    goals = maze.sample_goals(N_GOALS)
    optimal = -(1 - gamma ** (fewest_steps(maze, goals) - 1).clip(0)) / (1 - gamma)
    rewards = play(model, env_id, goals)
    # The last reward stands for all later ones.
    actual = gamma ** np.arange(len(rewards)) @ rewards + gamma ** len(rewards) * rewards[-1] / (1 - gamma)
    values = model.ensemble_values({"observation": maze.start, "achieved_goal": maze.start}, goals)
    means, spreads, is_missed = values.mean(0), values.std(0), rewards[-1] < 0
    return {
        "step": model.num_timesteps,
        "error to optimal": np.abs(means - optimal).mean(),
        "error to actual": np.abs(means - actual).mean(),
        "bias": (means - actual).mean(),
        "correlation": np.corrcoef(means, optimal)[0, 1],
        "missed": is_missed.mean(),
        "missed, chosen": np.average(is_missed, weights=spreads),
    }


def measure(env_id: str, seed: int, hindsight: bool) -> pd.DataFrame:
    rows = []

    def check(*_: object) -> bool:
        rows.append(compare(model, env_id))
        return True

    with tempfile.TemporaryDirectory() as logs:
        options = dict(hyperparams=dict(ensemble_hindsight=hindsight), seed=seed, eval_freq=-1, device="cpu", verbose=0)
        manager = ExperimentManager(argparse.Namespace(), "vds", env_id, logs, **options)
        model: VDS = manager.setup_experiment()[0]
        model.learn(manager.n_timesteps, EveryNTimesteps(manager.n_timesteps // N_CHECKS, ConvertCallback(check)))
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", default="MaxEnt/MazeA-v0")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    th.set_num_threads(1)
    runs = {hindsight: measure(args.env, args.seed, hindsight).set_index("step") for hindsight in (False, True)}
    print(pd.concat(runs, names=["ensemble_hindsight"]).round(2).to_string())


if __name__ == "__main__":
    main()
