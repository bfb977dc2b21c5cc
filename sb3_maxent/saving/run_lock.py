"""A run's folder has one writer: the Zoo's ``train``, ``resume``, a sweep, or the callback that adds checkpoints."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

LOCK = "sweep.lock"
# Where the file system has no locks, this file exists while somebody writes.
MARKER = "training.lock"


def lock(folder: Path) -> BaseFileLock:
    """Return the lock of whoever writes to a folder. Its thread may take it again, and the system frees it at any exit."""
    return _lock_of_process(folder.resolve(), os.getpid())


@cache
def _lock_of_process(folder: Path, process_id: int, is_marker: bool = False) -> BaseFileLock:
    return SoftFileLock(folder / MARKER) if is_marker else FileLock(folder / LOCK)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a folder's lock, or refuse if another process has it."""
    refusal = f"Another process is training in {folder}. Wait until it has ended, or stop it."
    try:
        held = lock(folder).acquire(timeout=0)
    except Timeout:
        raise ValueError(refusal) from None
    except (NotImplementedError, OSError):
        try:
            held = _lock_of_process(folder.resolve(), os.getpid(), is_marker=True).acquire(timeout=0)
        except Timeout:
            raise ValueError(f"{refusal} If it was killed, delete {folder / MARKER}.") from None
    with held:
        yield
