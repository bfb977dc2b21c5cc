"""
Print the locomotion tables of docs/results.md and draw their picture, from the curves that learning.py has recorded.

The whole report, with intervals, goes to --output.
"""

import argparse
from pathlib import Path

import pandas as pd
from curves import draw_seeds
from learning import RESULTS
from matplotlib.figure import Figure

from sb3_maxent.reports.report import write_report
from sb3_maxent.runs.results import Curve, Run

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "locomotion.png"
TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
# Algorithm -> steps, for those with one setting for all five tasks
ONE_SETTING = {"flashsac": 100_000}
# A run whose learning rate is constant also serves the shorter rows.
TUNED_PER_TASK = {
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


def draw() -> None:
    """Return against steps. Times are left out, since runs come from several machines."""
    figure = Figure(figsize=(12, 2.6), dpi=110, layout="constrained")
    for ax, env_id in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
        for index, (algo, steps) in enumerate(ONE_SETTING.items()):
            curves = [run.evaluations for run in recorded_runs(env_id, steps, algo)]
            draw_seeds(ax, pd.concat([pd.Series(curve.returns, curve.steps) for curve in curves], axis=1), algo, f"C{index}")
        ax.set(title=env_id, xlim=(0, None), ylim=(0, None))
    figure.axes[0].set_ylabel("return")
    figure.axes[0].legend(loc="lower right", frameon=False)
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("logs/locomotion"))
    output = parser.parse_args().output
    rows = [(env_id, steps, algo) for algo, steps in ONE_SETTING.items() for env_id in TASKS]
    rows += [(*row, algo) for row, algos in TUNED_PER_TASK.items() for algo in algos]
    groups = [runs for row in rows if (runs := recorded_runs(*row))]
    print("| Task | `--algo` | Each seed | Mean |\n|---|---|---|---|", *map(table_line, groups), sep="\n")
    write_report([run for runs in groups for run in runs], "Locomotion", output)
    draw()


if __name__ == "__main__":
    main()
