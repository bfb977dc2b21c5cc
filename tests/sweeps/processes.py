"""What the tests that start processes share."""

import socket
import time
from pathlib import Path

import psutil

# Long enough that a held run, at one step a second, is still going when its test gets to it.
SHORT = "-n 240 --eval-freq 60 --eval-episodes 1 -conf small.yml"
SMALL = """
default:
  policy: MlpPolicy
  n_timesteps: 1000
  policy_kwargs: "dict(net_arch=[8])"
  callback: pacing.Hold
"""
SMALL_OFF_POLICY = f"{SMALL}  learning_starts: 20\n  train_freq: 8\n  batch_size: 4\n  buffer_size: 1000\n"


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Waited in vain"
        time.sleep(0.2)
    return result


def held_processes(count):
    """Wait until so many runs crawl, and return their processes."""

    def living():
        pids = [int(path.name) for path in Path("held").iterdir()]
        processes = [psutil.Process(pid) for pid in pids if not has_ended(pid)]
        return processes if len(processes) == count else None

    return wait_until(living)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
