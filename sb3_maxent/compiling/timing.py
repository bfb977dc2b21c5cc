"""When a run switches to compiled code, and how it says so. Neither clock nor cache decides, so a seed has one result."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# The updates that must follow a switch to repay its compilation: if another core does that meanwhile, and if none does.
PAYBACK_UPDATES = {True: 0, False: 10_000}
SILENT_SECONDS = 1.0


@cache
def has_spare_core() -> bool:
    """Whether this process may use several."""
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) > 1


def pays_off(first_update: int, n_updates: int) -> bool:
    """Whether a run of so many updates is to switch at that one."""
    return n_updates >= first_update + PAYBACK_UPDATES[has_spare_core()]


@contextmanager
def announced(message: str, is_certain: bool = False) -> Iterator[None]:
    """Inside, the run waits. Say why, at once or else when that has lasted a second."""
    timer = threading.Timer(0 if is_certain else SILENT_SECONDS, print, [message], dict(file=sys.stderr, flush=True))
    timer.start()
    try:
        yield
    finally:
        if not is_certain:
            timer.cancel()
        timer.join()
