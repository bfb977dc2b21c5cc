"""The report's figures, how they look, and the files that they are written to."""

import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from sb3_maxent.reports.comparison import Overall, Series, Task
from sb3_maxent.reports.estimates import Curves, Estimate

# Okabe and Ito's colours, which differ with any colour vision. Their yellow is too pale for a line.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvP*<"
WIDTH, DPI = 7, 220  # in inches, the width of a paper's text, so that fonts keep their size there
# Each format with the metadata that leaves its date out, so that equal runs give equal files.
FORMATS: dict[str, Any] = {"png": None, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
STYLE: dict[Any, Any] = {
    # Names come from users, so a "$" must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "font.size": 8,
    "figure.titlesize": 9,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "sb3_maxent",
}
Legend = list[tuple[Any, str]]

ONE_SEED: dict[str, Any] = dict(linewidth=0.6, alpha=0.4, zorder=1.5)
INTERVAL: dict[str, Any] = dict(linewidth=0, alpha=0.18)
LEFT_OUT: dict[str, Any] = dict(linestyle=":", linewidth=1)
GOES_ONLINE: dict[str, Any] = dict(linestyle="--", linewidth=0.8)
MARKERS_PER_CURVE = 4
ROW_HEIGHT, LINE_HEIGHT = 1.9, 0.16  # in inches, of a row of panels and of a line of text
LINE_LENGTH, HANDLE_LENGTH, LABEL_LENGTH = 112, 9, 46  # in characters, of the figure's width and of a legend's parts


class Look(NamedTuple):
    """The marker tells series apart where the colours repeat, and in grey print."""

    color: str
    marker: str


Looks = dict[str, Look]


def choose_looks(figures: list[list[str]]) -> dict[str, Look]:
    """
    Give each label one look for the whole report, as unlike those in its own figures as can be.

    :param figures: The labels that each figure shows
    """
    looks: dict[str, Look] = {}
    for label in dict.fromkeys(label for labels in figures for label in labels):
        beside = [looks[other] for labels in figures if label in labels for other in labels if other in looks]
        looks[label] = _least_used(beside, list(looks.values()))
    return looks


def _least_used(*groups: list[Look]) -> Look:
    def uses(look: Look) -> list[tuple[int, ...]]:
        return [
            (group.count(look), sum(look.color == color for color, _ in group), sum(look.marker == mark for _, mark in group))
            for group in groups
        ]

    return min(map(Look._make, product(COLORS, MARKERS)), key=uses)


@contextmanager
def saved_figure(path: Path, height: float) -> Iterator[Figure]:
    """Give a figure to draw on, and then write it to ``path`` with the suffix of each format."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # see `undrawable`
        figure = Figure((WIDTH, height), layout="constrained")
        yield figure
        for suffix, metadata in FORMATS.items():
            figure.savefig(path.with_suffix(f".{suffix}"), dpi=DPI, metadata=metadata)
            figure.set_layout_engine("none")  # the other formats keep this layout


def wrap(label: str, width: int) -> str:
    """Break a label into lines. What cannot be printed, such as a file name that is not UTF-8, becomes a question mark."""
    return textwrap.fill(_printable(label), width, max_lines=4, placeholder="…", break_on_hyphens=False)


def _printable(label: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in " ".join(label.split()))


def undrawable(labels: Iterable[str]) -> list[str]:
    """Return the labels with a character that none of the figures' fonts has."""
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in mpl.rcParams["font.family"])
    codes = {code for file in files for code in font_manager.get_font(file).get_charmap()}
    return [label for label in dict.fromkeys(labels) if not codes.issuperset(map(ord, _printable(label)))]


def draw_task(task: Task, number: int, looks: Looks, output: Path) -> str | None:
    """Draw curves against steps and wall time, and the final values, in a row for each quantity. Return the file's name."""
    if not any(series.returns.drawn for series in task.series):
        return None
    path = output / f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', task.env)[:80]}.png"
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
    return path.name


def draw_overall(rows: list[Overall], looks: Looks, output: Path) -> str | None:
    """Draw the interquartile means of the algorithms that have one, and return the file's name."""
    estimates = {row.label: row.estimate for row in rows if row.estimate}
    if not estimates:
        return None
    path = output / "interquartile-mean.png"
    names = [wrap(label, LABEL_LENGTH) for label in estimates]
    n_lines = max(name.count("\n") + 1 for name in names)
    with saved_figure(path, 0.75 + (0.05 + LINE_HEIGHT * max(n_lines, 1.5)) * len(names)) as figure:
        axes = figure.subplots()
        for position, (label, estimate) in enumerate(estimates.items()):
            _draw_estimate(axes, position, estimate, looks[label], vertical=False)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Interquartile mean of the normalized final returns", ylabel="Algorithm")
        axes.set_ylim(len(names) - 0.4, -0.6)
    return path.name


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
