"""
Return against time on one core: our untuned defaults, beside those of SBX and SB3 and beside a tuned SBX.

    python benchmarks/untuned.py --seeds 0 1 2 3 4 --processor "Zen 3"   # add the runs that results/untuned.csv lacks
    python benchmarks/untuned.py                                         # print the tables, and draw the picture

It needs the extras `benchmark` and `dm-control`, and an otherwise idle machine. Each run has a new process. Compiled code,
ours and JAX's, comes from caches that untimed runs fill. A heat, which is one task with one seed, counts only once all
contestants have run it on the same kind of processor.
"""

import argparse
import importlib
import multiprocessing
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
import shimmy  # noqa: F401 (registers dm_control's tasks)
import torch as th
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from sb3_maxent import SAC, SQL
from sb3_maxent.reports.estimates import Estimate, bootstrap, interquartile_mean

RUNS = Path(__file__).parent / "results" / "untuned.csv"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "untuned.png"
# The returns that score 0 and 1: about a random policy's, and a good one's. No setting may be tuned on these tasks.
TASKS = {
    "Reacher-v5": (-43, -3.5),
    "LunarLander-v3": (-180, 280),
    "HalfCheetah-v5": (-280, 10_000),
    "Hopper-v5": (20, 3500),
    "dm_control/finger-spin-v0": (0, 1000),
    "dm_control/ball_in_cup-catch-v0": (0, 1000),
}
# The CPU seconds after which each contestant is evaluated
CHECKS = {
    "sac_maxent": (20, 40, 60, 80),
    "SQL": (20, 40, 60, 80),
    "SBX, tuned": (20, 40, 60, 80, 120),
    "SBX": (20, 40, 60, 80, 120),
    "SB3": (20, 40, 60, 80, 120),
}
N_EPISODES = 5
TUNED_ENVS = 4
TUNED_SAC = dict(gradient_steps=4, learning_starts=5000, learning_rate=0.0015, batch_size=128, gamma=0.98, tau=0.02)
TUNED_SAC |= dict(policy_kwargs={"net_arch": [128, 128]})
# The Zoo's entry for LunarLander-v3, whose exploration lasts 12,000 steps
TUNED_DQN = dict(learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0, target_update_interval=250)
TUNED_DQN |= dict(train_freq=4, gradient_steps=-1, exploration_fraction=0.012, exploration_final_eps=0.1)
TUNED_DQN |= dict(policy_kwargs={"net_arch": [256, 256]})
TOTAL_STEPS = 1_000_000
# Runs with this seed only fill the caches. By these steps, each contestant has compiled all that it will.
UNTIMED_SEED = 1000
UNTIMED_STEPS = {"sac_maxent": 21_500, "SQL": 21_500, "SBX, tuned": 5100, "SBX": 200}


class Run(NamedTuple):
    task: str
    contestant: str
    seed: int


class TimeIsUpError(Exception):
    """Ends ``learn``."""


class Referee(VecEnvWrapper):
    """Evaluates ``model`` when that is due, while the clock stands still. A callback would slow some contestants."""

    model: Any

    def __init__(self, env: VecEnv, run: Run) -> None:
        super().__init__(env)
        self.run, self.due, self.rows = run, list(CHECKS[run.contestant]), []
        self.eval_env = make_envs(run.task, N_EPISODES, seed=0)
        self.start = time.process_time()

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        if self.run.seed == UNTIMED_SEED:
            if self.model.num_timesteps >= UNTIMED_STEPS[self.run.contestant]:
                raise TimeIsUpError
        elif (seconds := time.process_time() - self.start) >= self.due[0]:
            self.rows.append((*self.run, self.due.pop(0), self.model.num_timesteps, self.evaluate()))
            self.start = time.process_time() - seconds
        if not self.due:
            raise TimeIsUpError
        return self.venv.step_wait()

    def evaluate(self) -> float:
        """All contestants start from the same states."""
        env = self.eval_env
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            env = VecNormalize(env, training=False, norm_reward=False)
            env.obs_rms = normalizer.obs_rms
        env.seed(10_000 + N_EPISODES * self.run.seed)
        return round(float(evaluate_policy(self.model, env, N_EPISODES)[0]), 2)


def make_envs(task: str, n_envs: int, seed: int) -> VecEnv:
    """dm_control's dictionaries are flattened, which all contestants read fastest."""
    return make_vec_env(task, n_envs, seed, wrapper_class=gym.wrappers.FlattenObservation if "/" in task else None)


def make_model(run: Run, env: VecEnv) -> Any:
    """The peers' SAC has no discrete actions, so their DQN takes its place there."""
    if run.contestant == "sac_maxent":
        return SAC("MlpPolicy", env, recipe=True, seed=run.seed, device="cpu")
    if run.contestant == "SQL":
        return SQL("MlpPolicy", env, route_tolerance=0, seed=run.seed, device="cpu")
    package = importlib.import_module("stable_baselines3" if run.contestant == "SB3" else "sbx")
    is_discrete, settings = isinstance(env.action_space, gym.spaces.Discrete), {}
    if run.contestant == "SBX, tuned":
        env, settings = (env, TUNED_DQN) if is_discrete else (VecNormalize(env, norm_reward=False), TUNED_SAC)
    return (package.DQN if is_discrete else package.SAC)("MlpPolicy", env, seed=run.seed, device="cpu", **settings)


