"""The Zoo makes a run's folder before it builds the env and the model. If either is refused, the folder goes again."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stable_baselines3.common.monitor import Monitor

MONITOR_HEADER_LINES = 2


@contextmanager
def removing_unused(run_folder: Path) -> Iterator[None]:
    """If the block fails, remove the folder and its parents, as far as they are new and hold nothing of value."""
    new_folders = [folder for folder in (run_folder, *run_folder.parents) if not folder.exists()]
    try:
        yield
    except BaseException:
        # Two runs that start together get the same folder from the Zoo, so the other one may be using it.
        with suppress(OSError):
            if new_folders and all(_is_blank(path) for path in run_folder.iterdir()):
                for path in (*run_folder.iterdir(), *new_folders):
                    path.rmdir() if path.is_dir() else path.unlink()
        raise


def _is_blank(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return path.name.endswith(Monitor.EXT) and len(path.read_bytes().splitlines()) <= MONITOR_HEADER_LINES
