"""The Zoo makes a run's folder without a lock, and before the env or the model may be refused."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stable_baselines3.common.monitor import Monitor

from sb3_maxent.saving.files import lock
from sb3_maxent.zoo.monitor_files import monitor_file

MONITOR_HEADER_LINES = 2


def claim_run_folder(folder: Path, env_name: str) -> Path:
    """Return the new run's folder, or one with a higher number if a run that started at the same time has taken it."""
    number = folder.name.removeprefix(f"{env_name}_")
    # A sweep and `resume` hold the lock of the folder that they chose.
    if not number.isdecimal() or not folder.is_dir() or lock(folder).is_locked:
        return folder
    while not _claim(folder, env_name):
        number = str(int(number) + 1)
        folder = folder.with_name(f"{env_name}_{number}")
        (folder / env_name).mkdir(parents=True, exist_ok=True)
    return folder


def _claim(folder: Path, settings_name: str) -> bool:
    """Only one process can create the first monitor file of a folder that is still empty."""
    if all(path.name == settings_name for path in folder.iterdir()):
        with suppress(FileExistsError):
            monitor_file(folder, 0).touch(exist_ok=False)
            return True
    return False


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
