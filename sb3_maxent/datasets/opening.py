"""Find out what kind of dataset a source is, and read it."""

from collections.abc import Mapping
from typing import Any

from sb3_maxent.datasets.containers import LoggedData


def open_dataset(source: Any) -> LoggedData:
    """Read a dataset."""
    if isinstance(source, LoggedData):
        return source
    if isinstance(source, Mapping):
        return LoggedData(dict(source), source.get("observation_space"), source.get("action_space"))
    raise ValueError(f"A dataset cannot be a {type(source).__name__}.")
