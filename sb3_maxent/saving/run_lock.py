"""One run folder has one writer: the Zoo's ``train``, ``resume`` or a sweep."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

LOCK = "sweep.lock"


def lock(folder: Path) -> BaseFileLock:
    """Return the lock of whoever writes to a folder. Its thread may take it again, and the system frees it at any exit."""
    return _lock_of_process(folder.resolve(), os.getpid())


@cache
def _lock_of_process(folder: Path, process_id: int) -> BaseFileLock:
    return FileLock(folder / LOCK)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a run folder's lock, or refuse if another process has it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock(folder).acquire(timeout=0))
        except Timeout:
            raise ValueError(f"Another process is training in {folder}. Wait until it has ended, or stop it.") from None
        except (NotImplementedError, OSError) as error:
            warnings.warn(f"{folder} cannot be locked ({error}). See to it that no other process trains there.", stacklevel=1)
        yield
