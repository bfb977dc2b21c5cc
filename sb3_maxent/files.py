"""Files that a kill or a full disk cannot leave half written, and their checksums."""

import hashlib
import io
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replace_atomically(path: Path) -> Iterator[io.BufferedWriter]:
    """Give a file to write, which takes the place of ``path`` only once all of it is on the disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    """Give ``path`` this content, or leave it as it was."""
    with replace_atomically(path) as file:
        file.write(content)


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
    """Wait for other writers, where the system can lock a folder. Unlike a lock file, this never outlives its process."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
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
