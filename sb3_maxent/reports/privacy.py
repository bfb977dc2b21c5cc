"""A report is made to be passed on, so it must not tell on whose machine, or where on it, the runs were trained."""

import getpass
import platform
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_maxent.runs.results import Run

HIDDEN = "…"
_WORD = r"""[^\s/\\'",;()\[\]{}]+"""
PLACE = re.compile(
    r"""(?P<scheme>\b[a-z][\w+]*://)[^\s'"]*[^\s'",.)\]}]"""
    r"|\b\d{1,3}(\.\d{1,3}){3}\b"
    # An absolute path, of any system. A folder's name may have a few words, as in C:\Users\Ann Lee.
    rf"|(?<![\w.~/\\)\]])([A-Za-z]:|~\w+)?[/\\]+(?P<folders>({_WORD}( {_WORD}){{0,2}}[/\\]+)*)(?P<file>{_WORD})"
)
HOMES = re.compile(r"(.*[/\\])?(home|Users)[/\\]+")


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
