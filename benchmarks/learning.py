"""
Run a sweep, and keep each seed's evaluation curve under benchmarks/results/. Without arguments, print a table.

    python benchmarks/learning.py --algo droq --env Pendulum-v1 --steps 20000 --seeds 0 1 2

Further flags, such as --hyperparams, go to the sweep; name such a variant with --label.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path

import pandas as pd

from sb3_maxent.plots import goal_shares
from sb3_maxent.reports.runs import Run, read_runs
from sb3_maxent.zoo import ZOO_ALGOS

RESULTS = Path(__file__).parent / "results"
N_EVALUATIONS = 5
N_EPISODES = 10


def sweep(algo: str, env_id: str, steps: int, seed: int, flags: list[str], logs: Path, cwd: Path | None = None) -> None:
    """Sweep one seed into the folder ``logs``."""
    words = ["--algos", algo, "--envs", env_id, "--seeds", seed, "-n", steps, "-f", logs, "--device", "cpu", *flags]
    subprocess.run([sys.executable, "-m", "sb3_maxent", "sweep", *map(str, words)], check=True, cwd=cwd)


def train(
    algo: str, env_id: str, steps: int, seed: int, flags: list[str], logs: Path, cwd: Path | None = None
) -> pd.DataFrame:
    """Sweep one seed into the empty folder ``logs``, and return its curve."""
    evaluation = ["--eval-freq", str(steps // N_EVALUATIONS), "--eval-episodes", str(N_EPISODES)]
    sweep(algo, env_id, steps, seed, [*evaluation, *flags], logs, cwd)
    [run] = read_runs(logs)
    return curve(run, logs)


def curve(run: Run, logs: Path) -> pd.DataFrame:
    """The mean deterministic return at each evaluation, and for MultiGoal the final share of rollouts at each goal."""
    steps, seconds, returns = astuple(run.evaluations)
    table = pd.DataFrame({"step": steps.astype(int), "seconds": seconds.round(), "return": returns.round(1)})
    if "MultiGoal" in run.env:
        model = ZOO_ALGOS[run.algo].load(next((logs / run.name).glob("*MultiGoal*.zip")))
        table.loc[len(table) - 1, "goal_shares"] = " ".join(f"{share:.3f}" for share in goal_shares(model, n_rollouts=1000))
    return table


def record(path: Path, seed: int, table: pd.DataFrame) -> None:
    """Replace the seed's rows in the file."""
    tables = [pd.read_csv(path).query("seed != @seed")] if path.exists() else []
    table.insert(0, "seed", seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.concat([*tables, table]).sort_values(["seed", "step"]).to_csv(path, index=False)


def print_table(results: Path) -> None:
    print("| Task | Algorithm | Steps | Seeds | Final returns | Mean |\n|---|---|---|---|---|---|")
    for path in sorted(results.glob("*/*.csv")):
        final = pd.read_csv(path).groupby("seed").last()
        returns = ", ".join(f"{value:.0f}" for value in final["return"])
        cells = [path.parent.name, path.stem, final["step"].min(), ", ".join(map(str, final.index)), returns]
        print(f"| {' | '.join(map(str, cells))} | {final['return'].mean():.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algo")
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--label", help="name of the results file; the algorithm's by default")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args, flags = parser.parse_known_args()
    if args.algo is None:
        print_table(args.results)
        return
    path = args.results / args.env.split("/")[-1] / f"{args.label or args.algo}.csv"
    # One at a time, so that a failure or a Ctrl-C loses no seed that has finished.
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as logs:
            record(path, seed, train(args.algo, args.env, args.steps, seed, flags, Path(logs)))


if __name__ == "__main__":
    main()
