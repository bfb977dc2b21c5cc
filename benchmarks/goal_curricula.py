"""
Train VDS, and the same learner on uniform goals, with the settings of hyperparams/vds.yml, and record their success rates.
Without --envs, print a table of the recorded runs and draw the mazes' curves.

    python benchmarks/goal_curricula.py --envs MaxEnt/MazeA-v0 FetchReach-v4 --seeds 0 1 2
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from curves import draw_seeds
from matplotlib.figure import Figure
from rl_zoo3.exp_manager import ExperimentManager
from scipy import stats
from stable_baselines3.common.callbacks import BaseCallback

from sb3_maxent import VDS
from sb3_maxent.envs.goal_maze import to_cells
from sb3_maxent.plots.curriculum import curriculum_snapshot, plot_curriculum

RESULTS = Path(__file__).parent / "results" / "goal_curricula.csv"
IMAGES = Path(__file__).parents[1] / "docs" / "images"
KINDS = {"std": ("VDS", "#D55E00"), "uniform": ("Uniform goals", "#0072B2")}
FIRST_EVALUATION_SEED = 10_000


class Evaluation(BaseCallback):
    """Plays the same episodes each time, with the deterministic policy. In a maze, all their goals can be reached."""

    def __init__(self, env_id: str, n_steps: int) -> None:
        super().__init__()
        self.is_maze = env_id.startswith("MaxEnt/Maze")
        n_episodes, n_envs, self.interval = (200, 200, 8000) if self.is_maze else (100, 5, n_steps // 5)
        self.envs = [gym.make(env_id).unwrapped for _ in range(n_envs)]
        self.horizon = gym.spec(env_id).max_episode_steps
        seeds = filter(self._is_reachable, itertools.count(FIRST_EVALUATION_SEED))
        self.seeds = np.reshape(list(itertools.islice(seeds, n_episodes)), (-1, n_envs)).tolist()
        self.rates, self.snapshots = {}, []

    def _is_reachable(self, seed: int) -> bool:
        env = self.envs[0]
        return not self.is_maze or env.reachable[to_cells(env.reset(seed=seed)[0]["desired_goal"], len(env.walls))]

    def _on_step(self) -> bool:
        if self.num_timesteps % self.interval < self.training_env.num_envs:
            self.rates[self.num_timesteps] = np.mean([self._successes(seeds) for seeds in self.seeds], dtype=float)
            print(self.num_timesteps, self.rates[self.num_timesteps], flush=True)
            if self.is_maze:
                self.snapshots.append(curriculum_snapshot(self.model))
        return True

    def _successes(self, seeds: list[int]) -> list[bool]:
        """Whether each episode is at its goal after its last step."""
        normalizer = self.model.get_vec_normalize_env()
        results = [env.reset(seed=seed) for env, seed in zip(self.envs, seeds, strict=True)]
        for _ in range(self.horizon):
            obs = {key: np.stack([result[0][key] for result in results]) for key in results[0][0]}
            actions, _ = self.model.predict(obs if normalizer is None else normalizer.normalize_obs(obs), deterministic=True)
            results = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        return [info["is_success"] for *_, info in results]


def train(env_id: str, kind: str, seed: int, steps: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        settings = dict(hyperparams=dict(disagreement=kind), seed=seed, eval_freq=-1, device="cpu", verbose=0)
        manager = ExperimentManager(argparse.Namespace(), "vds", env_id, folder, n_timesteps=steps, **settings)
        model: VDS = manager.setup_experiment()[0]
        evaluation = Evaluation(env_id, manager.n_timesteps)
        model.learn(manager.n_timesteps, evaluation).env.close()
    task = env_id.split("/")[-1]
    if evaluation.is_maze and (kind, seed) == ("std", 0):
        shown = np.linspace(0, len(evaluation.snapshots) - 1, 4).round().astype(int)
        plot_curriculum([evaluation.snapshots[index] for index in shown]).savefig(
            IMAGES / f"vds_{task.removesuffix('-v0')}.png"
        )
    curve = dict(step=list(evaluation.rates), success=np.round(list(evaluation.rates.values()), 3))
    return pd.DataFrame(dict(task=task, disagreement=kind, seed=seed, **curve))


def record(path: Path, run: pd.DataFrame) -> None:
    """Add the run to the file, in place of an earlier one like it."""
    keys = ["task", "disagreement", "seed"]
    earlier = [pd.read_csv(path)] if path.exists() else []
    others = [table[(table[keys] != run[keys].iloc[0]).any(axis=1)] for table in earlier]
    pd.concat([*others, run]).sort_values([*keys, "step"]).to_csv(path, index=False)


def print_table(results: pd.DataFrame) -> None:
    print("| Task | Goals | Steps | Final success (%) | First at 90% | Mean of the curve (%) | VDS's gain in that mean |")
    print("|---|---|---|---|---|---|---|")
    for task, runs in results.groupby("task"):
        # Runs may differ in length, and the means are over the steps that all have.
        means = 100 * runs.pivot(index="step", columns=["disagreement", "seed"], values="success").dropna().mean()
        for kind, curves in runs.groupby("disagreement"):
            finals = curves.groupby("seed").last()
            firsts = curves[curves["success"] >= 0.9].groupby("seed")["step"].min().reindex(finals.index)
            cells = [
                task,
                KINDS[kind][0],
                thousands(finals["step"]),
                ", ".join(f"{100 * rate:g}" for rate in finals["success"]),
            ]
            print(f"| {' | '.join(cells)} | {thousands(firsts)} | {means[kind].mean():.1f} | {gain(means, kind)} |")


def thousands(steps: pd.Series) -> str:
    return ", ".join("-" if np.isnan(step) else f"{step / 1000:g}k" for step in steps)


def gain(means: pd.Series, kind: str) -> str:
    """The difference between the two kinds, with Welch's 95% interval over the seeds."""
    groups = [means.get(name, []) for name in KINDS]
    if kind == "uniform" or min(map(len, groups)) < 2:
        return ""
    low, high = stats.ttest_ind(*groups, equal_var=False).confidence_interval()
    return f"{(low + high) / 2:+.1f} ({low:+.1f} to {high:+.1f})"


def draw_curves(mazes: pd.DataFrame) -> None:
    figure = Figure(figsize=(12, 3), dpi=110, layout="constrained")
    panels = figure.subplots(1, mazes["task"].nunique(), sharey=True, squeeze=False)[0]
    for ax, (task, runs) in zip(panels, mazes.groupby("task"), strict=True):
        ax.axhline(90, color="0.6", linewidth=0.8, linestyle="--")
        for kind, curves in runs.groupby("disagreement"):
            success = curves.pivot(index="step", columns="seed", values="success")
            draw_seeds(ax, 100 * success.set_axis(success.index / 1000), *KINDS[kind])
        ax.set(title=task, xlabel="thousand steps", xlim=(0, None), ylim=(0, 101))
    panels[0].set_ylabel("reachable goals reached (%)")
    panels[0].legend(loc="lower right", frameon=False)
    figure.savefig(IMAGES / "vds_success.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", default=[])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=0, help="the YAML file's by default")
    parser.add_argument("--disagreement", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    th.set_num_threads(1)
    if any(env_id not in gym.registry for env_id in args.envs):
        import gymnasium_robotics  # noqa: F401 (registers its tasks)
    for seed, env_id, kind in itertools.product(args.seeds, args.envs, args.disagreement):
        record(args.results, train(env_id, kind, seed, args.steps))
    if not args.envs:
        results = pd.read_csv(args.results)
        print_table(results)
        draw_curves(results[results["task"].str.startswith("Maze")])


if __name__ == "__main__":
    main()
