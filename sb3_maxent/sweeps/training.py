"""Drive the Zoo's own ``train``: up to where it has read its settings, to plan a run, and then into a given folder."""

import io
import os
import pickle
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle
import rl_zoo3.train
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.errors import did_you_mean
from sb3_maxent.saving.checkpoints import DamagedCheckpointError, checkpoint_paths
from sb3_maxent.saving.files import file_checksum, lock, write_atomically
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER, Settings, locate_model, read_plain, settings_of
from sb3_maxent.sweeps.dataset_checksum import dataset_checksum
from sb3_maxent.sweeps.folders import ENTRY, set_aside
from sb3_maxent.sweeps.job import Job
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import path_keys
from sb3_maxent.zoo.entries import yaml_entry
from sb3_maxent.zoo.resume import resume_run
from sb3_maxent.zoo.trials import prepare_zoo_trial
from sb3_maxent.zoo.unused import NOTE, check_study_is_used

CHECKPOINTS_PER_RUN = 10
DATASET_CHECKSUM = "dataset checksum"


@dataclass(frozen=True)
class Plan:
    """What the seeds of one algorithm on one environment have in common."""

    env_name: str
    settings: Settings
    arguments: list[str]
    hyperparams: bytes
    entry: str | None
    notes: list[str]

    def job(self, folder: Path, seed: int) -> Job:
        arguments = [*self.arguments, "--seed", str(seed)]
        return Job(folder.absolute(), arguments, self.hyperparams, Path.cwd(), self.settings.get(DATASET_CHECKSUM))


