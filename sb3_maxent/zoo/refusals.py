"""The Zoo makes a run's folder before it builds the env and the model. If either is refused, the folder goes again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stable_baselines3.common.monitor import Monitor

MONITOR_HEADER_LINES = 2


@contextmanager
def removing_unused(run_folder: Path, claimed: Callable[[], Path | None]) -> Iterator[None]:
    """
    If the block fails, remove the run's folder and its parents, as far as they are new and hold nothing of value.

    :param run_folder: The folder that the Zoo has chosen. It gives the same one to runs that start together.
    :param claimed: Returns the folder that has become this run's alone, if it got that far
    """
    existing = [folder for folder in (run_folder, *run_folder.parents) if folder.exists()]
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if (own := claimed()) and own not in existing and all(map(_is_blank, own.iterdir())):
                for path in (*own.iterdir(), own, *(parent for parent in own.parents if parent not in existing)):
                    path.rmdir() if path.is_dir() else path.unlink()
        raise


def _is_blank(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return path.name.endswith(Monitor.EXT) and len(path.read_bytes().splitlines()) <= MONITOR_HEADER_LINES
