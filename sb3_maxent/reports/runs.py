"""Read what Zoo runs have logged, whether a sweep started them or not. No model is loaded, and nothing in a file is run."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_maxent.reports.curves import EVALUATIONS, Curve, Log, read_evaluations, read_training, success_curve, timed
from sb3_maxent.reports.monitors import MONITORS
from sb3_maxent.saving.run_folder import (
    EARLIER,
    RECORD,
    Record,
    Settings,
    read_attributes,
    read_record,
    read_settings,
    settings_folder,
    settings_of,
)

ARGUMENTS = "*/args.yml"


@dataclass
class Run:
    """
    One run folder.

    :param name: Its path below the log folder
    :param algo: The path of the folder that holds it, such as ``sql`` or ``tuned/sql``
    :param steps: How many steps its agent is known to have taken, offline updates included
    :param problem: Why it must not be averaged, if there is a reason
    :param notes: Remarks on its files, such as which could not be read
    :param offline_updates: How many of its steps were updates on logged data, before any step of the environment
    :param dataset_id: The hash of the logged data that its final model learned from, if any
    :param evaluation_successes: The success rate of its evaluations, if the environment reports ``is_success``
    :param training_successes: That of its training episodes, if its monitors recorded ``is_success``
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
    offline_updates: int = 0
    dataset_id: str | None = None
    evaluation_successes: Curve | None = None
    training_successes: Curve | None = None

    @property
    def env_steps(self) -> int:
        return self.steps - self.offline_updates

    @property
    def remarks(self) -> str:
        """Its problem and its notes, in one line."""
        return "; ".join([f"left out, {self.problem}", *self.notes] if self.problem else self.notes)


class FinalModel(NamedTuple):
    """The step at which a run's model was saved, the step that it was meant to reach, and what it knows of logged data."""

    steps: int = 0
    length: int | None = None
    offline_updates: int = 0
    dataset_id: str | None = None
    obeys_masks: bool = False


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
    run.training, training_rates = attempt(read_training, "the monitor files", run.notes) or Log()
    evaluations, evaluation_rates = attempt(read_evaluations, EVALUATIONS, run.notes) or Log()
    saved = attempt(_read_final_model, "the final model", run.env) or FinalModel()
    if run.settings and saved.obeys_masks:
        # No setting need say so, and a run of an earlier release with the same settings took forbidden actions.
        run.settings = run.settings | {"action_masking": True}
    length = run.settings.get("n_timesteps", saved.length)
    offline_length = max(_planned_offline_updates(run.settings), saved.offline_updates)

    if record and record.finished and not saved.steps and length:  # the final model was deleted
        run.steps = min(offline_length + (int(run.training.steps[-1]) if run.training else 0), length)
    run.steps = max(run.steps, saved.steps, _last_periodic_model(folder), int(evaluations.steps[-1]) if evaluations else 0)
    _count_agent_steps(run, offline_length, is_over=length is not None and saved.steps >= length)
    run.offline_updates, run.dataset_id = min(offline_length, run.steps), saved.dataset_id
    run.evaluations = evaluations and timed(evaluations, run.training)
    run.evaluation_successes = success_curve(run.evaluations, evaluation_rates)
    run.training_successes = success_curve(run.training, training_rates)
    run.problem = _problem(run, record, length, saved.steps)
    return run


def _planned_offline_updates(settings: Settings) -> int:
    planned, length = settings.get("offline_updates"), settings.get("n_timesteps", 0)
    return length if planned == "all" else min(planned, length) if isinstance(planned, int) else 0


def _problem(run: Run, record: Record | None, length: int | None, saved_steps: int) -> str | None:
    if record and record.failure and (length is None or saved_steps < length):  # else `resume` has finished it since
        return f"failed: {record.failure}"
    if length is None:
        return "unfinished, or of unknown length"
    if run.steps < length and not (record and record.finished):
        return f"unfinished: {_progress(run, length)}"
    return None


def _progress(run: Run, length: int) -> str:
    """Offline updates show only in saved models and evaluations, so their count is a lower bound."""
    offline_length = max(_planned_offline_updates(run.settings), run.offline_updates)
    if run.steps < offline_length:
        return f"at least {run.steps:,} of {offline_length:,} offline updates"
    unit = "environment steps" if offline_length else "steps"
    return f"{'at least ' if _may_skip_frames(run) else ''}{run.env_steps:,} of {length - offline_length:,} {unit}"


def _may_skip_frames(run: Run) -> bool:
    """The Zoo's monitor lies inside the run's wrappers. If one of them repeats actions, it counts frames and not steps."""
    return not run.settings or any(run.settings.get(key) for key in ("env_wrapper", "vec_env_wrapper"))


def _count_agent_steps(run: Run, offline_length: int, is_over: bool) -> None:
    """
    Join the monitor's count with ``run.steps``, which is what the models and evaluations tell.

    The monitor sees no offline update, so the training curve is moved behind those.
    """
    if run.training is None:
        return
    steps, env_steps = run.training.steps, max(run.steps - offline_length, 0)
    if (frames := int(steps[-1])) > env_steps:
        is_all_there_is = not (run.steps or run.settings)
        if is_all_there_is or not (is_over or _may_skip_frames(run)):
            env_steps = frames
        else:
            steps = steps / frames * (env_steps or np.nan)
            if not _may_skip_frames(run):
                run.notes.append(f"the monitor files hold {frames:,} steps, more than the model took")
    run.steps, run.training = offline_length + env_steps, replace(run.training, steps=offline_length + steps)


def _last_periodic_model(folder: Path) -> int:
    matches = (re.fullmatch(r"rl_model_([0-9]{1,15})_steps\.zip", path.name) for path in folder.glob("rl_model_*"))
    return max((int(match[1]) for match in matches if match), default=0)


def _read_sweep_record(folder: Path) -> Record | None:
    if (record := read_record(folder)) is None and (folder / RECORD).exists():
        raise ValueError("The record is damaged.")
    return record


def _read_zoo_record(folder: Path) -> Record | None:
    if settings_folder(folder) is None:
        return None
    args, hyperparams = (read_settings(folder, name, plain=True) for name in ("args.yml", "config.yml"))
    return Record(str(args["env"]), int(args["seed"]), settings_of(args, hyperparams))


def _read_final_model(folder: Path, env: str) -> FinalModel | None:
    path = folder / f"{env.replace('/', '-')}.zip"
    if not path.is_file():
        return None
    data = read_attributes(path)
    counts = int(data["num_timesteps"]), int(data["_total_timesteps"]), int(data.get("offline_timesteps", 0))
    return FinalModel(
        *counts, str(data["_dataset_id"]) if data.get("_dataset_id") else None, data.get("action_masking") is True
    )
