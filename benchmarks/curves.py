"""Train with the Zoo's settings in this process, and keep the evaluations with the CPU time that training has taken."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch as th
from matplotlib.axes import Axes
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecEnv

# A task, a contestant and a seed.
Run = tuple[str, str, int]
# Hyperparameter files for `-conf`
SETTINGS = Path(__file__).parent / "settings"
# Changes to `sac_maxent`, for a plain SAC that is tuned for short runs on HalfCheetah
SHORT_CHEETAH = dict(recipe=False, n_envs=4, gradient_steps=4, learning_starts=5000, learning_rate=0.0015, batch_size=128)
SHORT_CHEETAH |= dict(
    gamma=0.98, tau=0.02, policy_delay=2, policy_kwargs=dict(net_arch=[128, 128], normalize_observations=True)
)


def cpu_time() -> float:
    """With that of finished child processes, such as a compiler."""
    return sum(os.times()[:4])


class Curve(EvalCallback):
    """
    Notes the step, the CPU seconds, the mean return and the share of episodes that succeeded at each evaluation.

    :param env: The envs, each of which plays one episode
    :param n_evaluations: How many there are, evenly spaced over the run
    :param budget: If given, the run lasts this many CPU seconds, and not a number of steps
    """

    def __init__(self, env: VecEnv, n_evaluations: int, budget: float | None) -> None:
        super().__init__(env, n_eval_episodes=env.num_envs, eval_freq=1)
        self.n_evaluations, self.budget = n_evaluations, budget
        self.rows: list[tuple[int, int, float, float]] = []

    def _init_callback(self) -> None:
        self.start = cpu_time()

    def _on_step(self) -> bool:
        seconds = cpu_time() - self.start
        spent, total = (seconds, self.budget) if self.budget else (self.num_timesteps, self.model._total_timesteps)
        if spent * self.n_evaluations >= total * (len(self.rows) + 1):
            super()._on_step()
            success = np.mean(self._is_success_buffer or np.nan)
            self.rows.append((self.num_timesteps, round(seconds), round(self.last_mean_reward, 2), success))
            self.start = cpu_time() - seconds
        return not self.budget or len(self.rows) < self.n_evaluations


def train(
    algo: str,
    task: str,
    seed: int,
    changes: dict[str, Any],
    n_episodes: int,
    n_evaluations: int = 10,
    budget: float | None = None,
    config: Path | None = None,
) -> tuple[BaseAlgorithm, list[tuple[int, int, float, float]]]:
    """The trained model and its curve. ``changes`` are to the hyperparameters of ``config``, or to the bundled ones."""
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as logs:
        options = dict(eval_freq=-1, hyperparams=changes, seed=seed, verbose=0, device="cpu", config=config and str(config))
        manager = ExperimentManager(argparse.Namespace(), algo, task, logs, **options)
        model, _ = manager.setup_experiment()
        eval_env = manager.create_envs(n_episodes, eval_env=True)
        eval_env.seed(1000 + seed * n_episodes)
        curve = Curve(eval_env, n_evaluations, budget)
        return model.learn(manager.n_timesteps, curve), curve.rows


def add_missing(path: Path, runs: Iterable[Run], measure: Callable[..., list[Any]]) -> None:
    """Append the curves of those runs that the file lacks, each as soon as it is measured."""
    for run in runs:
        if run not in pd.read_csv(path, index_col=[0, 1, 2]).sort_index().index:
            pd.DataFrame([(*run, *row) for row in measure(*run)]).to_csv(path, mode="a", header=False, index=False)


def draw_seeds(ax: Axes, table: pd.DataFrame, label: str, color: str) -> None:
    """A thin line for each seed and a thick one for their mean. The table's index is the x axis, and its columns are seeds."""
    ax.plot(table.index, table, color=color, linewidth=0.6, alpha=0.5)
    ax.plot(table.index, table.mean(axis=1, skipna=False), color=color, linewidth=2, label=label)


def print_table(runs: pd.DataFrame) -> None:
    print("| Task | Contestant | Steps | CPU seconds | Final returns | Success |\n|---|---|---|---|---|---|")
    for (task, name), final in runs.groupby(["task", "contestant", "seed"]).last().groupby(["task", "contestant"]):
        returns, success = ("; ".join(f"{value:g}" for value in final[column].dropna()) for column in ("return", "success"))
        print(f"| {task} | {name} | {final['step'].min():,} | {final['seconds'].median():.0f} | {returns} | {success} |")
