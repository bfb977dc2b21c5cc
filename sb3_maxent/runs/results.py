"""Read what Zoo runs have logged, whether a sweep started them or not. No model is loaded, and nothing in a file is run."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from sb3_maxent.runs.folders import EARLIER, RECORD, Record, read_record
from sb3_maxent.runs.monitors import LARGEST_COUNT, MONITORS, read_episodes
from sb3_maxent.runs.settings import Settings, read_plain, settings_of

EVALUATIONS, ARGUMENTS = "evaluations.npz", "*/args.yml"
MOST_SMOOTHED_EPISODES = 100
LARGEST_RETURN = 1e100  # beyond it, a return counts as not finite: means and axes would overflow


@dataclass(frozen=True)
class Curve:
    """Returns, with the step and the wall time at which each was measured. All are (N,); what is unknown is NaN."""

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray


@dataclass
class Run:
    """
    One run folder.

    :param name: Its path below the log folder
    :param algo: The path of the folder that holds it, such as ``sql`` or ``tuned/sql``
    :param steps: How many steps its agent is known to have taken
    :param problem: Why it must not be averaged, if there is a reason
    :param notes: Remarks on its files, such as which could not be read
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
    notes: list[str] = field(default_factory=list)


def read_runs(log_folder: Path) -> list[Run]:
    """Return the runs at any depth of a folder, in the order of their numbers."""
    folders = sorted(_run_folders(log_folder.absolute()), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), str(path)))
    return [_read_run(folder, log_folder.absolute()) for folder in folders]


def logged_steps(folder: Path) -> int:
    """Return the number of steps that a run is known to have taken."""
    return _read_run(folder, folder.parent).steps


def _run_folders(log_folder: Path) -> Iterator[Path]:
    """Yield each run and each folder that cannot be listed. No folder hides those below it, whatever files stray into it."""
    seen: set[Path] = set()
    runs: set[Path] = set()
    unreadable: list[OSError] = []
    for name, subfolders, _ in os.walk(log_folder, onerror=unreadable.append, followlinks=True):
        folder = Path(name)
        subfolders[:] = sorted(subfolder for subfolder in subfolders if not subfolder.startswith("."))
        if folder.resolve() in seen:
            subfolders.clear()
        elif _holds(folder, RECORD, ARGUMENTS):
            subfolders[:] = [subfolder for subfolder in subfolders if subfolder != EARLIER]
            runs.add(folder)
            yield folder
        elif runs.isdisjoint(folder.parents) and _holds(folder, MONITORS, EVALUATIONS):
            yield folder
        seen.add(folder.resolve())
    yield from (Path(error.filename) for error in unreadable)


def _holds(folder: Path, *patterns: str) -> bool:
    return any(glob.glob(pattern, root_dir=folder) for pattern in patterns)  # Path.glob raises at a forbidden sub-folder


def _read_run(folder: Path, log_folder: Path) -> Run:
    parts = folder.relative_to(log_folder).parts
    algo = "/".join(parts[:-1]) or folder.resolve().parent.name
    run = Run("/".join(parts) or folder.resolve().name, algo, env=re.sub(r"_\d+(_[0-9a-f-]{36})?$", "", folder.name))
    if not os.access(folder, os.R_OK | os.X_OK):
        return replace(run, problem="the folder cannot be read")

    def attempt(read: Callable[..., Any], what: str, *args: Any) -> Any:
        try:
            return read(folder, *args)
        except Exception:  # each reader has errors of its own for a damaged file, and none may end the whole report
            run.notes.append(f"cannot read {what}")

    record = attempt(_read_sweep_record, RECORD) or attempt(_read_zoo_record, "args.yml or config.yml")
    if record:
        run.env, run.seed, run.settings = record.env, record.seed, record.settings
    run.training = attempt(_read_training, "the monitor files", run.notes)
    evaluations = attempt(_read_evaluations, EVALUATIONS)
    saved_steps, saved_length = attempt(_read_final_model, "the final model", run.env) or (0, None)
    length = run.settings.get("n_timesteps", saved_length)

    if record and record.finished and not saved_steps and run.training and length:
        run.steps = min(int(run.training.steps[-1]), length)  # the final model was deleted
    run.steps = max(run.steps, saved_steps, _last_periodic_model(folder), int(evaluations.steps[-1]) if evaluations else 0)
    _count_agent_steps(run, is_over=length is not None and saved_steps >= length)
    run.evaluations = evaluations and _timed(evaluations, run.training)
    run.problem = _problem(run, record, length, saved_steps)
    return run


