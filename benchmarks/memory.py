"""
Tasks that need memory: recurrent policies beside a memoryless one, a stack of 4 observations and RecurrentPPO.

    python benchmarks/memory.py --tasks PendulumNoVel-v1 --contestants sac_lstm ppo_lstm

`sac_maxent` takes its settings from settings/sac_maxent.yml, and the others from the Zoo's files. Runs that results/memory.csv
holds are skipped. Without arguments, this prints the table and draws the picture. POPGym's task needs `pip install popgym`.
"""

import argparse
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import curves
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

RUNS = Path(__file__).parent / "results" / "memory.csv"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "memory.png"
N_EPISODES = 50
# Name -> the Zoo's algorithm, and changes to its settings
CONTESTANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "sac_lstm": ("sac_lstm", {}),
    "memoryless": ("sac_maxent", {}),
    "stack of 4": ("sac_maxent", {"frame_stack": 4}),
    "ppo_lstm": ("ppo_lstm", {}),
}
TASKS = ["PendulumNoVel-v1", "CartPoleNoVel-v1", "popgym-RepeatFirstEasy-v0", "MaxEnt/Gripper-v0"]


def measure(task: str, contestant: str, seed: int) -> list[Any]:
    import_module("popgym" if task.startswith("popgym") else "rl_zoo3.import_envs")
    algo, changes = CONTESTANTS[contestant]
    config = curves.SETTINGS / "sac_maxent.yml" if algo == "sac_maxent" else None
    return curves.train(algo, task, seed, changes, N_EPISODES, config=config)[1]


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
        axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supylabel("Return")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(CONTESTANTS))
    figure.savefig(PICTURE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=[])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    curves.add_missing(RUNS, product(args.tasks, args.contestants, args.seeds), measure)
    if not args.contestants:
        curves.print_table(pd.read_csv(RUNS))
        draw(pd.read_csv(RUNS))


if __name__ == "__main__":
    main()
