"""
Return against time for our SAC, SBX's and SB3's, with the same settings on one core. Run it on an idle machine:

    python benchmarks/race.py

It needs the extra `benchmark`. Runs that results/race.csv holds are skipped, and the picture is drawn from that file.
The contestants take turns, each run in a new process. Our compiled update comes from the cache, which an untimed run fills.
"""

import importlib
import multiprocessing
from pathlib import Path
from typing import Any

import curves
import pandas as pd
import speed
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

RUNS = Path(__file__).parent / "results" / "race.csv"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "race.png"
TASK = "HalfCheetah-v5"
PACKAGES = {"sb3_maxent": "sb3_maxent", "SBX": "sbx", "SB3": "stable_baselines3"}
SEEDS = range(3)
SECONDS = 120
N_EVALUATIONS = 8
N_EPISODES = 5
N_ENVS = 4
SETTINGS = dict(gradient_steps=N_ENVS, learning_starts=5000, learning_rate=0.0015, batch_size=128, gamma=0.98, tau=0.02)


def make_model(task: str, contestant: str, seed: int) -> Any:
    env = VecNormalize(make_vec_env(task, N_ENVS), norm_reward=False)
    algorithm = importlib.import_module(PACKAGES[contestant]).SAC
    return algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [128, 128]}, seed=seed, device="cpu", **SETTINGS)


def fill_cache() -> None:
    """Compile what the race needs."""
    make_model(TASK, "sb3_maxent", seed=100).learn(25_000)


def run(task: str, contestant: str, seed: int) -> list[Any]:
    eval_env = VecNormalize(make_vec_env(task, N_EPISODES, seed=1000 + seed * N_EPISODES), training=False, norm_reward=False)
    curve = curves.Curve(eval_env, N_EVALUATIONS, SECONDS)
    make_model(task, contestant, seed).learn(1_000_000, curve)
    return curve.rows


def draw(runs: pd.DataFrame) -> None:
    """Each evaluation is drawn when it was due. It was made after the round of updates or compilation then under way."""
    runs = runs.assign(due=(runs.groupby(["contestant", "seed"]).cumcount() + 1) * SECONDS / N_EVALUATIONS)
    figure = Figure(figsize=(6.4, 2.8), dpi=110, layout="constrained")
    ax = figure.subplots()
    for index, name in enumerate(PACKAGES):
        table = runs[runs["contestant"] == name].pivot(index="due", columns="seed", values="return")
        curves.draw_seeds(ax, table, f"{name}: {table.iloc[-1].mean():,.0f}", f"C{index}")
    ax.set(title=f"SAC on {TASK}, same settings", xlabel="seconds on one core", ylabel="return", xlim=(0, SECONDS))
    ax.legend(loc="upper left", frameon=False)
    figure.savefig(PICTURE)


def main() -> None:
    speed.pin(1)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.apply(fill_cache)
        turns = [(TASK, contestant, seed) for seed in SEEDS for contestant in PACKAGES]
        curves.add_missing(RUNS, turns, lambda *turn: pool.apply(run, turn))
    runs = pd.read_csv(RUNS)
    curves.print_table(runs)
    draw(runs)


if __name__ == "__main__":
    main()
