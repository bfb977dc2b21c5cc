"""Write a comparison of runs as a page, pictures and Markdown tables."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import jinja2
import numpy as np

from sb3_maxent.reports.comparison import Estimate, Series, Task, across_tasks, bootstrap, group_runs
from sb3_maxent.reports.figures import Colors, choose_colors, draw_overall, draw_task
from sb3_maxent.runs.results import Run

PAGE, TABLES = "index.html", "results.md"
METHOD = (
    "Bands and brackets are 95% bootstrap intervals over seeds. With fewer than about ten seeds they are too narrow, "
    "and one seed has none. Runs that are left out are drawn dotted and enter no average."
)
OFFLINE = (
    " Offline updates learn from logged data and take no step of the environment. A run makes them first, and the curves "
    "count both. Only training episodes are timed, so a run that never goes online has no wall time."
)
# Markdown's marks, but for an underscore inside a word and a dot or colon that starts no link.
MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)


@dataclass(frozen=True)
class Section:
    """A table with its title, caption and picture. All of it is plain text, which each format escapes in its own way."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    picture: str | None = None


def write_report(runs: list[Run], title: str, output: Path) -> str:
    """Write the page, the pictures and the tables into ``output``, and return a sentence on what they rest on."""
    output.mkdir(parents=True, exist_ok=True)
    tasks = group_runs(runs)
    colors = choose_colors(tasks)
    sections = [_task_section(task, number, colors, output) for number, task in enumerate(tasks, 1)]
    sections = [_overall_section(tasks, colors, output), *sections, _runs_section(runs)]

    n_left_out = sum(bool(run.problem) for run in runs)
    summary = f"{len(runs) - n_left_out} of {len(runs)} runs count."
    summary += f" {n_left_out} left out: the table of runs says why." if n_left_out else ""
    template = jinja2.Template((Path(__file__).parent / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(title=title, summary=summary, method=METHOD, sections=sections)
    (output / PAGE).write_text(page, encoding="utf-8", errors="replace")
    (output / TABLES).write_text(_markdown(title, f"{summary} {METHOD}", sections), encoding="utf-8", errors="replace")
    return summary


def _overall_section(tasks: list[Task], colors: Colors, output: Path) -> Section:
    overall = across_tasks(tasks)
    picture = "interquartile-mean.png" if any(row.estimate for row in overall) else None
    if picture:
        draw_overall(overall, colors, output / picture)
    caption = (
        "The mean of the middle half of an algorithm's runs on all tasks. On each task, 0 is the lowest point of any "
        "learning curve that counts and 1 is the best final return, so scores compare only within this report."
    )
    rows = [[row.label, _format(row.estimate), str(row.n_runs), "; ".join(row.notes)] for row in overall]
    return Section("Across tasks", caption, ["Algorithm", "Interquartile mean", "Runs", "Notes"], rows, picture)


def _task_section(task: Task, number: int, colors: Colors, output: Path) -> Section:
    picture = None
    if any(series.curves or series.left_out for series in task.series):
        picture = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', task.env)[:80]}.png"
        draw_task(task, colors, output / picture)
    caption = (
        "The final return is that of the last evaluation."
        if task.is_evaluated
        else "Not every run was evaluated, so these are returns of training episodes, exploration included. "
        "Each point averages the last tenth of a run's episodes, 100 at most."
    )
    caption += OFFLINE if any(run.offline_updates for run in task.runs) else ""
    header = ["Algorithm", "Final return", "Seeds", *_length_columns(task.runs), "Minutes", "Notes"]
    return Section(task.env, caption, header, [_series_row(series, task) for series in task.series], picture)


def _length_columns(runs: list[Run]) -> dict[str, Callable[[Run], int]]:
    """Return the headings under which a table tells the lengths of these runs, and the count that each shows."""
    if any(run.offline_updates for run in runs):
        return {"Offline updates": attrgetter("offline_updates"), "Environment steps": attrgetter("env_steps")}
    return {"Steps": attrgetter("steps")}


def _series_row(series: Series, task: Task) -> list[str]:
    columns = _length_columns(task.runs).values()
    n_left_out = len(series.runs) - len(series.curves)
    notes = [f"{n_left_out} left out"] if n_left_out else []
    if not series.curves:
        return [series.label, "–", "0", *["–"] * len(columns), "–", *notes]
    if task.has_unequal_lengths:
        notes.append("unequal lengths")
    last_step = min(curve.steps[-1] for curve in series.curves)
    if last_step < 0.9 * min(run.steps for run in series.counted):
        notes.append(f"last measured at {_name_step(last_step, series.counted[0].offline_updates)}")
    minutes = np.mean([run.training.seconds[-1] / 60 if run.training else np.nan for run in series.counted])
    final_return = _format(bootstrap([series.final_returns], np.mean))
    return [
        series.label,
        final_return,
        str(len(series.counted)),
        *(_span([count(run) for run in series.counted]) for count in columns),
        "–" if np.isnan(minutes) else f"{minutes:.1f}",
        "; ".join(notes),
    ]


def _name_step(step: float, offline_updates: int) -> str:
    if not offline_updates:
        return f"step {step:,.0f}"
    return f"offline update {step:,.0f}" if step <= offline_updates else f"environment step {step - offline_updates:,.0f}"


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _runs_section(runs: list[Run]) -> Section:
    rows, columns = [], _length_columns(runs)
    for run in runs:
        notes = [f"left out, {run.problem}"] if run.problem else []
        notes += run.notes
        lengths = [f"{count(run):,}" for count in columns.values()]
        rows.append([run.name, "–" if run.seed is None else str(run.seed), *lengths, "; ".join(notes)])
    return Section("Runs", "Every run that was found.", ["Folder", "Seed", *columns, "Notes"], rows)


def _format(estimate: Estimate | None) -> str:
    """Write ``value [low, high]`` with at least three significant digits in the largest of them."""
    if estimate is None:
        return "–"
    largest = np.nanmax(np.abs([estimate.value, estimate.low, estimate.high]))
    decimals = max(2 - math.floor(math.log10(largest)), 1) if largest else 1
    value, low, high = (f"{number:.{decimals}f}" for number in (estimate.value, estimate.low, estimate.high))
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def _markdown(title: str, introduction: str, sections: list[Section]) -> str:
    lines = [f"# {_escape(title)}", "", introduction]
    for section in sections:
        lines += ["", f"## {_escape(section.title)}", "", section.caption, ""]
        for row in [section.header, ["---"] * len(section.header), *section.rows]:
            lines.append(f"| {' | '.join(map(_escape, row))} |")
        if section.picture:
            lines += ["", f"![{_escape(section.title)}]({section.picture})"]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    is_interval = re.fullmatch(r"[-\d.]+ \[[-\d., ]+\]", text)
    return text if is_interval else MARKDOWN_MARKS.sub(r"\\\g<0>", " ".join(text.split()))