def n_envs(run: Run) -> int:
    return TUNED_ENVS if run.contestant == "SBX, tuned" and run.task != "LunarLander-v3" else 1


def measure(run: Run, cores: Any) -> list[tuple[Any, ...]]:
    """The clock starts once the packages are imported and the envs are made."""
    os.sched_setaffinity(0, [core := cores.get()])
    th.set_num_threads(1)
    importlib.import_module("sbx")
    referee = Referee(make_envs(run.task, n_envs(run), 10 * run.seed), run)
    referee.model = make_model(run, referee)
    with suppress(TimeIsUpError):
        referee.model.learn(TOTAL_STEPS)
    cores.put(core)
    return referee.rows


def full_heats(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs.groupby(["task", "seed", "processor"])["contestant"].transform("nunique") == len(CHECKS)]


def add_missing(seeds: list[int], processor: str) -> None:
    """One run on each core."""
    known = pd.read_csv(RUNS)
    known = pd.concat([full_heats(known), known[known["processor"] == processor]])
    done = set(known[list(Run._fields)].itertuples(index=False, name=None))
    runs = [run for seed in seeds for task in TASKS for name in CHECKS if (run := Run(task, name, seed)) not in done]
    untimed = sorted({run._replace(seed=UNTIMED_SEED) for run in runs if run.contestant in UNTIMED_STEPS})
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path.home() / ".cache" / "jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    context, own_cores = multiprocessing.get_context("fork"), os.sched_getaffinity(0)
    with context.Manager() as manager, context.Pool(len(own_cores), maxtasksperchild=1) as pool:
        cores = manager.Queue()
        for core in own_cores:
            cores.put(core)
        for stage in (untimed, runs):
            for rows in pool.imap_unordered(partial(measure, cores=cores), stage):
                pd.DataFrame(rows).assign(processor=processor).to_csv(RUNS, mode="a", header=False, index=False)


def estimates(runs: pd.DataFrame, contestant: str) -> list[Estimate]:
    """At each check, the interquartile mean of all tasks' scores, with a 95% interval from a bootstrap within each task."""
    checks = runs[runs["contestant"] == contestant].groupby("seconds")
    return [
        bootstrap([each.to_numpy() for _, each in part.groupby("task")["score"]], interquartile_mean) for _, part in checks
    ]


def print_tables(runs: pd.DataFrame) -> None:
    times = sorted(set(runs["seconds"]))
    print("| Score after |", *(f"{seconds} s |" for seconds in times), "\n|---|" + "---|" * len(times))
    for name in CHECKS:
        cells = [f"{each.value:.2f} [{each.low:.2f}, {each.high:.2f}] |" for each in estimates(runs, name)]
        print(f"| {name} |", *cells, *"|" * (len(times) - len(cells)))
    for seconds in times:
        means = runs[runs["seconds"] == seconds].pivot_table("return", "task", "contestant").reindex(TASKS)
        names = [name for name in CHECKS if name in means]
        print(f"\n| Mean return after {seconds} s |", *(f"{name} |" for name in names), "\n|---|" + "---|" * len(names))
        for task, row in means[names].iterrows():
            print(f"| {task} |", *(f"{value:,.{int(abs(value) < 100)}f} |" for value in row))


def draw(runs: pd.DataFrame) -> None:
    figure = Figure(figsize=(6.4, 3.2), dpi=110, layout="constrained")
    ax = figure.subplots()
    for name, times in CHECKS.items():
        value, low, high = np.transpose([(each.value, each.low, each.high) for each in estimates(runs, name)])
        (line,) = ax.plot(times, value, marker="o", markersize=3, label=name if "tuned" in name else f"{name}, untuned")
        ax.fill_between(times, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(title="Six tasks that took no part in tuning", xlabel="seconds on one core", ylabel="interquartile mean score")
    ax.set(xlim=(0, None), ylim=(0, 1))
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[])
    parser.add_argument("--processor", help="this machine's kind of processor, such as 'Zen 3'")
    args = parser.parse_args()
    if args.seeds and not args.processor:
        parser.error("--seeds needs --processor")
    add_missing(args.seeds, args.processor)
    runs = full_heats(pd.read_csv(RUNS)).copy()
    if missing := [task for task in TASKS if task not in set(runs["task"])]:
        raise SystemExit(f"{RUNS.name} lacks {', '.join(missing)}. Pass --seeds to add them.")
    low, high = np.transpose([TASKS[task] for task in runs["task"]])
    runs["score"] = (runs["return"] - low) / (high - low)
    print_tables(runs)
    draw(runs)


if __name__ == "__main__":
    main()
