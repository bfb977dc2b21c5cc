"""
Whether a bundled entry for one task beats the recipe there. The recipe gets the CPU time that the entry has taken.

    python benchmarks/entries.py --algos sac_maxent sql --tasks MountainCarContinuous-v0

Runs that benchmarks/results/entries.csv holds are skipped. Without --tasks, this prints the table.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import curves
import pandas as pd

RUNS = Path(__file__).parent / "results" / "entries.csv"
CONFIGS = {"entry": None, "recipe": curves.SETTINGS / "recipe.yml"}
ALGOS = ["sac_maxent", "sql"]
N_EVALUATIONS = 5
N_EPISODES = 10
WARM_UP = {"n_timesteps": 200, "learning_starts": 100}


def measure(task: str, contestant: str, seed: int) -> list[Any]:
    """An untimed run compiles first."""
    algo, kind = contestant.split()
    changes, budget = {"compile": True}, None
    if kind == "recipe":
        budget = pd.read_csv(RUNS, index_col=[0, 1, 2]).sort_index().loc[(task, f"{algo} entry", seed), "seconds"].max()
    curves.train(algo, task, seed, changes | WARM_UP, 1, 1, config=CONFIGS[kind])
    return curves.train(algo, task, seed, changes, N_EPISODES, N_EVALUATIONS, budget, CONFIGS[kind])[1]


def print_table(runs: pd.DataFrame) -> None:
    """Each seed's mean over its evaluations, which rewards early learning, and in brackets its last."""
    print("| Task | `--algo` | CPU seconds | The entry | The recipe |\n|---|---|---|---|---|")
    runs[["algo", "kind"]] = runs["contestant"].str.split(expand=True)
    for (task, algo), both in runs.groupby(["task", "algo"]):
        cells = []
        for kind in CONFIGS:
            returns = both[both["kind"] == kind].groupby("seed")["return"]
            cells.append("; ".join(f"{each.mean():,.0f} ({each.iloc[-1]:,.0f})" for _, each in returns))
        print(f"| {task} | `{algo}` | {both.groupby('seed')['seconds'].max().mean():.0f} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algos", nargs="+", choices=ALGOS, default=ALGOS)
    parser.add_argument("--tasks", nargs="+", default=[])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2))
    args = parser.parse_args()
    runs = product(args.tasks, args.algos, args.seeds, CONFIGS)
    curves.add_missing(RUNS, [(task, f"{algo} {kind}", seed) for task, algo, seed, kind in runs], measure)
    if not args.tasks:
        print_table(pd.read_csv(RUNS))


if __name__ == "__main__":
    main()
