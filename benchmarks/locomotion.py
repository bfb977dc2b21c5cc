"""
Print the locomotion table of docs/results.md and draw its pictures, from the curves that learning.py has recorded.

The whole report, with intervals, goes to --output.
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd
from learning import RESULTS

from sb3_maxent.reports.report import write_report
from sb3_maxent.runs.results import Curve, Run

IMAGES = Path(__file__).parents[1] / "docs" / "images"
# A run whose learning rate is constant also serves the shorter rows.
ROWS = {
    ("HalfCheetah-v5", 100_000): ["sac_maxent", "sac", "sql", "sql_paper", "sac_value", "sac_gmm", "sac_lsp", "xqc"],
    ("HalfCheetah-v5", 300_000): ["sac_maxent", "sql_implicit"],
    ("Hopper-v5", 100_000): ["sac_maxent", "sql", "sac_gmm", "sac_lsp"],
    ("Humanoid-v5", 100_000): ["sac_maxent", "sql_implicit", "xqc"],
}


def recorded_runs(env_id: str, steps: int, algo: str) -> list[Run]:
    """The seeds that were evaluated at ``steps``, each cut there."""
    path = RESULTS / env_id / f"{algo}.csv"
    runs = []
    for seed, rows in pd.read_csv(path).query("step <= @steps").groupby("seed") if path.exists() else []:
        if rows["step"].max() == steps:
            curve = Curve(*(rows[column].to_numpy() for column in ("step", "seconds", "return")))
            runs.append(Run(f"{algo}/{env_id}_{seed}", algo, f"{env_id}, {steps:,} steps", seed, {}, steps, curve, curve))
    return runs


def table_line(runs: list[Run]) -> str:
    finals = pd.Series([run.evaluations.returns[-1] for run in runs])
    each = "; ".join(f"{value:,.0f}" for value in finals)
    return f"| {runs[0].env} | `{runs[0].algo}` | {each} | {finals.mean():,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("logs/locomotion"))
    output = parser.parse_args().output
    groups = [runs for row, algos in ROWS.items() for algo in algos if (runs := recorded_runs(*row, algo))]
    print("| Task | `--algo` | Each seed | Mean |\n|---|---|---|---|", *map(table_line, groups), sep="\n")
    write_report([run for runs in groups for run in runs], "Locomotion", output)
    for picture in output.glob("*-steps.png"):
        shutil.copy(picture, IMAGES / picture.name.partition("-")[2].lower())


if __name__ == "__main__":
    main()
