"""Rank the settings of a sweep by what their seeds achieved, and print the best as an entry for ``-conf``."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from sb3_maxent.reports.runs import Run, read_runs
from sb3_maxent.sweeps.folders import ENTRY
from sb3_maxent.sweeps.variants import Variant

# The flags that change what is trained, and that an entry does not hold.
OUTSIDE_ENTRY = ("--env-kwargs", "--gym-packages", "--trained-agent")


@dataclass(frozen=True)
class Candidate:
    """A variant, and the folder of each of its seeds."""

    variant: Variant
    folders: list[Path]


def print_winner(name: str, candidates: list[Candidate]) -> bool:
    """
    Print the candidates by their mean final return, and then the first one's entry. Return whether there is a winner.

    :param name: The algorithm and the environment
    :param candidates: Those without a finite return on every seed cannot win: their other seeds would flatter them.
    """
    runs = [[read_runs(folder)[0] for folder in candidate.folders] for candidate in candidates]
    # As in a report, all are measured alike: by evaluations if each finished run has them.
    is_evaluated = all(run.evaluations for seeds in runs for run in seeds if not run.problem)
    returns = [[_final_return(run, is_evaluated) for run in seeds] for seeds in runs]
    means = [fmean(values) if all(map(math.isfinite, values)) else -math.inf for values in returns]
    order = sorted(range(len(candidates)), key=lambda index: -means[index])

    print(f"\n{name}, by the mean over seeds of the final {'evaluation' if is_evaluated else 'training'} return:")
    for index in order:
        print(f"  {_row(candidates[index].variant, returns[index], means[index])}")
    if not math.isfinite(means[order[0]]):
        print("There is no winner. Check the failures, or give a lower --eval-freq if the runs logged no return.")
        return False
    _print_entry(candidates[order[0]], runs[order[0]][0])
    return True


def _final_return(run: Run, is_evaluated: bool) -> float:
    curve = run.evaluations if is_evaluated else run.training
    return math.nan if run.problem or curve is None else float(curve.returns[-1])


def _row(variant: Variant, returns: list[float], mean: float) -> str:
    seeds = ", ".join(f"{value:.5g}" if math.isfinite(value) else "none" for value in returns)
    score = f"{mean:.5g}" if math.isfinite(mean) else "cannot win without a return on every seed"
    in_study = "" if variant.trial_value is None else f"; in the study: {variant.trial_value:.5g}"
    return f"{variant.label}: {score} (seeds: {seeds}{in_study})"


def _print_entry(winner: Candidate, run: Run) -> None:
    """The run's own file also has what was fitted to the env once that existed."""
    path = winner.folders[0] / ENTRY
    if not path.is_file():
        print(f"The winner is {winner.variant.label}. It has no entry, since YAML cannot hold one of its values.")
        return
    print(f"The winner is {winner.variant.label}. Its entry for -conf, which is also in {path}:\n")
    if flags := [flag for flag in OUTSIDE_ENTRY if run.settings.get(flag)]:
        print(f"# Also repeat the sweep's {' and '.join(flags)}.")
    print(path.read_text(encoding="utf-8"), end="")