def make_plan(algo: str, env: str, flags: list[str]) -> Plan:
    """Have the Zoo check a command line and read the hyperparameters that go with it. Nothing is written."""
    if algo not in ALGOS:
        raise ValueError(f"The Zoo has no algorithm {algo!r}. {did_you_mean(algo, ALGOS)}")
    arguments = ["--num-threads", "1", *flags, "--algo", algo, "--env", env]
    with redirect_stdout(io.StringIO()) as printed:
        manager = _manager_for(arguments)
        _check_flags(manager)
        if manager.trial_id is not None and algo not in ZOO_ALGOS:
            prepare_zoo_trial(manager)
        hyperparams, saved = manager.read_hyperparameters()
    if manager.trial_id is not None:  # the run's files should name the trial that was the best when the sweep began
        arguments += ["--trial-id", str(manager.trial_id)]
    settings = settings_of(read_plain(yaml.dump(vars(manager.args))), read_plain(yaml.dump(saved)))
    if checksums := [file_checksum(path) for path in _input_files(manager, settings)]:
        settings["input checksums"] = checksums
    if issubclass(ALGOS[algo], MaxEntAlgorithm):
        if settings.get("dataset") is not None:
            settings[DATASET_CHECKSUM] = dataset_checksum(settings["dataset"])
        # In front, so that the user's own --save-freq wins.
        arguments = ["--save-freq", str(max(settings["n_timesteps"] // CHECKPOINTS_PER_RUN, 1)), *arguments]
    frozen = cloudpickle.dumps((hyperparams, saved, manager.eval_env_kwargs, manager.custom_hyperparams))
    entry = yaml_entry(env, {**saved, "n_timesteps": settings["n_timesteps"]})
    notes = [line.removeprefix(NOTE) for line in printed.getvalue().splitlines() if line.startswith(NOTE)]
    return Plan(str(manager.env_name), settings, arguments, frozen, entry, notes)


def train(job: Job) -> None:
    """Resume the job's run if it has an intact checkpoint, and otherwise train it from the start."""
    with lock(job.folder):
        _resume_or_start(job)


def _resume_or_start(job: Job) -> None:
    if checkpoint_paths(job.folder / CHECKPOINT_FOLDER):
        try:
            return resume_run(job.folder, _manager_for(job.arguments).args.device)
        except DamagedCheckpointError as error:
            print(f"Starting again, since the run cannot be resumed: {error}")
    _check_dataset(job)
    set_aside(job.folder)

    class AssignedManager(ExperimentManager):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.save_path, self.params_path = str(job.folder), str(job.folder / self.env_name)
            if self.tensorboard_log:  # parallel runs would race for SB3's numbered folders too
                self.tensorboard_log = str(Path(self.args.tensorboard_log, self.algo, job.folder.name))

        def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
            hyperparams, saved, self.eval_env_kwargs, self.custom_hyperparams = pickle.loads(job.hyperparams)
            return hyperparams, saved

        def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
            super()._save_config(saved_hyperparams)
            _note_fitted(job, self.env_name.gym_id, self.n_timesteps, saved_hyperparams)

    _call_zoo([*job.arguments, "--log-folder", str(job.folder.parents[1])], AssignedManager)


def _check_dataset(job: Job) -> None:
    """A run may start hours after the sweep did, or on a worker that has another file under the same name."""
    name = pickle.loads(job.hyperparams)[1].get("dataset")
    if job.dataset_checksum is not None and dataset_checksum(name) != job.dataset_checksum:
        raise ValueError(
            f"The dataset {name} is not the one that the sweep began with. Restore it, or sweep again to train on the new "
            "data. On a cluster, every worker needs the same files."
        )


def _note_fitted(job: Job, env: str, length: int, saved: dict[str, Any]) -> None:
    """A ``default`` entry is fitted only once the env exists, and the run's own entry should repeat the run, unless edited."""
    planned = {**pickle.loads(job.hyperparams)[1], "n_timesteps": length}
    fitted = {key: saved[key] for key in ("policy", "policy_kwargs", "normalize") if saved.get(key) != planned.get(key)}
    path, text = job.folder / ENTRY, yaml_entry(env, planned | fitted)
    if fitted and text and path.is_file() and path.read_text("utf-8", "replace") == yaml_entry(env, planned):
        write_atomically(path, text.encode())


def _call_zoo(arguments: list[str], manager_class: type[ExperimentManager]) -> None:
    with (
        patch.object(sys, "argv", ["rl_zoo3.train", *arguments]),
        patch.object(sys, "orig_argv", ["python", "-m", "rl_zoo3.train", *arguments]),  # for command.txt
        patch.object(rl_zoo3.train, "ExperimentManager", manager_class),
    ):
        rl_zoo3.train.train()


def _manager_for(arguments: list[str]) -> ExperimentManager:
    """Return the manager that the Zoo builds for a command line. Its parser is out of reach inside ``train``."""

    class Built(Exception):
        pass

    class IdleManager(ExperimentManager):
        def setup_experiment(self) -> None:
            raise Built(self)

    try:
        with redirect_stderr(io.StringIO()) as messages:
            # With --track, the Zoo would open a Weights & Biases run before it builds the manager.
            _call_zoo([argument for argument in arguments if argument != "--track"], IdleManager)
    except Built as built:
        return built.args[0]
    except SystemExit:
        pass
    problem = messages.getvalue().rpartition("error: ")[2].strip()
    raise ValueError(f"The Zoo refuses the flags: {problem}. `sb3-maxent train --zoo-help` lists them.")


def _check_flags(manager: ExperimentManager) -> None:
    if manager.optimize_hyperparameters:
        raise ValueError("A sweep does not tune. Start several `sb3-maxent train -optimize` with one --storage instead.")
    check_study_is_used(manager)
    if manager.algo not in ZOO_ALGOS and (dotted := [key for key in manager.custom_hyperparams or {} if "." in key]):
        raise ValueError(f"For {manager.algo}, the Zoo cannot set {dotted[0]} alone. Give the whole dictionary as a value.")


def _input_files(manager: ExperimentManager, settings: Settings) -> list[Path]:
    """Return the files whose names do not tell what they set: saved models, and hyperparameters written in Python."""
    keys = {"--trained-agent", *(path_keys(ZOO_ALGOS[manager.algo]) if manager.algo in ZOO_ALGOS else ())} - {"dataset"}
    names = [value for key, value in settings.items() if key in keys and isinstance(value, str) and value]
    models = [file for name in names for file in _model_files(name)]
    config = Path(getattr(sys.modules.get(manager.config), "__file__", None) or manager.config)
    return [*models, config] if config.suffix == ".py" and config.is_file() else models


def _model_files(name: str) -> list[Path]:
    """Return the files of the model that a setting names as a zip, a run or a folder of checkpoints, if it names one."""
    try:
        path = locate_model(Path(os.path.expanduser(name)))
    except (ValueError, OSError):
        return []
    return sorted(file for file in checkpoint_paths(path)[0].iterdir() if file.is_file()) if path.is_dir() else [path]
