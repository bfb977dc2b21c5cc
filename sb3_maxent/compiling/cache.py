"""Keep libraries on disk. Loading one runs its code, so nothing is taken from a place that another user can write to."""

import atexit
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from sb3_maxent.errors import CompilationError
from sb3_maxent.saving.files import checksum

VARIABLE, NAME = "TORCHINDUCTOR_CACHE_DIR", "sb3_maxent"
CHECKSUM = "checksum"
PRIVATE = 0o700


def cache_folder() -> Path:
    """The folder of all entries. It exists, and only this user can change it."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    named = os.environ.get(VARIABLE)
    # PyTorch itself sets the variable to its default, which lies in the shared temporary folder.
    if not named or Path(named) == Path(default_cache_dir()):
        return _own_folder(user_cache_path(NAME))
    try:
        return _private_folder(Path(named, NAME))
    except OSError as error:
        raise CompilationError(f"the cache that {VARIABLE} names cannot be used ({error})") from error


def _own_folder(folder: Path) -> Path:
    """A container's user may have no home."""
    try:
        return _private_folder(folder)
    except OSError as error:
        warnings.warn(
            f"Compiled code is not kept for later runs, because the cache cannot be used ({error}). "
            f"{VARIABLE} can name another folder.",
            stacklevel=1,
        )
        return _private_folder(_temporary_folder())


@cache
def _temporary_folder() -> Path:
    folder, owner = tempfile.mkdtemp(prefix=f"{NAME}-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)  # Not a fork
    return Path(folder)


def _private_folder(folder: Path) -> Path:
    """Make the folder and its parents, whatever the umask. Whoever can write to a parent can put another folder there."""
    folder = folder.absolute()
    for path in (*reversed(folder.parents), folder):
        if not path.is_dir():
            path.mkdir(PRIVATE, exist_ok=True)
        target = path.resolve()
        for each in (path, target, *target.parents):
            _check_private(each, may_be_sticky=path != folder or each != target)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"{folder} is read-only")
    return folder.resolve()


def _check_private(path: Path, may_be_sticky: bool = False) -> None:
    """In a sticky folder, such as /tmp, others can add entries but not replace ours."""
    status = path.lstat()
    # In a container without privileges, the administrator has another number than 0.
    if status.st_uid not in (os.geteuid(), 0, Path("/").stat().st_uid):
        raise PermissionError(f"{path} belongs to another user")
    if stat.S_ISLNK(status.st_mode) or (may_be_sticky and status.st_mode & stat.S_ISVTX):
        return
    if status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _has_own_group(path)):
        raise PermissionError(f"other users can write to {path}; `chmod go-w` ends that")


def _has_own_group(path: Path) -> bool:
    """Many systems give each user a group, and the umask 002. Root's group is often shared, and an ACL may add anyone."""
    import grp
    import pwd

    with suppress(OSError, AttributeError):
        if "system.posix_acl_access" in os.listxattr(path):
            return False
    with suppress(KeyError):
        user, group = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(path.stat().st_gid)
        return group.gr_gid != 0 and {group.gr_name, *group.gr_mem} == {user}
    return False


def is_intact(entry: Path) -> bool:
    """Whether the entry's files are those that were built for its key. Loading a damaged library would crash the process."""
    try:
        for path in (entry, *entry.iterdir()):
            _check_private(path.resolve())
        return (entry / CHECKSUM).read_bytes() == _checksum(entry, entry.name)
    except OSError:
        return False


def ensure(entry: Path, build: Callable[[Path], list[Path]]) -> None:
    """
    Build the entry unless it is intact. Of several processes, one builds and the others wait.

    :param entry: A folder in the cache, whose name is its key
    :param build: Fills an empty private folder, and returns the files to keep
    """
    if is_intact(entry):
        return
    with FileLock(entry.with_suffix(".lock"), mode=0o600):
        if is_intact(entry):
            return
        scratch = entry.with_suffix(".partial")
        for stale in (entry, scratch):
            shutil.rmtree(stale, ignore_errors=True)
        scratch.mkdir(PRIVATE)
        try:
            _keep(build(scratch), scratch / "kept", entry)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def discard_partial(entry: Path) -> None:
    """Remove what a killed process has left of the entry, unless another is building that now."""
    if (scratch := entry.with_suffix(".partial")).exists():
        with suppress(TimeoutError), FileLock(entry.with_suffix(".lock"), timeout=0, mode=0o600):
            shutil.rmtree(scratch, ignore_errors=True)


def _keep(files: list[Path], staging: Path, entry: Path) -> None:
    staging.mkdir(PRIVATE)
    for file in files:
        file.rename(staging / file.name)
    (staging / CHECKSUM).write_bytes(_checksum(staging, entry.name))
    for file in staging.iterdir():
        file.chmod(PRIVATE)
    staging.rename(entry)


def _checksum(folder: Path, key: str) -> bytes:
    contents = {file.name: checksum(file.read_bytes()) for file in sorted(folder.iterdir()) if file.name != CHECKSUM}
    return checksum(repr((key, contents)).encode()).encode()
