"""The report's numbers as CSV files, unrounded."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sb3_maxent.reports.comparison import Series, Task
from sb3_maxent.reports.estimates import Estimate
from sb3_maxent.reports.overall import Overall
from sb3_maxent.runs.results import Curve

Row = list[Any]

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet may take text for a formula, a number or a date unless it starts with a letter. A few words are values too.
NOT_TEXT = re.compile(rf"[\W\d]|(true|false)$|({MONTHS})[a-z]*[-/. ]*\d[-/.,\d ]*$", re.IGNORECASE)
# Where the semicolon separates cells, one inside a text starts a new cell.
FORMULA_AFTER_SEMICOLON = re.compile(r';(?=[ "]*[-+=@])')


def write_spreadsheets(tasks: list[Task], overall: list[Overall], output: Path) -> list[str]:
    """Write the CSV files into ``output``, and return their names."""
    tables = {
        "results.csv": ("task algorithm quantity seeds mean low high left_out unequal_lengths", _results(tasks)),
        "curves.csv": ("task algorithm quantity seeds step seconds mean low high", _curves(tasks)),
        "runs.csv": (
            "task algorithm folder seed counts steps offline_updates final_return final_success_rate differences notes",
            _runs(tasks),
        ),
        "interquartile-mean.csv": ("algorithm runs interquartile_mean low high notes", _overall(overall)),
    }
    for name, (header, rows) in tables.items():
        # Excel reads UTF-8 only after a byte order mark.
        with (output / name).open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            csv.writer(file).writerows([header.split(), *(map(_cell, row) for row in rows)])
    return list(tables)


def _cell(value: Any) -> Any:
    """An apostrophe keeps text from being read as anything else. An unknown number is an empty cell."""
    if isinstance(value, str):
        text = FORMULA_AFTER_SEMICOLON.sub(";'", " ".join(value.split()))
        return f"'{text}" if NOT_TEXT.match(text) else text
    return None if value is None or not math.isfinite(value) else str(value)


def _all_series(tasks: list[Task]) -> list[tuple[Task, Series]]:
    return [(task, series) for task in tasks for series in task.series]


def _numbers(estimate: Estimate | None) -> Row:
    return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3


def _results(tasks: list[Task]) -> Iterator[Row]:
    for task, series in _all_series(tasks):
        for name, curves_of in task.quantities.items():
            curves = curves_of(series)
            cautions = len(series.runs) - len(curves.counted), task.has_unequal_lengths
            yield [task.title, series.title, name, len(curves.counted), *_numbers(curves.final), *cautions]


def _curves(tasks: list[Task]) -> Iterator[Row]:
    for task, series in _all_series(tasks):
        for name, curves_of in task.quantities.items():
            if (curves := curves_of(series)).counted:
                steps, seconds, mean = curves.mean_curve
                for point in zip(steps, seconds.mean(axis=-1), *_numbers(mean), strict=True):
                    yield [task.title, series.title, name, len(curves.counted), *point]


def _runs(tasks: list[Task]) -> Iterator[Row]:
    for task, series in _all_series(tasks):
        settings = ", ".join(f"{key}={value}" for key, value in series.differences.items())
        for run in series.runs:
            facts = run.name, run.seed, not run.problem, run.steps, run.offline_updates
            finals = _last(task.returns_of(run)), _last(task.successes_of(run))
            yield [task.title, series.title, *facts, *finals, settings, run.remarks]


def _last(curve: Curve | None) -> float | None:
    return None if curve is None else curve.returns[-1]


def _overall(overall: list[Overall]) -> Iterator[Row]:
    for row in overall:
        yield [row.label, row.n_runs, *_numbers(row.estimate), "; ".join(row.notes)]
