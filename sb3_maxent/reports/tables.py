"""The report's tables: rounded and with captions as plain text, and unrounded as CSV files."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.reports.comparison import Overall, Series, Task
from sb3_maxent.reports.differences import abbreviated
from sb3_maxent.reports.estimates import FEWEST_SEEDS, Curves, Estimate
from sb3_maxent.reports.runs import Run

OFFLINE = (
    " Offline updates learn from logged data and take no step of the environment. A run makes them first, and the curves "
    "count both. Only training episodes are timed, so a run that never goes online has no wall time."
)
SUCCESS = {
    None: "",
    "Evaluation": " The success rate is the share of the last evaluation's episodes that ended in success.",
    "Training": " The success rate is that of the last tenth of a run's training episodes, 100 at most, exploration included.",
}
Row = list[Any]
HEADERS = {
    "results.csv": "task algorithm quantity seeds mean low high left_out unequal_lengths",
    "curves.csv": "task algorithm quantity seeds step seconds mean low high",
    "runs.csv": "task algorithm folder seed counts steps offline_updates final_return final_success_rate differences notes",
    "interquartile-mean.csv": "algorithm runs interquartile_mean low high notes",
}
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet may take text for a formula, a number or a date unless it starts with a letter. A few words are values too.
NOT_TEXT = re.compile(rf"[\W\d]|(true|false)$|({MONTHS})[a-z]*[-/. ]*\d[-/.,\d ]*$", re.IGNORECASE)
# Where the semicolon separates cells, one inside a text starts a new cell.
FORMULA_AFTER_SEMICOLON = re.compile(r';(?=[ "]*[-+=@])')


@dataclass(frozen=True)
class Section:
    """
    A table with its title, caption and picture. All of it is plain text, which each format escapes in its own way.

    :param has_notes: Whether the last column holds remarks
    """

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    picture: str | None = None
    has_notes: bool = True


def overall_section(overall: list[Overall], picture: str | None) -> Section:
    caption = (
        "The mean of the middle half of an algorithm's runs on all tasks. On each task, 0 is the lowest point of any "
        "learning curve that counts and 1 is the best final return, so scores compare only within this report. "
        f"Dots are single runs. An interval needs {FEWEST_SEEDS} seeds on every task."
    )
    rows = [[row.label, _format(row.estimate, with_points=False), str(row.n_runs), "; ".join(row.notes)] for row in overall]
    return Section("Across tasks", caption, ["Algorithm", "Interquartile mean", "Runs", "Notes"], rows, picture)


def task_section(task: Task, picture: str | None) -> Section:
    caption = (
        "The final return is that of the last evaluation."
        if task.is_evaluated
        else "Not every run was evaluated, so these are returns of training episodes, exploration included. "
        "Each point averages the last tenth of a run's episodes, 100 at most."
    )
    caption += SUCCESS[task.success_source] + (OFFLINE if any(run.offline_updates for run in task.runs) else "")
    measures = ["Final return", "Success rate (%)"] if task.success_source else ["Final return"]
    header = ["Algorithm", *measures, "Seeds", *_length_columns(task.runs), "Minutes", "Notes"]
    return Section(task.title, caption, header, [_series_row(series, task) for series in task.series], picture)


def settings_sections(task: Task) -> list[Section]:
    """Return a table for each algorithm whose labels leave out some of the settings that differ."""
    sections = []
    for algo in dict.fromkeys(series.algo for series in task.series):
        own = [series for series in task.series if series.algo == algo and series.differences]
        columns = abbreviated([series.differences for series in own])
        if any(f"{key}=" not in series.title for series, texts in zip(own, columns, strict=True) for key in texts):
            header = ["Setting", *(series.title for series in own)]
            rows = [[key, *(texts[key] for texts in columns)] for key in columns[0]]
            title = f"Settings of {own[0].algo_title} on {task.title}"
            sections.append(
                Section(title, "All that differ, rounded. runs.csv has more digits.", header, rows, has_notes=False)
            )
    return sections


def runs_section(runs: list[Run]) -> Section:
    rows, columns = [], _length_columns(runs)
    for run in runs:
        lengths = [f"{count(run):,}" for count in columns.values()]
        rows.append([run.name, "–" if run.seed is None else str(run.seed), *lengths, run.remarks])
    return Section("Runs", "Every run that was found.", ["Folder", "Seed", *columns, "Notes"], rows)


def _length_columns(runs: list[Run]) -> dict[str, Callable[[Run], int]]:
    """Return the headings under which a table tells the lengths of these runs, and the count that each shows."""
    if any(run.offline_updates for run in runs):
        return {"Offline updates": attrgetter("offline_updates"), "Environment steps": attrgetter("env_steps")}
    return {"Steps": attrgetter("steps")}


def _series_row(series: Series, task: Task) -> list[str]:
    minutes = np.mean([run.training.seconds[-1] / 60 if run.training else np.nan for run in series.counted] or np.nan)
    return [
        series.title,
        _format(series.returns.final),
        *([_format(series.successes.final, is_rate=True)] if task.success_source else []),
        str(len(series.counted)),
        *(_span([count(run) for run in series.counted]) for count in _length_columns(task.runs).values()),
        "–" if np.isnan(minutes) else f"{minutes:.1f}",
        "; ".join(_series_notes(series, task)),
    ]


def _series_notes(series: Series, task: Task) -> list[str]:
    n_left_out = len(series.runs) - len(series.counted)
    notes = [f"{n_left_out} left out"] if n_left_out else []
    if not series.counted:
        return notes
    if task.has_unequal_lengths:
        notes.append("unequal lengths")
    last_step = min(curve.steps[-1] for curve in series.returns.counted + series.successes.counted)
    if last_step < 0.9 * min(run.steps for run in series.counted):
        notes.append(f"last measured at {_name_step(last_step, series.counted[0].offline_updates)}")
    if task.success_source and len(series.successes.counted) < len(series.counted):
        notes.append(f"{len(series.successes.counted)} of {len(series.counted)} seeds logged successes")
    return notes


def _name_step(step: float, offline_updates: int) -> str:
    if not offline_updates:
        return f"step {step:,.0f}"
    return f"offline update {step:,.0f}" if step <= offline_updates else f"environment step {step - offline_updates:,.0f}"


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)})) if counts else "–"


def _format(estimate: Estimate | None, is_rate: bool = False, with_points: bool = True) -> str:
    """
    Write ``value [low, high]``, or without an interval ``value (each: one, two)``.

    The largest number has at least three significant digits. A rate is written in whole percent.
    """
    if estimate is None:
        return "–"
    has_points = with_points and len(estimate.points) > 1
    details = [estimate.low, estimate.high] if estimate.has_interval else sorted(estimate.points) if has_points else []
    numbers = np.array([estimate.value, *details])
    largest = np.abs(numbers).max()
    decimals = max(2 - math.floor(math.log10(largest)), 1) if largest else 1
    value, *others = (f"{100 * number:.0f}" if is_rate else f"{number:.{decimals}f}" for number in numbers)
    if estimate.has_interval:
        return f"{value} [{', '.join(others)}]"
    return f"{value} (each: {', '.join(others)})" if others else value


def write_spreadsheets(tasks: list[Task], overall: list[Overall], output: Path) -> list[str]:
    """Write the CSV files into ``output``, and return their names."""
    pairs = [(task, series) for task in tasks for series in task.series]
    measures = [(task, series, name, of(series)) for task, series in pairs for name, of in task.quantities.items()]
    tables = {
        "results.csv": [_result(*measure) for measure in measures],
        "curves.csv": [row for measure in measures for row in _curve(*measure)],
        "runs.csv": [_run(task, series, run) for task, series in pairs for run in series.runs],
        "interquartile-mean.csv": [[row.label, row.n_runs, *_numbers(row.estimate), "; ".join(row.notes)] for row in overall],
    }
    for name, rows in tables.items():
        # Excel reads UTF-8 only after a byte order mark.
        with (output / name).open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            csv.writer(file).writerows([HEADERS[name].split(), *(map(_cell, row) for row in rows)])
    return list(tables)


def _cell(value: Any) -> Any:
    """An apostrophe keeps text from being read as anything else. An unknown number is an empty cell."""
    if isinstance(value, str):
        text = FORMULA_AFTER_SEMICOLON.sub(";'", " ".join(value.split()))
        return f"'{text}" if NOT_TEXT.match(text) else text
    return None if value is None or not math.isfinite(value) else str(value)


def _numbers(estimate: Estimate | None) -> Row:
    return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3


def _result(task: Task, series: Series, quantity: str, curves: Curves) -> Row:
    cautions = len(series.runs) - len(curves.counted), task.has_unequal_lengths
    return [task.title, series.title, quantity, len(curves.counted), *_numbers(curves.final), *cautions]


def _curve(task: Task, series: Series, quantity: str, curves: Curves) -> Iterator[Row]:
    if curves.counted:
        steps, seconds, mean = curves.mean_curve
        for point in zip(steps, seconds.mean(axis=-1), *_numbers(mean), strict=True):
            yield [task.title, series.title, quantity, len(curves.counted), *point]


def _run(task: Task, series: Series, run: Run) -> Row:
    facts = run.name, run.seed, not run.problem, run.steps, run.offline_updates
    finals = [None if curve is None else curve.returns[-1] for curve in (task.returns_of(run), task.successes_of(run))]
    settings = ", ".join(f"{key}={value}" for key, value in series.differences.items())
    return [task.title, series.title, *facts, *finals, settings, run.remarks]
