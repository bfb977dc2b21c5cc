"""Files that a kill or a full disk cannot leave half written, and their checksums."""

import errno
import hashlib
import io
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

PARTIAL_SUFFIX = ".partial"
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Where files cannot be locked, a partial file counts as abandoned once nothing was written to it for this long.
ABANDONED_AFTER_SECONDS = 3600
_PARTIAL_NAME = re.compile(rf"\.[0-9a-f]{{32}}\{PARTIAL_SUFFIX}")


@contextmanager
def replace_atomically(path: Path) -> Iterator[io.BufferedWriter]:
    """Give a file to write, which takes the place of ``path`` only once all of it is on the disk."""
    _remove_abandoned_files(path.parent)
    with naming_full_disk(path), ExitStack() as stack:
        partial, file = _open_partial(path.parent, stack)
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        partial.replace(path)
    sync_folder(path.parent)


def _open_partial(folder: Path, stack: ExitStack) -> tuple[Path, io.BufferedWriter]:
    """Open a hidden file, whose lock tells other processes that its writer lives. Closing ``stack`` removes it."""
    while True:
        partial = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        stack.callback(partial.unlink, missing_ok=True)
        file = stack.enter_context(partial.open("wb"))
        if _flock(file.fileno(), wait=True):
            stack.callback(os.close, os.dup(file.fileno()))  # keeps the lock between closing and renaming
        if partial.exists():  # unless another process took it for abandoned just before it was locked
            return partial, file


def _remove_abandoned_files(folder: Path) -> None:
    """Remove the hidden files that killed writers left."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        if not _PARTIAL_NAME.fullmatch(path.name):
            continue
        with suppress(OSError), path.open("r+b") as file:
            if _flock(file.fileno(), wait=False):
                path.unlink()
            elif time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                file.close()  # Windows removes no open file
                path.unlink()


def _flock(descriptor: int, wait: bool) -> bool:
    """Lock an open file or folder, and tell whether the system can. Raise ``BlockingIOError`` instead of waiting, if asked."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except (ImportError, OSError):
        return False
    return True


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Put ``path`` into the error of a full disk, since a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE and (error.filename is None or _PARTIAL_NAME.search(str(error.filename))):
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


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """Wait for other writers, unless the file system has no locks at all. The lock never outlives its process."""
    with ExitStack() as stack:
        is_locked = False
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            is_locked = _flock(descriptor, wait=True)
        if not is_locked:  # Windows and NFS lock only files
            with suppress(NotImplementedError, OSError):
                stack.enter_context(FileLock(folder / ".lock"))
        yield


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
