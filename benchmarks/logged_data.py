"""
Learning from logged data: offline and then online, with a sparse reward, and by imitation.

    python benchmarks/logged_data.py --tasks Pendulum-v1 --contestants data random sqil

The data is collected here, into logs/data, and is not D4RL's. The contestant `data` is the policy that made it. Runs that
benchmarks/results/logged_data.csv holds are skipped. Without --contestants, this prints the table.
"""

import argparse
from pathlib import Path
from typing import Any

import curves
import gymnasium as gym
import numpy as np
import pandas as pd

from sb3_maxent import SAC
from sb3_maxent.datasets import record, save_dataset

RUNS = Path(__file__).parent / "results" / "logged_data.csv"
DATA = Path("logs/data")
DATA_SEED = 1000
HALF_TRAINED = curves.SHORT_CHEETAH | {"n_timesteps": 40_000}


def balance(obs: np.ndarray) -> int:
    return int(obs @ [0.1, 0.3, 3, 1] > 0)


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pump the energy to that of the upright pendulum, and catch it there."""
    cos, sin, speed = obs
    energy = speed**2 / 2 + 15 * (cos - 1)
    return np.float32([-10 * sin - 2 * speed if cos > 0.9 else -energy * np.copysign(1, speed)]).clip(-2, 2)


def rock(obs: np.ndarray) -> np.ndarray:
    return np.float32([np.copysign(0.8, obs[1])])


class Arrival(gym.Wrapper):
    """Reports an episode that terminates as a success."""

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated, info | {"is_success": terminated}


OFFLINE = curves.SHORT_CHEETAH | {"n_timesteps": 20_000, "offline_updates": "all"}
ARRIVAL = {"env_wrapper": f"{__name__}.Arrival"}
# Task -> its scripted controller or None, the size of its data, and each contestant's algorithm and changes to the settings
TASKS: dict[str, tuple[Any, dict[str, int], dict[str, tuple[str, dict[str, Any]]]]] = {
    "HalfCheetah-v5": (
        None,
        {"n_steps": 100_000},
        {"cql": ("cql", {}), "cloning": ("sac_maxent", OFFLINE | {"bc_updates": 20_000}), "sac": ("sac_maxent", OFFLINE)},
    ),
    "MountainCarContinuous-v0": (
        rock,
        {"n_episodes": 25},
        {"rlpd": ("rlpd", ARRIVAL), "sac": ("rlpd", ARRIVAL | {"dataset": None})},
    ),
    "CartPole-v1": (balance, {"n_episodes": 5}, {"sqil": ("sqil", {})}),
    "Pendulum-v1": (swing_up, {"n_episodes": 5}, {"sqil": ("sqil", {})}),
}


def n_episodes(task: str) -> int:
    return 5 if task == "HalfCheetah-v5" else 50


def controller(task: str, deterministic: bool) -> Any:
    """The function from raw observations to actions that makes a task's data."""
    if script := TASKS[task][0]:
        return script
    if not (path := DATA / f"{task}.zip").exists():
        curves.train("sac_maxent", task, DATA_SEED, HALF_TRAINED, 1, 1)[0].save(path)
    model = SAC.load(path)
    return lambda obs: model.predict(model.owners.collector.normalized(obs), deterministic=deterministic)[0]


def dataset(task: str) -> str:
    if not (path := DATA / f"{task}.npz").exists():
        save_dataset(record(gym.make(task), controller(task, deterministic=False), **TASKS[task][1], seed=DATA_SEED), path)
    return str(path)


def measure(task: str, contestant: str, seed: int) -> list[Any]:
    if contestant in TASKS[task][2]:
        algo, changes = TASKS[task][2][contestant]
        return curves.train(algo, task, seed, {"dataset": dataset(task)} | changes, n_episodes(task), n_evaluations=20)[1]
    env = gym.make(task)
    env.action_space.seed(seed)
    act = controller(task, deterministic=True) if contestant == "data" else lambda _obs: env.action_space.sample()
    rewards = record(env, act, n_episodes=n_episodes(task), seed=seed)["rewards"]
    return [(0, 0, round(float(np.sum(rewards)) / n_episodes(task), 2), np.nan)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--contestants", nargs="+", choices=["data", "random", "cql", "cloning", "sac", "rlpd", "sqil"], default=[]
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    for task in args.tasks:
        names = [name for name in args.contestants if name in ("data", "random", *TASKS[task][2])]
        curves.add_missing(RUNS, [(task, name, seed) for name in names for seed in args.seeds], measure)
    if not args.contestants:
        curves.print_table(pd.read_csv(RUNS))


if __name__ == "__main__":
    main()
