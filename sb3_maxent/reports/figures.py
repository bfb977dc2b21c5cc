"""The report's figures."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sb3_maxent.reports.comparison import Series, Task
from sb3_maxent.reports.estimates import Curves, Estimate
from sb3_maxent.reports.overall import Overall
from sb3_maxent.reports.style import Look, saved_figure, wrap

Looks = dict[str, Look]
Legend = list[tuple[Any, str]]

ONE_SEED: dict[str, Any] = dict(linewidth=0.6, alpha=0.4, zorder=1.5)
INTERVAL: dict[str, Any] = dict(linewidth=0, alpha=0.18)
LEFT_OUT: dict[str, Any] = dict(linestyle=":", linewidth=1)
GOES_ONLINE: dict[str, Any] = dict(linestyle="--", linewidth=0.8)
MARKERS_PER_CURVE = 4
ROW_HEIGHT, LINE_HEIGHT = 1.9, 0.16  # in inches, of a row of panels and of a line of text
LINE_LENGTH, HANDLE_LENGTH, LABEL_LENGTH = 112, 9, 46  # in characters, of the figure's width and of a legend's parts


def draw_task(task: Task, looks: Looks, path: Path) -> None:
    """Draw a row for the return and one for the success rate: curves against steps and wall time, and the final values."""
    drawn = [series for series in task.series if series.returns.drawn or series.successes.drawn]
    legend = _legend(drawn, looks)
    n_columns = _n_columns(legend)
    columns = np.array_split([text.count("\n") + 1 for _, text in legend], n_columns)
    height = 0.3 + ROW_HEIGHT * len(task.quantities) + LINE_HEIGHT * (1 + max(map(sum, columns)))
    with saved_figure(path, height) as figure:
        ratios = [2, 2, np.clip(len(task.measured) / 5, 0.9, 2)]
        rows = figure.subplots(len(task.quantities), 3, squeeze=False, width_ratios=ratios)
        for row, (name, curves_of) in zip(rows, task.quantities.items(), strict=True):
            for series in drawn:
                _draw_curves(curves_of(series), row[0], row[1], looks[series.title])
                _mark_going_online(series, row[0], row[1], looks[series.title].color)
            for position, series in enumerate(task.measured):
                if final := curves_of(series).final:
                    _draw_estimate(row[2], position, final, looks[series.title], vertical=True)
            _label_row(row, name, task, [curves_of(series) for series in drawn])
        for axes in rows[1:].flat:
            axes.set_ylim(-0.04, 1.04)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.suptitle(wrap(task.title, 90) + (" (unequal lengths)" if task.has_unequal_lengths else ""))
        figure.align_ylabels()
        _add_legend(figure, legend, n_columns)


def draw_overall(rows: list[Overall], looks: Looks, path: Path) -> None:
    """Draw the interquartile means of the algorithms that have one."""
    estimates = {row.label: row.estimate for row in rows if row.estimate}
    names = [wrap(label, LABEL_LENGTH) for label in estimates]
    n_lines = max(name.count("\n") + 1 for name in names)
    with saved_figure(path, 0.75 + (0.05 + LINE_HEIGHT * max(n_lines, 1.5)) * len(names)) as figure:
        axes = figure.subplots()
        for position, (label, estimate) in enumerate(estimates.items()):
            _draw_estimate(axes, position, estimate, looks[label], vertical=False)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Interquartile mean of the normalized final returns", ylabel="Algorithm")
        axes.set_ylim(len(names) - 0.4, -0.6)


def _legend(drawn: list[Series], looks: Looks) -> Legend:
    """The series, and then each kind of line that the figure has."""
    legend: Legend = [(Line2D([], [], **looks[series.title]._asdict()), wrap(series.title, LABEL_LENGTH)) for series in drawn]
    finals = [curves.final for series in drawn for curves in (series.returns, series.successes) if curves.final]
    if any(final.has_interval for final in finals):
        legend.append((Patch(color="black", **INTERVAL), "95% interval"))
    if any(map(_shows_seeds, finals)):
        legend.append((Line2D([], [], color="black", **ONE_SEED), "one seed"))
    if any(series.returns.left_out for series in drawn):
        legend.append((Line2D([], [], color="gray", **LEFT_OUT), "run left out"))
    if any(series.online_from for series in drawn):
        legend.append((Line2D([], [], color="gray", **GOES_ONLINE), "goes online"))
    return legend


def _n_columns(legend: Legend) -> int:
    """As few rows as fit the figure's width, filled evenly."""
    longest = max(len(line) for _, text in legend for line in text.split("\n"))
    n_rows = math.ceil(len(legend) / (LINE_LENGTH // (HANDLE_LENGTH + longest)))
    return math.ceil(len(legend) / n_rows)


def _add_legend(figure: Figure, legend: Legend, n_columns: int) -> None:
    # The names go in afterwards: some versions of Matplotlib drop a label that starts with "_".
    handles = [handle for handle, _ in legend]
    box = figure.legend(handles, ["-"] * len(legend), loc="outside lower center", ncols=n_columns, frameon=False)
    for text, (_, label) in zip(box.get_texts(), legend, strict=True):
        text.set_text(label)


def _label_row(row: np.ndarray, name: str, task: Task, all_curves: list[Curves]) -> None:
    by_steps, by_time, final = row
    by_time.sharey(by_steps)
    by_steps.set(xlabel=_steps_label(task), ylabel=name)
    by_time.set(xlabel="Wall time (minutes)", ylabel=name)
    final.set(xlabel="Algorithm", ylabel=f"Final {name.partition(' ')[2]}")
    final.set(xticks=[], xlim=(-0.8, max(len(task.measured), 1) - 0.4))
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in (by_steps, by_time):
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if not any(np.isfinite(curve.seconds).any() for curves in all_curves for curve in curves.drawn):
        by_time.set(xticks=[])
        by_time.text(0.5, 0.5, "No times were logged", color="gray", ha="center", transform=by_time.transAxes)
    if not task.measured:
        final.set(yticks=[])
        final.text(0.5, 0.5, "No run\ncounts", color="gray", ha="center", transform=final.transAxes)


def _shows_seeds(estimate: Estimate) -> bool:
    return not estimate.has_interval and estimate.points.shape[-1] > 1


def _draw_curves(curves: Curves, by_steps: Axes, by_time: Axes, look: Look) -> None:
    for curve in curves.left_out:
        for axes, x in ((by_steps, curve.steps), (by_time, curve.seconds / 60)):
            axes.plot(x, curve.returns, color=look.color, marker="x", markevery=[-1], **LEFT_OUT)
    if not curves.counted:
        return
    steps, seconds, mean = curves.mean_curve
    marked = list(range(len(steps) - 1, -1, -math.ceil(len(steps) / MARKERS_PER_CURVE)))
    for axes, own_x in ((by_steps, steps[:, None]), (by_time, seconds / 60)):
        x = own_x.mean(axis=-1)
        axes.plot(x, mean.value, color=look.color, marker=look.marker, markevery=marked)
        if mean.has_interval:
            axes.fill_between(x, mean.low, mean.high, color=look.color, **INTERVAL)
        elif _shows_seeds(mean):
            axes.plot(own_x, mean.points, color=look.color, marker="." if len(steps) == 1 else "", **ONE_SEED)


def _mark_going_online(series: Series, by_steps: Axes, by_time: Axes, color: str) -> None:
    if (step := series.online_from) is None or not (curves := series.returns.counted or series.returns.left_out):
        return
    by_steps.axvline(step, color=color, **GOES_ONLINE)
    seconds = np.mean([np.interp(step, [0, *curve.steps], [0, *curve.seconds], right=np.nan) for curve in curves])
    if np.isfinite(seconds):
        by_time.axvline(float(seconds) / 60, color=color, **GOES_ONLINE)


def _steps_label(task: Task) -> str:
    if not any(run.offline_updates for run in task.runs):
        return "Steps"
    return "Offline updates + environment steps" if any(run.env_steps for run in task.runs) else "Offline updates"


def _draw_estimate(axes: Axes, position: int, estimate: Estimate, look: Look, vertical: bool) -> None:
    """Draw the value, its interval if it has one, and beside it a point for each run."""

    def plot(place: float, values: Any, **style: Any) -> None:
        places = np.full(len(values), place)
        axes.plot(*((places, values) if vertical else (values, places)), color=look.color, **style)

    if len(estimate.points) > 1:
        plot(position - 0.22, estimate.points, linestyle="", marker=".", markeredgewidth=0, markersize=5.5, alpha=0.55)
    if estimate.has_interval:
        plot(position, [estimate.low, estimate.high])
    plot(position, [estimate.value], linestyle="", marker=look.marker, markersize=5)
