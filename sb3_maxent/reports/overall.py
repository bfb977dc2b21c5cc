"""What each algorithm achieves across all tasks."""

from collections import Counter
from dataclasses import dataclass

from sb3_maxent.reports.comparison import Task
from sb3_maxent.reports.estimates import Estimate, bootstrap, interquartile_mean


@dataclass(frozen=True)
class Overall:
    """The interquartile mean of an algorithm's scores on all tasks, or ``None`` if it lacks a task."""

    label: str
    estimate: Estimate | None
    n_runs: int
    notes: list[str]


def across_tasks(tasks: list[Task]) -> list[Overall]:
    """Return each algorithm's interquartile mean, with a bootstrap that is stratified by task (Agarwal et al., 2021)."""
    tasks = [task for task in tasks if task.measured]
    counts = [Counter(series.algo for series in task.measured) for task in tasks]
    has_variants = {algo for count in counts for algo in count if count[algo] > 1}
    measured = [series for task in tasks for series in task.measured]
    labels = {series.label if series.algo in has_variants else series.algo: series.algo for series in measured}
    # Where an algorithm has variants on some task, they stand for it.
    return [_overall(label, algo, tasks) for label, algo in labels.items() if label not in has_variants]


def _overall(label: str, algo: str, tasks: list[Task]) -> Overall:
    pairs = [(task, series) for task in tasks for series in task.measured if series.algo == algo]
    chosen = [(task, series) for task, series in pairs if label == algo or series.label in (label, algo)]
    n_runs = sum(len(series.counted) for _, series in chosen)
    titles = {series.label: series.title for _, series in pairs}
    title = pairs[0][1].algo_title if label == algo else titles[label]
    if lacking := sorted({task.title for task in tasks} - {task.title for task, _ in chosen}):
        return Overall(title, None, n_runs, [f"no finished run on {', '.join(lacking)}"])
    notes = []
    if unequal := [task.title for task in tasks if task.has_unequal_lengths]:
        notes.append(f"unequal lengths on {', '.join(unequal)}")
    if len({len(series.counted) for _, series in chosen}) > 1:
        notes.append("tasks with more seeds weigh more")
    if n_left_out := sum(len(series.runs) for _, series in chosen) - n_runs:
        notes.append(f"{n_left_out} left out")
    return Overall(title, bootstrap([task.scores(series) for task, series in chosen], interquartile_mean), n_runs, notes)
