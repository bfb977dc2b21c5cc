"""Read what Zoo runs have logged, whether a sweep started them or not. No model is loaded, and nothing in a file is run."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
import pandas as pd
import yaml

from sb3_maxent.runs.folders import RECORD, Record, read_record
from sb3_maxent.runs.settings import Settings, read_plain, settings_of

MONITORS, EVALUATIONS, ARGUMENTS = "[!.]*monitor.csv", "evaluations.npz", "*/args.yml"
MOST_SMOOTHED_EPISODES = 100
DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, BadZipFile, ZlibError, yaml.YAMLError)


@dataclass(frozen=True)
class Curve:
    """Returns, with the step and the wall time at which each was measured. All are (N,); unknown times are NaN."""

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray


@dataclass
class Run:
    """
    One run folder.

    :param name: Its path below the log folder
    :param algo: The path of the folder that holds it, such as ``sql`` or ``tuned/sql``
    :param steps: How far it has got
    :param problem: Why it must not be averaged, if there is a reason
    :param damaged: The files that could not be read
    """

    name: str
    algo: str
    env: str
    seed: int | None = None
    settings: Settings = field(default_factory=dict)
    steps: int = 0
    evaluations: Curve | None = None
    training: Curve | None = None
    problem: str | None = None
    damaged: list[str] = field(default_factory=list)


def read_runs(log_folder: Path) -> list[Run]:
    """Return the runs at any depth of a folder, in the order of their numbers."""
    folders = sorted(_run_folders(log_folder.absolute()), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), str(path)))
    return [_read_run(folder, log_folder.absolute()) for folder in folders]


def logged_steps(folder: Path) -> int:
    """Return the number of steps in the episodes that a run has completed."""
    try:
        return int(_read_episodes(folder)["l"].sum())
    except DAMAGE:  # the run is writing these files
        return 0


def _run_folders(log_folder: Path) -> Iterator[Path]:
    seen = set()
    for name, subfolders, _ in os.walk(log_folder, followlinks=True):
        folder = Path(name)
        subfolders[:] = sorted(subfolder for subfolder in subfolders if not subfolder.startswith("."))
        if folder.resolve() in seen:
            subfolders.clear()
        elif any(any(folder.glob(pattern)) for pattern in (RECORD, ARGUMENTS)):
            subfolders.clear()
            yield folder
        elif any(any(folder.glob(pattern)) for pattern in (MONITORS, EVALUATIONS)):
            yield folder  # and go on: SB3's own callbacks often write into the folder that holds the Zoo's runs
        seen.add(folder.resolve())


def _read_run(folder: Path, log_folder: Path) -> Run:
    parts = folder.relative_to(log_folder).parts
    algo = "/".join(parts[:-1]) or folder.resolve().parent.name
    run = Run("/".join(parts) or folder.resolve().name, algo, env=re.sub(r"_\d+(_[0-9a-f-]{36})?$", "", folder.name))

    def attempt(read: Callable[..., Any], what: str, *args: Any) -> Any:
        try:
            return read(folder, *args)
        except DAMAGE:
            run.damaged.append(what)

    record = read_record(folder) or attempt(_read_zoo_record, "args.yml or config.yml")
    if record:
        run.env, run.seed, run.settings = record.env, record.seed, record.settings
    run.training = attempt(_read_training, "the monitor files")
    run.evaluations = attempt(_read_evaluations, EVALUATIONS, run.training)
    saved_steps, saved_length = attempt(_read_final_model, "the final model", run.env) or (0, None)

    length = run.settings.get("n_timesteps", saved_length)
    run.steps = max([saved_steps, *(int(curve.steps[-1]) for curve in (run.training, run.evaluations) if curve)])
    if record and record.failure and (length is None or saved_steps < length):  # else `resume` has finished it since
        run.problem = f"failed: {record.failure}"
    elif length is None:
        run.problem = "unfinished, or of unknown length"
    elif run.steps < length and not (record and record.finished):
        run.problem = f"unfinished: {run.steps:,} of {length:,} steps"
    return run


def _read_zoo_record(folder: Path) -> Record | None:
    for path in folder.glob(ARGUMENTS):
        args, hyperparams = (read_plain(path.with_name(name).read_bytes()) for name in ("args.yml", "config.yml"))
        return Record(str(args["env"]), int(args["seed"]), settings_of(args, hyperparams))
    return None


def _read_final_model(folder: Path, env: str) -> tuple[int, int] | None:
    """Return the step at which the model was saved, and the step that it was meant to reach."""
    path = folder / f"{env.replace('/', '-')}.zip"
    if not path.is_file():
        return None
    with ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    return int(data["num_timesteps"]), int(data["_total_timesteps"])


def _read_episodes(folder: Path) -> pd.DataFrame:
    """Return the return ``r``, length ``l`` and end time ``t`` of the training episodes of all envs, in order."""
    tables = []
    for path in sorted(folder.glob(MONITORS)):
        lines = path.read_text(encoding="utf-8-sig").splitlines()[1:]
        if lines:
            table = pd.read_csv(io.StringIO("\n".join(lines)), usecols=["r", "l", "t"], dtype=float)
            tables.append(table.dropna(subset=["l", "t"]))  # a kill may cut the last row short
    return pd.concat(tables).sort_values("t", kind="stable") if tables else pd.DataFrame(columns=["r", "l", "t"])


def _read_training(folder: Path) -> Curve | None:
    """Return the moving average over a tenth of the training episodes."""
    episodes = _read_episodes(folder)
    if episodes.empty:
        return None
    window = int(np.clip(len(episodes) // 10, 1, MOST_SMOOTHED_EPISODES))
    # Unlike pandas' rolling mean, this lets a NaN show.
    sums = np.convolve(episodes["r"], np.ones(window))[: len(episodes)]
    returns = sums / np.minimum(np.arange(1, len(episodes) + 1), window)
    return Curve(episodes["l"].cumsum().to_numpy(), episodes["t"].to_numpy(), returns)


def _read_evaluations(folder: Path, training: Curve | None) -> Curve | None:
    if not (folder / EVALUATIONS).is_file():
        return None
    with (folder / EVALUATIONS).open("rb") as file, np.load(file) as log:
        steps, returns = log["timesteps"], log["results"].reshape(len(log["timesteps"]), -1).mean(axis=1)
    if training is None:
        return Curve(steps, np.full(len(steps), np.nan), returns)
    # The Zoo does not time its evaluations. Past the last episode, the run's mean speed stands in.
    seconds = np.interp(steps, [0, *training.steps], [0, *training.seconds]) * np.maximum(steps / training.steps[-1], 1)
    return Curve(steps, seconds, returns)
