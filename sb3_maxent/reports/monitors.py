"""Read the episodes in a run's monitor files, also after a spreadsheet has saved them again."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MONITORS = "*monitor.csv"
COLUMNS, SUCCESS = ["r", "l", "t"], "is_success"
LARGEST_COUNT = 1e15  # of an episode's steps, or of a run's seconds
# A resume sets the clock back now and then. If it goes back in more than this share of the rows, they were sorted by hand.
MOST_CLOCK_RESETS = 0.2


def read_episodes(folder: Path, notes: list[str]) -> pd.DataFrame:
    """
    Return the return ``r``, length ``l`` and end time ``t`` of the training episodes of all envs, in order.

    If the monitors recorded ``is_success``, that is a further column, with NaN where it is not known.

    :param notes: Receives a remark on each file that is left out, put right or unreadable
    """
    tables = {}
    for path in _own_files(folder, notes):
        try:
            tables[path.name] = _read_table(path)
        except (OSError, ValueError, csv.Error) as error:
            notes.append(f"cannot read {path.name} ({getattr(error, 'strerror', error)})")
            tables = {}  # the other envs alone would miscount the steps
            break
    kept = [_with_steady_clock(table, name, notes) for name, table in _without_copies(tables, notes).items()]
    return pd.concat(kept).sort_values("t", kind="stable") if kept else pd.DataFrame(columns=COLUMNS, dtype=float)


def _is_numbered(name: str) -> bool:
    return re.fullmatch(r"(0|[1-9][0-9]*)\.monitor\.csv", name) is not None


def _own_files(folder: Path, notes: list[str]) -> list[Path]:
    """The Zoo and SB3's ``make_vec_env`` number their files. Beside those, a file with another name is a stray."""
    paths = sorted(path for path in folder.glob(MONITORS) if path.is_file() and not path.name.startswith("."))
    own = [path for path in paths if _is_numbered(path.name)] or paths
    notes += [f"{path.name} is not one of its monitor files, and is ignored" for path in paths if path not in own]
    return own


def _without_copies(tables: dict[str, pd.DataFrame], notes: list[str]) -> dict[str, pd.DataFrame]:
    """Among files with names of the user's choice, a copy shows by its first episode, which is timed to the microsecond."""
    originals: dict[str | tuple, str] = {}
    for name in sorted(tables, key=lambda name: (-len(tables[name]), len(name))):
        if not tables[name].empty:
            original = originals.setdefault(name if _is_numbered(name) else tuple(tables[name][COLUMNS].iloc[0]), name)
            if original != name:
                notes.append(f"{name} repeats {original}, and is ignored")
    return {name: table for name, table in tables.items() if name in originals.values()}


def _read_table(path: Path) -> pd.DataFrame:
    content = path.read_bytes()
    has_comment = b"#" in content[:8]  # behind a byte order mark and a spreadsheet's quote
    # Without a header of its own, pandas refuses a row with too many cells, where it would else shift or drop some.
    options: Any = dict(sep=None, engine="python", header=None, dtype=str, skiprows=int(has_comment))
    rows = pd.read_csv(io.BytesIO(content), encoding=json.detect_encoding(content), **options).dropna(how="all")
    cells = rows[1:].set_axis(rows.iloc[0], axis="columns")
    if any(list(cells).count(name) != 1 for name in COLUMNS):
        raise ValueError("it needs one column each named r, l and t")
    if cells["t"].tail(1).isna().any():  # a kill may cut the last row short
        cells = cells.iloc[:-1]
    if not any(cells[name].str.contains(".", regex=False).any() for name in COLUMNS):
        cells = cells.replace(",", ".", regex=True)  # decimal commas, which cannot be groups of digits here
    table = cells[COLUMNS].astype(float)
    if not (table["l"].between(1, LARGEST_COUNT) & (table["l"] % 1 == 0) & (table["t"].abs() < LARGEST_COUNT)).all():
        raise ValueError("an episode has no whole length or no time")
    return table.assign(**{SUCCESS: _successes(cells[SUCCESS])}) if SUCCESS in cells else table


def _successes(cells: pd.Series) -> pd.Series:
    """Environments report a bool or a number, and a spreadsheet writes TRUE for True. Anything else becomes NaN."""
    words = cells.fillna("").astype(str).str.strip().str.lower().replace({"true": "1", "false": "0"})
    numbers = pd.to_numeric(words, errors="coerce").astype(float)
    return numbers.where(numbers.between(0, 1))


def _with_steady_clock(table: pd.DataFrame, name: str, notes: list[str]) -> pd.DataFrame:
    """Where the clock started again, go on from the time before, so that the episodes stay in the order of their rows."""
    durations = np.diff(table["t"], prepend=min(table["t"].iloc[0], 0))
    resets = durations < 0
    if not resets.any() or resets.sum() > max(MOST_CLOCK_RESETS * len(table), 1):
        return table
    notes.append(f"the clock of {name} goes back, so its times are estimated")
    return table.assign(t=np.where(resets, np.median(durations[~resets]), durations).cumsum())
