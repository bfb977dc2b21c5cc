"""What an algorithm asks of any replay buffer before it relies on it."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.observations import parts


def check_fits_in_memory(buffer: ReplayBuffer) -> None:
    """Raise a ``ValueError`` if filling ``buffer`` would exhaust the memory, which the system hands out only on first use."""
    arrays = [part for value in vars(buffer).values() for part in parts(value) if isinstance(part, np.ndarray)]
    # An array that does not own its data is a view, lives on disk, or was unpickled and so has all its memory already.
    total = sum(array.nbytes for array in arrays if array.flags.owndata)
    if total * (1 - buffer.size() / buffer.buffer_size) > available_memory():
        could_be_compact = not (buffer.optimize_memory_usage or isinstance(buffer, HerReplayBuffer))
        raise too_large(buffer.buffer_size * buffer.n_envs, total, could_be_compact)


def too_large(n_transitions: int, n_bytes: int, could_be_compact: bool) -> ValueError:
    """Return the error for a buffer that does not fit in memory."""
    available = available_memory()
    compact = "set optimize_memory_usage=True to store each observation once, " if could_be_compact else ""
    return ValueError(
        f"A replay buffer of {n_transitions:,} transitions needs {n_bytes / 1e9:,.2f} GB of memory, but "
        f"{available / 1e9:,.2f} GB are available. Lower buffer_size (at most {n_transitions * available // n_bytes:,} fit), "
        f"{compact}or make the observations smaller (images as uint8, at a lower resolution)."
    )


def available_memory() -> int:
    """Return the number of bytes that this process can still take, within the limits of its container or cluster job."""
    in_use = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(max(limit - max(used, in_use), 0) for limit, used in cgroup_memory())])


def cgroup_memory(root: Path = Path("/")) -> list[tuple[int, int]]:
    """Return the limit of each Linux control group that holds this process, and what all of its processes use."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return []
    layouts = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}  # v2, v1
    limits = []
    for _, controller, path in memberships:
        if controller in layouts:
            mount, name = layouts[controller]
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append((int((root / mount / ancestor / name).read_text()), _in_use(root / mount / ancestor)))
    return limits


def _in_use(group: Path) -> int:
    """The bytes that the system cannot take back, unlike its cache of files. Versions 1 and 2 name them differently."""
    with suppress(OSError):
        amounts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        names = ("total_rss", "total_shmem") if "total_rss" in amounts else ("anon", "shmem")
        return sum(int(amounts.get(name, 0)) for name in names)
    return 0
