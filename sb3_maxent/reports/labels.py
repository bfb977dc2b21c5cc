"""Show algorithms and tasks under the names that the user chose. That changes no number."""

from collections import Counter
from collections.abc import Iterable, Mapping

from sb3_maxent.errors import did_you_mean
from sb3_maxent.reports.comparison import Task


def set_labels(tasks: list[Task], labels: Mapping[str, str]) -> None:
    """
    Set the titles of tasks and series.

    :param labels: The text for an algorithm, an environment, or a whole automatic name such as ``sql (tau=0.1)``
    """
    all_series = [series for task in tasks for series in task.series]
    known = {name for series in all_series for name in (series.label, series.algo, series.runs[0].env)}
    known |= {task.env for task in tasks}
    for name, text in labels.items():
        if name not in known:
            raise ValueError(f"The report has no algorithm or task {name!r} to label. {did_you_mean(name, known)}")
        if not text.strip():
            raise ValueError(f"The label of {name!r} is empty. Give it a text.")
    for task in tasks:
        task.title = _title(task.env, task.runs[0].env, labels)
    for series in all_series:
        series.title, series.algo_title = _title(series.label, series.algo, labels), labels.get(series.algo, series.algo)
    _check_distinct(task.title for task in tasks)
    _check_distinct({series.label: series.title for series in all_series}.values())
    _check_distinct({series.algo: series.algo_title for series in all_series}.values())


def _title(automatic: str, stem: str, labels: Mapping[str, str]) -> str:
    """A label for the stem, such as ``sql``, keeps the settings that follow it."""
    return labels.get(automatic) or labels.get(stem, stem) + automatic.removeprefix(stem)


def _check_distinct(titles: Iterable[str]) -> None:
    for title, count in Counter(titles).items():
        if count > 1:
            raise ValueError(f"The label {title!r} would stand for {count} different things. Give each its own.")
