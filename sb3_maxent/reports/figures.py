"""The report's pictures."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sb3_maxent.reports.comparison import Estimate, Overall, Series, Task, bootstrap

Colors = dict[str, Any]

STYLE: dict[Any, Any] = {
    # Names come from folders, so a "$" must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
LEFT_OUT = dict(linestyle=":", linewidth=1.2)
GOES_ONLINE: dict[str, Any] = dict(linestyle="--", linewidth=1)


def choose_colors(tasks: list[Task]) -> Colors:
    """Give each label one color for the whole report."""
    all_series = [series for task in tasks for series in task.series]
    labels = dict.fromkeys([*(series.label for series in all_series), *(series.algo for series in all_series)])
    palette = mpl.colormaps["tab20"]
    return dict(zip(labels, cycle(palette([*range(0, 20, 2), *range(1, 20, 2)])), strict=False))


def draw_task(task: Task, colors: Colors, path: Path) -> None:
    """Draw a task's learning curves against steps and wall time, and its final returns."""
    drawn = [series for series in task.series if series.curves or series.left_out]
    legend = [(Line2D([], [], color=colors[series.label], linewidth=3), _wrap(series.label)) for series in drawn]
    if any(series.left_out for series in drawn):
        legend.append((Line2D([], [], color="gray", **LEFT_OUT), "left out: unfinished or repeated"))  # type: ignore[arg-type]
    if any(series.online_from for series in drawn):
        legend.append((Line2D([], [], color="gray", **GOES_ONLINE), "goes online"))
    with _figure(path, 12, 3.8 + 0.3 * (len(legend) // 3)) as figure:
        by_steps, by_time, final = figure.subplots(1, 3, sharey=True, width_ratios=[2, 2, 1])
        for series in drawn:
            _draw_curves(series, by_steps, by_time, colors[series.label])
            _mark_going_online(series, by_steps, by_time, colors[series.label])
        for position, series in enumerate(task.measured):
            returns, color = series.final_returns, colors[series.label]
            final.plot(np.full(len(returns), position - 0.15), returns, ".", color=color, alpha=0.5)
            _draw_estimate(final, position, bootstrap([returns], np.mean), color, vertical=True)
        by_steps.set(xlabel=_steps_label(task), ylabel="Evaluation return" if task.is_evaluated else "Training return")
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_time.set(xlabel="Wall time (minutes)")
        if not any(np.isfinite(curve.seconds).any() for series in drawn for curve in series.curves + series.left_out):
            by_time.set(xticks=[])
            by_time.text(0.5, 0.5, "No times were logged", color="gray", ha="center", transform=by_time.transAxes)
        final.set(xlabel="Final return", xticks=[], xlim=(-0.7, max(len(task.measured), 1) - 0.3))
        figure.suptitle(_wrap(task.env) + (" (unequal lengths)" if task.has_unequal_lengths else ""))
        # The names go in afterwards: some versions of Matplotlib drop a label that starts with "_".
        box = figure.legend(
            [line for line, _ in legend], ["-"] * len(legend), loc="outside lower center", ncols=3, frameon=False
        )
        for text, (_, label) in zip(box.get_texts(), legend, strict=True):
            text.set_text(label)


def draw_overall(rows: list[Overall], colors: Colors, path: Path) -> None:
    """Draw the interquartile means of the algorithms that have one."""
    estimates = {row.label: row.estimate for row in rows if row.estimate}
    with _figure(path, 12, 1 + 0.5 * len(estimates)) as figure:
        axes = figure.subplots()
        for position, (label, estimate) in enumerate(estimates.items()):
            _draw_estimate(axes, position, estimate, colors[label], vertical=False)
        axes.set_yticks(range(len(estimates)), [_wrap(label) for label in estimates])
        axes.set(xlabel="Interquartile mean of the normalized final returns", ylim=(len(estimates) - 0.5, -0.5))


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page has the name as text too
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=130)


def _wrap(label: str) -> str:
    label = label.encode(errors="replace").decode()  # Matplotlib cannot draw a file name that is not UTF-8
    return textwrap.fill(label, 44, max_lines=3, placeholder="…")


def _draw_curves(series: Series, by_steps: Axes, by_time: Axes, color: Any) -> None:
    for curve in series.left_out:
        for axes, x in ((by_steps, curve.steps), (by_time, curve.seconds / 60)):
            axes.plot(x, curve.returns, color=color, marker="x", markevery=[-1], **LEFT_OUT)  # type: ignore[arg-type]
    if series.curves:
        steps, seconds, mean = series.mean_curve()
        for axes, x in ((by_steps, steps), (by_time, seconds / 60)):
            axes.plot(x, mean.value, color=color, marker="o" if len(steps) == 1 else "")
            axes.fill_between(x, mean.low, mean.high, color=color, alpha=0.2, linewidth=0)


def _mark_going_online(series: Series, by_steps: Axes, by_time: Axes, color: Any) -> None:
    if (step := series.online_from) is None or not (curves := series.curves or series.left_out):
        return
    by_steps.axvline(step, color=color, **GOES_ONLINE)
    seconds = np.mean([np.interp(step, [0, *curve.steps], [0, *curve.seconds], right=np.nan) for curve in curves])
    if np.isfinite(seconds):
        by_time.axvline(float(seconds) / 60, color=color, **GOES_ONLINE)


def _steps_label(task: Task) -> str:
    if not any(run.offline_updates for run in task.runs):
        return "Steps"
    return "Offline updates + environment steps" if any(run.env_steps for run in task.runs) else "Offline updates"


def _draw_estimate(axes: Axes, position: int, estimate: Estimate, color: Any, vertical: bool) -> None:
    for values, style in (([estimate.low, estimate.high], "-"), ([estimate.value], "o")):
        positions = [position] * len(values)
        axes.plot(*((positions, values) if vertical else (values, positions)), style, color=color, linewidth=2)
