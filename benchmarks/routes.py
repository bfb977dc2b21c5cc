"""
Which untuned policy keeps every good route, and still succeeds when its favourite is closed?

    python benchmarks/routes.py --contestants sql sac_maxent sb3_sac sac_gmm --tasks pillar river

Runs that benchmarks/results/route_shares.csv holds are skipped. Without --contestants, this prints the table.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import curves
import gymnasium as gym
import numpy as np
import pandas as pd
import stable_baselines3
import torch as th
from route_tasks import TASKS, TUNING, Task
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import SAC, SQL, from_preset

RUNS = Path(__file__).parent / "results" / "route_shares.csv"
CONTESTANTS: dict[str, Callable[..., Any]] = {
    "sql": partial(SQL, "MlpPolicy"),
    "sac_maxent": partial(SAC, "MlpPolicy", recipe=True),
    "sb3_sac": partial(stable_baselines3.SAC, "MlpPolicy"),
    "sac_gmm": partial(from_preset, "sac_gmm"),
}
CONTINUOUS_ONLY = ("sb3_sac", "sac_gmm")
N_EPISODES, N_ROUTES = 200, 4
# After the favourite route is closed, a run trains on in this many stages of so many steps.
N_STAGES, STAGE_STEPS = 3, 1000


def play(model: Any, task: Task, closed: int | None = None) -> tuple[float, np.ndarray]:
    """The stochastic policy's mean return, and the share of episodes that succeed by each route."""
    env, routes = make_vec_env(task.make, 50, seed=10_000), []
    for each in env.envs:
        each.unwrapped.closed = closed

    def note(variables: dict[str, Any], _: Any) -> None:
        if variables["done"] and variables["info"]["route"] is not None:
            routes.append(variables["info"]["route"])

    mean_return, _ = evaluate_policy(model, env, N_EPISODES, deterministic=False, callback=note)
    return float(mean_return), np.bincount(np.array(routes, int), minlength=N_ROUTES) / N_EPISODES


def measure(name: str, contestant: str, seed: int) -> list[Any]:
    """One row: the return, each route's share, and the success with the favourite closed, at first and after each stage."""
    task = TASKS[name]
    model = CONTESTANTS[contestant](env := task.make(), seed=seed, device="cpu").learn(task.n_steps)
    mean_return, shares = play(model, task)
    env.unwrapped.closed = favourite = int(shares.argmax())
    successes = [play(model, task, favourite)[1].sum()]
    for _ in range(N_STAGES):
        successes.append(play(model.learn(STAGE_STEPS, reset_num_timesteps=False), task, favourite)[1].sum())
    return [(float(f"{mean_return:.4g}"), *shares, *np.round(successes, 3))]


def print_table(runs: pd.DataFrame) -> None:
    """A run keeps its routes if each equal one has half of its due share, and 90% of its episodes succeed."""
    print("| Task | Policy | Seeds that keep all routes | Worse route | Return | Closed, and after each stage |")
    print("|---" * 6 + "|")
    for (name, contestant), seeds in runs.groupby(["task", "contestant"]):
        shares, n_equal = seeds.filter(like="route_").to_numpy(), TASKS[name].n_equal
        keeps = (shares[:, :n_equal].min(1) >= 0.5 / n_equal) & (shares.sum(1) >= 0.9)
        closed = "; ".join(f"{share:.0%}" for share in seeds.filter(like="closed_").mean())
        cells = [f"{keeps.sum()} of {len(keeps)}", f"{shares[:, n_equal:].sum(1).mean():.0%}", f"{seeds['return'].mean():.4g}"]
        print(f"| {name} | {contestant} | {' | '.join(cells)} | {closed} |")


def can_act(name: str, contestant: str) -> bool:
    return contestant not in CONTINUOUS_ONLY or isinstance(TASKS[name].make().action_space, gym.spaces.Box)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=[])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TUNING))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    th.set_num_threads(1)
    runs = [run for run in product(args.tasks, args.contestants, args.seeds) if can_act(*run[:2])]
    curves.add_missing(RUNS, runs, measure)
    if not args.contestants:
        print_table(pd.read_csv(RUNS))


if __name__ == "__main__":
    main()
