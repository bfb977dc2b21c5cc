"""
Train ppo_kl as learning.py does, and also keep the KL of every update. Without arguments, print a table.

    python benchmarks/kl_penalty.py --env CartPole-v1 --solver lbfgs --seeds 0 1 2
"""

import argparse
import os
import tempfile
from pathlib import Path

import learning
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback

STEPS = {"CartPole-v1": 122_880, "InvertedPendulum-v5": 61_440}
# The coefficient starts at 1 whatever the task, and needs a few updates to find its level.
SETTLING_UPDATES = 5


class RecordKL(BaseCallback):
    """Writes each update's KL, as a multiple of the target, to kl.csv in the working folder."""

    def _on_training_start(self) -> None:
        self.rows: list[tuple[int, float, float]] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        logged = self.logger.name_to_value
        if "train/kl" in logged:
            self.rows.append((self.model.num_timesteps, logged["train/kl"] / self.model.target_kl, logged["train/kl_coef"]))

    def _on_training_end(self) -> None:
        self._on_rollout_start()
        pd.DataFrame(self.rows, columns=["step", "kl_over_target", "kl_coef"]).round(3).to_csv("kl.csv", index=False)


def run(env_id: str, solver: str, seed: int, results: Path) -> None:
    flags = ["--n-eval-envs", "10", "--hyperparams", f"solver:{solver}", "callback:'kl_penalty.RecordKL'"]
    label = "ppo_kl" if solver == "sgd" else "ppo_kl_lbfgs"
    with tempfile.TemporaryDirectory() as folder:
        returns = learning.train("ppo_kl", env_id, STEPS[env_id], seed, flags, Path(folder), cwd=Path(folder))
        learning.record(results / env_id / f"{label}.csv", seed, returns)
        learning.record(results / f"kl_{env_id}_{solver}.csv", seed, pd.read_csv(Path(folder, "kl.csv")))


def print_table(results: Path) -> None:
    print("| Task | Solver | Mean KL / target, per seed | 10th to 90th percentile | Largest |\n|---|---|---|---|---|")
    for path in sorted(results.glob("kl_*.csv")):
        table = pd.read_csv(path)
        settled = table[table.groupby("seed").cumcount() >= SETTLING_UPDATES]
        means = ", ".join(f"{mean:.2f}" for mean in settled.groupby("seed")["kl_over_target"].mean())
        low, high = settled["kl_over_target"].quantile([0.1, 0.9])
        _, env_id, solver = path.stem.split("_")
        print(f"| {env_id} | {solver} | {means} | {low:.2f} to {high:.2f} | {table['kl_over_target'].max():.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", choices=STEPS)
    parser.add_argument("--solver", choices=["sgd", "lbfgs"], default="sgd")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=learning.RESULTS)
    args = parser.parse_args()
    if args.env is None:
        print_table(args.results)
        return
    # The Zoo's process imports the callback from this file.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.getenv("PYTHONPATH")]))
    for seed in args.seeds:
        run(args.env, args.solver, seed, args.results)


if __name__ == "__main__":
    main()
