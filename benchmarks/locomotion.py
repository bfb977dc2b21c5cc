"""
Print the locomotion table of docs/results.md and draw its picture, from the curves that learning.py has recorded.

The whole report, with intervals, goes to --output.
"""

import argparse
from pathlib import Path

import pandas as pd
from curves import draw_seeds
from learning import RESULTS
from matplotlib.figure import Figure

from sb3_maxent.reports.report import write_report
from sb3_maxent.reports.runs import Curve, Run

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "locomotion.png"
TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
# Name of the results -> steps. The picture shows those that were run on all five tasks.
PICTURED = {"flashsac": 100_000, "sac_maxent": 300_000, "sql": 300_000}
ROWS = PICTURED | dict.fromkeys(["sql_flashsac", "xqc", "sac_gmm", "sac_lsp", "sac_value", "sql_paper"], 100_000)
# An algorithm and a task -> its seeds
Cells = dict[tuple[str, str], list[Run]]


def recorded_runs(env_id: str, steps: int, algo: str) -> list[Run]:
    """The seeds that were evaluated at ``steps``, each cut there."""
    path = RESULTS / env_id / f"{algo}.csv"
    runs = []
    for seed, rows in pd.read_csv(path).query("step <= @steps").groupby("seed") if path.exists() else []:
        if rows["step"].max() == steps:
            curve = Curve(*(rows[column].to_numpy() for column in ("step", "seconds", "return")))
            runs.append(Run(f"{algo}/{env_id}_{seed}", algo, f"{env_id}, {steps:,} steps", seed, {}, steps, curve, curve))
    return runs


def cell(runs: list[Run]) -> str:
    """The mean of the seeds' last returns, and each of them."""
    finals = pd.Series([run.evaluations.returns[-1] for run in runs])
    return f"**{finals.mean():,.0f}** ({'; '.join(f'{value:,.0f}' for value in finals)})" if runs else ""


def print_table(cells: Cells) -> None:
    lines = [["`--algo`", "Steps", *TASKS], ["---"] * (2 + len(TASKS))]
    for algo, steps in ROWS.items():
        lines.append([f"`{algo}`", f"{steps:,}", *(cell(cells[algo, env_id]) for env_id in TASKS)])
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")


def draw(cells: Cells) -> None:
    """Return against steps. Times are left out, since runs come from several machines."""
    figure = Figure(figsize=(12, 2.6), dpi=110, layout="constrained")
    for ax, env_id in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
        for index, algo in enumerate(PICTURED):
            curves = {run.seed: run.evaluations for run in cells[algo, env_id]}
            table = pd.DataFrame({seed: pd.Series(curve.returns, curve.steps / 1000) for seed, curve in curves.items()})
            draw_seeds(ax, table, algo, f"C{index}")
        ax.set(title=env_id, xlabel="thousand steps", xlim=(0, None), ylim=(0, None))
    figure.axes[0].set_ylabel("return")
    figure.axes[0].legend(loc="lower right", frameon=False)
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("logs/locomotion"))
    output = parser.parse_args().output
    cells = {(algo, env_id): recorded_runs(env_id, steps, algo) for algo, steps in ROWS.items() for env_id in TASKS}
    print_table(cells)
    write_report([run for runs in cells.values() for run in runs], "Locomotion", output)
    draw(cells)


if __name__ == "__main__":
    main()
