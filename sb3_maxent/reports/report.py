"""Write a comparison of runs as a page, figures, Markdown tables and CSV files."""

import getpass
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2

from sb3_maxent.reports import tables
from sb3_maxent.reports.comparison import across_tasks, group_runs, set_labels
from sb3_maxent.reports.estimates import FEWEST_SEEDS
from sb3_maxent.reports.figures import FORMATS, choose_looks, draw_overall, draw_task, undrawable
from sb3_maxent.reports.runs import Run
from sb3_maxent.saving.files import check_not_taken, checksum, write_atomically

PAGE, TABLES = "index.html", "results.md"
# The page ends with the checksums of the report's files, its own without this line among them.
SEAL = re.compile(rb"<!-- sb3-maxent report: ([0-9a-f ]+) -->\n\Z")
METHOD = (
    "Bands, bars and square brackets are 95% bootstrap intervals over seeds, which are too narrow with fewer than about ten. "
    f"With fewer than {FEWEST_SEEDS} seeds there is no interval, and each seed is shown instead. "
    "Runs that are left out are drawn dotted and enter no average."
)
# Markdown's marks, but for an underscore inside a word and a dot or colon that starts no link.
MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)
# A report is made to be passed on, so it must not tell on whose machine, or where on it, the runs were trained.
HIDDEN = "…"
_WORD = r"""[^\s/\\'",;()\[\]{}]+"""
PLACE = re.compile(
    r"""(?P<scheme>\b[a-z][\w+]*://)[^\s'"]*[^\s'",.)\]}]"""
    r"|\b\d{1,3}(\.\d{1,3}){3}\b"
    # An absolute path, of any system. A folder's name may have a few words, as in C:\Users\Ann Lee.
    rf"|(?<![\w.~/\\)\]])([A-Za-z]:|~\w+)?[/\\]+(?P<folders>({_WORD}( {_WORD}){{0,2}}[/\\]+)*)(?P<file>{_WORD})"
)
HOMES = re.compile(r"(.*[/\\])?(home|Users)[/\\]+")


def write_report(
    runs: list[Run], title: str, output: Path, labels: Mapping[str, str] | None = None, overwrite: bool = False
) -> str:
    """
    Write the page, the figures and the tables, and return a sentence on what they rest on.

    :param runs: The runs to compare
    :param title: The page's heading
    :param output: The folder to write into
    :param labels: The text to show for an algorithm, an environment, or an automatic name such as ``sql (tau=0.1)``
    :param overwrite: Whether to also replace files that no report wrote, or that were edited since
    """
    with TemporaryDirectory() as draft:
        summary = _write_files(anonymized(runs), title, Path(draft), labels or {})
        files = {path.name: path.read_bytes() for path in sorted(Path(draft).iterdir())}
    _publish(files, output, overwrite)
    return summary


def _publish(files: dict[str, bytes], output: Path, overwrite: bool) -> None:
    """Replace only what a report wrote and nobody has edited. If any other file is in the way, write nothing."""
    present = {name: (output / name).read_bytes() for name in files if (output / name).is_file()}
    seal = SEAL.search(present.get(PAGE, b""))
    checksums = list(map(checksum, files.values()))
    known = {*checksums, *(seal[1].decode().split() if seal else [])}
    for name in files:
        is_own = name in present and checksum(SEAL.sub(b"", present[name])) in known
        check_not_taken(output / name, overwrite or is_own)
    output.mkdir(parents=True, exist_ok=True)
    # The page comes last, so that after an interruption each file is either the old page's or the new one's.
    page = files.pop(PAGE) + f"<!-- sb3-maxent report: {' '.join(checksums)} -->\n".encode()
    for name, content in (*files.items(), (PAGE, page)):
        write_atomically((output / name).resolve(), content)


def _write_files(runs: list[Run], title: str, output: Path, labels: Mapping[str, str]) -> str:
    tasks = group_runs(runs)
    set_labels(tasks, labels)
    overall = across_tasks(tasks)
    looks = choose_looks([[series.title for series in task.series] for task in tasks] + [[row.label] for row in overall])
    sections = []
    for number, task in enumerate(tasks, 1):
        sections += [tables.task_section(task, draw_task(task, number, looks, output)), *tables.settings_sections(task)]
    sections = [tables.overall_section(overall, draw_overall(overall, looks, output)), *sections, tables.runs_section(runs)]
    files = [*tables.write_spreadsheets(tasks, overall, output), TABLES]

    summary = _summary(runs, [*(task.title for task in tasks), *looks])
    template = jinja2.Template((Path(__file__).parent / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(title=title, summary=summary, method=METHOD, sections=sections, files=files, formats=FORMATS)
    (output / PAGE).write_text(page, encoding="utf-8", errors="replace")
    markdown = _markdown(title, f"{summary} {METHOD}", sections)
    (output / TABLES).write_text(markdown, encoding="utf-8", errors="replace")
    return summary


def _summary(runs: list[Run], labels: list[str]) -> str:
    n_left_out = sum(bool(run.problem) for run in runs)
    summary = f"{len(runs) - n_left_out} of {len(runs)} runs count."
    summary += f" {n_left_out} left out: the table of runs says why." if n_left_out else ""
    if n_undrawable := len(undrawable(labels)):
        summary += (
            f" The figures' font lacks characters of {n_undrawable} of the names: set others with --label, "
            "or add a font to font.family in a matplotlibrc file."
        )
    return summary


def _markdown(title: str, introduction: str, sections: list[tables.Section]) -> str:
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


def anonymized(runs: list[Run]) -> list[Run]:
    """Return the runs with only the last name of each absolute path, and without addresses. What differed still does."""
    places: dict[str, list[str]] = {}  # by what is shown of them

    def shown(place: re.Match[str]) -> str:
        name = "" if not place["file"] or HOMES.fullmatch(place["folders"]) else f"/{without_own_names(place['file'])}"
        text = f"{place['scheme'] or ''}{HIDDEN}{name}"
        alike = places.setdefault(text, [])
        if place[0] not in alike:
            alike.append(place[0])
        return f"{text}#{index + 1}" if (index := alike.index(place[0])) else text

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and next(iter(value)).startswith("object/apply:pathlib."):
            return cleaned("/".join(*value.values()))  # YAML holds a Path as its parts
        if isinstance(value, dict):
            return {key: cleaned(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return PLACE.sub(shown, value) if isinstance(value, str) else value

    runs = [replace(run, settings=cleaned(run.settings)) for run in runs]
    return [replace(run, problem=run.problem and without_own_names(cleaned(run.problem))) for run in runs]


def without_own_names(text: str) -> str:
    """Return the text without the names of this user and this machine."""
    names = [platform.node(), platform.node().partition(".")[0]]
    with suppress(KeyError, OSError, RuntimeError):  # a container's user may have no name
        names += [getpass.getuser(), Path.home().name]
    for name in filter(None, names):
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", HIDDEN, text)
    return text