def _problem(run: Run, record: Record | None, length: int | None, saved_steps: int) -> str | None:
    if record and record.failure and (length is None or saved_steps < length):  # else `resume` has finished it since
        return f"failed: {record.failure}"
    if length is None:
        return "unfinished, or of unknown length"
    if run.steps < length and not (record and record.finished):
        return f"unfinished: {'at least ' if _may_skip_frames(run) else ''}{run.steps:,} of {length:,} steps"
    return None


def _may_skip_frames(run: Run) -> bool:
    """The Zoo's monitor lies inside the run's wrappers. If one of them repeats actions, it counts frames and not steps."""
    return not run.settings or any(run.settings.get(key) for key in ("env_wrapper", "vec_env_wrapper"))


def _count_agent_steps(run: Run, is_over: bool) -> None:
    """Join the monitor's count with ``run.steps``, which is what the models and evaluations tell."""
    if run.training is None or (frames := int(run.training.steps[-1])) <= run.steps:
        return
    if not _may_skip_frames(run):
        if not is_over:
            run.steps = frames
            return
        run.notes.append(f"the monitor files hold {frames:,} steps, more than the model took")
    if run.steps or run.settings:  # else there is nothing but the monitor to go by
        run.training = replace(run.training, steps=run.training.steps / frames * (run.steps or np.nan))
    else:
        run.steps = frames


def _last_periodic_model(folder: Path) -> int:
    matches = (re.fullmatch(r"rl_model_([0-9]{1,15})_steps\.zip", path.name) for path in folder.glob("rl_model_*"))
    return max((int(match[1]) for match in matches if match), default=0)


def _read_sweep_record(folder: Path) -> Record | None:
    if (record := read_record(folder)) is None and (folder / RECORD).exists():
        raise ValueError("The record is damaged.")
    return record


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


def _read_training(folder: Path, notes: list[str]) -> Curve | None:
    """Return the moving average over a tenth of the training episodes, against the steps that the monitor counted."""
    episodes = read_episodes(folder, notes)
    if episodes.empty:
        return None
    window = int(np.clip(len(episodes) // 10, 1, MOST_SMOOTHED_EPISODES))
    # Unlike pandas' rolling mean, this lets a NaN show.
    sums = np.convolve(_bounded(episodes["r"].to_numpy()), np.ones(window))[: len(episodes)]
    returns = sums / np.minimum(np.arange(1, len(episodes) + 1), window)
    return Curve(episodes["l"].cumsum().to_numpy(), episodes["t"].to_numpy(), returns)


def _read_evaluations(folder: Path) -> Curve | None:
    if not (folder / EVALUATIONS).is_file():
        return None
    with (folder / EVALUATIONS).open("rb") as file, np.load(file) as log:
        steps, results = log["timesteps"].astype(float), log["results"].astype(float)
    if steps.ndim != 1 or len(results) != len(steps) or not (np.diff([0, *steps, LARGEST_COUNT]) >= 0).all():
        raise ValueError("The evaluations do not have one step each, in order.")
    return Curve(steps, np.full(len(steps), np.nan), _bounded(results).reshape(len(steps), -1).mean(axis=1))


def _bounded(returns: np.ndarray) -> np.ndarray:
    return np.where(np.abs(returns) < LARGEST_RETURN, returns, np.nan)


def _timed(evaluations: Curve, training: Curve | None) -> Curve:
    """The Zoo does not time its evaluations. Past the last episode, the run's mean speed stands in."""
    if training is None:
        return evaluations
    seconds = np.interp(evaluations.steps, [0, *training.steps], [0, *training.seconds])
    return replace(evaluations, seconds=seconds * np.maximum(evaluations.steps / training.steps[-1], 1))
