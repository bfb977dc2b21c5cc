"""The monitor files of a Zoo run: how far they were at a checkpoint, and how a resumed run continues them."""

import csv
import itertools
import os
import time
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_maxent.envs.vec_envs import call_on_env
from sb3_maxent.saving.env_state import env_layers
from sb3_maxent.saving.files import checksum, naming_full_disk, write_atomically

HISTORY = ("episode_returns", "episode_lengths", "episode_times")


def monitor_file(run_folder: Path, rank: int) -> Path:
    return run_folder / f"{rank}.{Monitor.EXT}"


def synced_size(path: Path) -> int:
    """Return the size of a file after forcing it to the disk, so that a power cut cannot leave it behind the checkpoint."""
    with naming_full_disk(path), path.open("ab") as file:
        os.fsync(file.fileno())
        return file.tell()


def keep_copy(path: Path) -> Path | None:
    """Copy a file that resuming is about to change to ``NAME.N.bak``, and return that. A person may have written it."""
    if not path.is_file():
        return None
    copies = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    write_atomically(copy := next(copy for copy in copies if not copy.exists()), path.read_bytes())
    return copy


def capture_monitors(venv: VecEnv, run_folder: Path) -> list[dict[str, Any]] | None:
    """Return what each log needs to go on even if its env has to start anew, unless the Zoo's monitors were replaced."""
    if not (isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv) and all(venv.env_is_wrapped(Monitor))):
        return None
    return [call_on_env(venv, rank, _capture_monitor, monitor_file(run_folder, rank)) for rank in range(venv.num_envs)]


def _capture_monitor(env: gym.Env, path: Path) -> dict[str, Any]:
    monitor = _monitor(env)
    history = {name: np.array(getattr(monitor, name)) for name in HISTORY}
    return {"seconds": time.time() - monitor.t_start, "checksum": checksum(path.read_bytes()), **history}


def read_monitors(venv: VecEnv, run_folder: Path) -> list[dict[str, Any]] | None:
    """As ``capture_monitors``, but from the files alone, for an env that cannot be asked."""
    try:
        return [_read_monitor(monitor_file(run_folder, rank)) for rank in range(venv.num_envs)]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _read_monitor(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    rows = list(csv.DictReader(content.decode().splitlines()[1:]))
    columns = zip(HISTORY, "rlt", (float, int, float), strict=True)
    history = {name: np.array([kind(row[key]) for row in rows]) for name, key, kind in columns}
    return {"seconds": float(history["episode_times"].max(initial=0)), "checksum": checksum(content), **history}


def continue_monitor(env: gym.Env, path: Path, size: int, state: dict[str, Any] | None) -> None:
    """
    Cut the monitor's file to what it held at the checkpoint, and append to it from now on.

    :param size: The file's size at the checkpoint
    :param state: From ``capture_monitors``, if the checkpoint has it
    """
    monitor = _monitor(env)
    kept = path.read_bytes()[:size] if path.is_file() else b""
    is_whole = 0 < size == len(kept) and (state is None or checksum(kept) == state["checksum"])
    if state is not None:
        vars(monitor).update({name: state[name].tolist() for name in HISTORY}, t_start=time.time() - state["seconds"])
    copy = None if is_whole and path.stat().st_size == size else keep_copy(path)
    if is_whole:
        os.truncate(path, size)
    else:
        kept_as = f" What it held is in {copy.name}." if copy else ""
        warnings.warn(f"{path} has lost rows, or was edited. It is written anew from the checkpoint.{kept_as}", stacklevel=1)
    header: dict[str, Any] = {"t_start": monitor.t_start, "env_id": str(env.spec.id if env.spec else None)}
    monitor.results_writer = _NamingWriter(path, header, monitor.reset_keywords + monitor.info_keywords, not is_whole)
    if not is_whole:
        for episode in zip(*(getattr(monitor, name) for name in HISTORY), strict=True):
            monitor.results_writer.write_row({key: round(value, 6) for key, value in zip("rlt", episode, strict=True)})


def _monitor(env: gym.Env) -> Monitor:
    """The Zoo's monitor is the innermost. Another may be among the run's wrappers."""
    return [layer for layer in env_layers(env) if isinstance(layer, Monitor)][-1]


class _NamingWriter(ResultsWriter):
    """Names its file if the disk is full."""

    def __init__(self, path: Path, *args: Any) -> None:
        self.path = path
        with naming_full_disk(path):
            super().__init__(str(path), *args)

    def write_row(self, epinfo: dict[str, float]) -> None:
        with naming_full_disk(self.path):
            super().write_row(epinfo)

    def close(self) -> None:
        with naming_full_disk(self.path):
            super().close()
