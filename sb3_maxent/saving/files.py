"""Files that a kill or a full disk cannot leave half written, their locks and their checksums."""

import errno
import hashlib
import io
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

PARTIAL_SUFFIX = ".partial"
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A run's folder has one writer: the Zoo's ``train``, ``resume``, a sweep, or the callback that adds checkpoints.
LOCK = "sweep.lock"
_WRITERS_FILE = re.compile(r"\.[0-9a-f]{32}\.(partial|lock)")


class Lock(FileLock):
    """A ``FileLock`` that names its file and the cause if it cannot be had. The system frees it at any exit."""

    def acquire(self, *args: Any, **kwargs: Any) -> AcquireReturnProxy:
        try:
            return super().acquire(*args, **kwargs)
        except Timeout:
            raise
        except (OSError, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or "the file system has no locks"
            raise OSError(getattr(error, "errno", errno.ENOSYS), f"Cannot take a lock ({cause})", self.lock_file) from error


def lock(folder: Path) -> Lock:
    """Return the lock of whoever writes to a run's folder. Its thread may take it again."""
    return _lock_of_process(folder.resolve(), os.getpid())


@cache
def _lock_of_process(folder: Path, process_id: int) -> Lock:
    return Lock(folder / LOCK)


def sole_writer(folder: Path) -> AcquireReturnProxy:
    """Take a folder's lock for a ``with`` block, or refuse if another process has it."""
    try:
        return lock(folder).acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another process is training in {folder}. Wait until it has ended, or stop it.") from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[io.BufferedWriter]:
    """Give a file to write, which takes the place of ``path`` only once all of it is on the disk."""
    for abandoned in path.parent.glob(f".*{PARTIAL_SUFFIX}"):
        if _WRITERS_FILE.fullmatch(abandoned.name):
            with suppress(OSError), _claimed(abandoned):  # the Timeout at a living writer's file is an OSError
                pass
    partial = path.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    with naming_full_disk(path), _claimed(partial):
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    sync_folder(path.parent)


@contextmanager
def _claimed(partial: Path) -> Iterator[None]:
    """Hold the lock which tells other processes that a partial file's writer lives, and then remove both files."""
    lock_file = partial.with_suffix(".lock")
    held = Lock(lock_file).acquire(timeout=0)
    try:
        with held:
            yield
    finally:
        partial.unlink(missing_ok=True)
        lock_file.unlink(missing_ok=True)


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Put ``path`` into the error of a full disk, since a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE and (error.filename is None or _WRITERS_FILE.search(str(error.filename))):
            error.filename = str(path)
        raise


def write_atomically(path: Path, content: bytes) -> None:
    """Give ``path`` this content, or leave it as it was."""
    with replace_atomically(path) as file:
        file.write(content)


def check_not_taken(path: Path, overwrite: bool) -> Path:
    """Return the path of an output, unless writing it would replace something without the user's leave."""
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Name another path, or replace it with --overwrite (in Python, overwrite=True).")
    return path


@contextmanager
def free_name(path: Path, overwrite: bool) -> Iterator[Path]:
    """
    Give ``path`` to write to, or if that is taken ``STEM_2.SUFFIX`` and so on. This is for the outputs of a run in progress,
    which a refusal would end. The name is reserved at once, since other runs may share the folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    free = path
    for number in count(2):
        with suppress(FileExistsError):
            free.resolve().touch(exist_ok=overwrite)
            break
        free = path.with_stem(f"{path.stem}_{number}")
    try:
        yield free
    finally:
        if free.stat().st_size == 0:
            free.unlink()


def sync_folder(folder: Path) -> None:
    """Make the folder's entries survive a power cut, on the systems that offer this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def checksum(content: bytes) -> str:
    """Return the SHA-256 of ``content``."""
    return hashlib.sha256(content).hexdigest()


def file_checksum(path: Path) -> str:
    """Return the SHA-256 of a file, which is read again only if it was touched since the last call."""
    status = path.stat()
    return _remembered_checksum(path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns)


def forget_checksums() -> None:
    """Make ``file_checksum`` read every file again: a failing disk changes content and nothing else."""
    _remembered_checksum.cache_clear()


@lru_cache(maxsize=16384)
def _remembered_checksum(path: Path, *status: int) -> str:
    return checksum(path.read_bytes())
