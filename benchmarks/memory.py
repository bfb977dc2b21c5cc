"""
Tasks that need memory: recurrent policies beside a memoryless one, a stack of 4 observations and RecurrentPPO.

    python benchmarks/memory.py --tasks PendulumNoVel-v1 --contestants sac_lstm ppo_lstm

Each contestant takes its settings from the Zoo's YAML files. Runs that benchmarks/results/memory.csv holds are skipped.
Without arguments, this prints the table and draws the picture. POPGym's task needs `pip install popgym`.
"""

import argparse
import tempfile
import time
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch as th
from matplotlib.figure import Figure
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import EvalCallback

RUNS = Path(__file__).parent / "results" / "memory.csv"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "memory.png"
N_EVALUATIONS = 10
N_EPISODES = 50
# Name -> the Zoo's algorithm, and changes to its settings
CONTESTANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "sac_lstm": ("sac_lstm", {}),
    "sql_lstm": ("sql_lstm", {}),
    "memoryless": ("sac_maxent", {}),
    "stack of 4": ("sac_maxent", {"frame_stack": 4}),
    "ppo_lstm": ("ppo_lstm", {}),
}
TASKS = ["PendulumNoVel-v1", "CartPoleNoVel-v1", "popgym-RepeatFirstEasy-v0", "MaxEnt/Gripper-v0"]


class Curve(EvalCallback):
    """Notes each evaluation, with the CPU time that training has taken until then."""

    def _init_callback(self) -> None:
        self.rows: list[tuple[int, int, float, float]] = []
        self.start = time.process_time()

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq == 0:
            seconds = time.process_time() - self.start
            super()._on_step()
            success = np.mean(self._is_success_buffer or np.nan)
            self.rows.append((self.num_timesteps, round(seconds), round(self.last_mean_reward, 2), success))
            self.start = time.process_time() - seconds
        return True


def train(task: str, contestant: str, seed: int) -> pd.DataFrame:
    import_module("popgym" if task.startswith("popgym") else "rl_zoo3.import_envs")
    algo, changes = CONTESTANTS[contestant]
    with tempfile.TemporaryDirectory() as logs:
        options = dict(eval_freq=-1, hyperparams=changes, seed=seed, verbose=0, device="cpu")
        manager = ExperimentManager(argparse.Namespace(), algo, task, logs, **options)
        model, _ = manager.setup_experiment()
        eval_env = manager.create_envs(N_EPISODES, eval_env=True)
        eval_env.seed(1000 + seed * N_EPISODES)
        curve = Curve(eval_env, n_eval_episodes=N_EPISODES, eval_freq=manager.n_timesteps // N_EVALUATIONS // model.n_envs)
        model.learn(manager.n_timesteps, curve)
    return pd.DataFrame([(task, contestant, seed, *row) for row in curve.rows])


def print_table(runs: pd.DataFrame) -> None:
    print("| Task | Policy | Steps | CPU seconds | Final returns | Success |\n|---|---|---|---|---|---|")
    for (task, name), final in runs.groupby(["task", "contestant", "seed"]).last().groupby(["task", "contestant"]):
        returns, success = ("; ".join(f"{value:g}" for value in final[column].dropna()) for column in ("return", "success"))
        print(f"| {task} | {name} | {final['step'].min():,} | {final['seconds'].median():.0f} | {returns} | {success} |")


def draw(runs: pd.DataFrame) -> None:
    """The mean of the seeds and their range, against steps and against time."""
    figure = Figure(figsize=(13, 6), dpi=90, layout="constrained")
    for task, axes in zip(TASKS, figure.subplots(2, len(TASKS), sharey="col").T, strict=True):
        for number, name in enumerate(CONTESTANTS):
            by_step = runs[(runs["task"] == task) & (runs["contestant"] == name)].groupby("step")
            for ax, column, label in zip(axes, ("step", "seconds"), ("Steps", "CPU seconds"), strict=True):
                x, returns = by_step[column].mean(), by_step["return"]
                ax.plot(x, returns.mean(), color=f"C{number}", label=name)
                ax.fill_between(x, returns.min(), returns.max(), color=f"C{number}", alpha=0.15)
                ax.set(xlabel=label)
        axes[0].set(title=task)
    figure.supylabel("Return")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(CONTESTANTS))
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=[])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    th.set_num_threads(1)
    for run in product(args.tasks, args.contestants, args.seeds):
        if run not in pd.read_csv(RUNS, index_col=[0, 1, 2]).sort_index().index:
            train(*run).to_csv(RUNS, mode="a", header=False, index=False)
    if not args.contestants:
        print_table(pd.read_csv(RUNS))
        draw(pd.read_csv(RUNS))


if __name__ == "__main__":
    main()
