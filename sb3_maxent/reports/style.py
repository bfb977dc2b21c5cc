"""How the report's figures look, and the files that they are written to."""

import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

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


class Look(NamedTuple):
    """The marker tells series apart where the colours repeat, and in grey print."""

    color: str
    marker: str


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
