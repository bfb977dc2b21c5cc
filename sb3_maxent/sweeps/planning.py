"""Settle, before anything is trained, the settings that the seeds of one algorithm on one environment share."""

import argparse
import io
import os
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import cloudpickle
import gymnasium as gym
import rl_zoo3.train
import yaml
from rl_zoo3.exp_manager import EnvironmentName, ExperimentManager
from rl_zoo3.utils import ALGOS

from sb3_maxent.datasets import minari_format
from sb3_maxent.datasets.storage import locate
from sb3_maxent.errors import did_you_mean
from sb3_maxent.saving.checkpoints import checkpoint_paths
from sb3_maxent.saving.files import checksum, file_checksum
from sb3_maxent.saving.run_folder import Settings, locate_model, read_plain, settings_of
from sb3_maxent.sweeps.folders import Job
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.checkpoints import is_resumable
from sb3_maxent.zoo.cleaning import path_keys
from sb3_maxent.zoo.entries import read_entry
from sb3_maxent.zoo.flags import check_flags, check_search_space, check_study_is_used, read_overrides
from sb3_maxent.zoo.resolving import resolve
from sb3_maxent.zoo.trials import prepare_zoo_trial
from sb3_maxent.zoo.yaml_files import yaml_entry

CHECKPOINTS_PER_RUN = 10
DATASET_CHECKSUM = "dataset checksum"
N_DIGITS = 16  # of that checksum, which a report may show in a label


@dataclass(frozen=True)
class Plan:
    """
    What the seeds of one algorithm on one environment have in common.

    :param env_name: The environment's id as the Zoo writes it in paths
    :param settings: What tells these runs from others
    :param arguments: The Zoo's command line
    :param hyperparams: As a ``Job`` has them
    :param entry: The hyperparameters as a file for ``-conf``, if YAML can hold them
    :param notes: What the user should know about them
    """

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
    """Check a command line of the Zoo, and read the hyperparameters that go with it. Nothing is written."""
    if algo not in ALGOS:
        raise ValueError(f"The Zoo has no algorithm {algo!r}. {did_you_mean(algo, ALGOS)}")
    arguments = ["--num-threads", "1", *flags, "--algo", algo, "--env", env]
    args = parse_zoo_flags(arguments)
    _check_command(args)
    if algo in ZOO_ALGOS:
        notes = check_flags(args)
        request = read_entry(algo, env, args.conf_file), read_overrides(args, args.hyperparams)
        hyperparams, changes = resolve(*request)
        notes += map(str, changes)
    else:
        hyperparams, request, notes = _read_zoo_entry(args), None, []
    if args.trial_id is not None:  # the run's files should name the trial that was the best when the sweep began
        arguments += ["--trial-id", str(args.trial_id)]
    settings = settings_of(read_plain(yaml.dump(vars(args))), read_plain(yaml.dump(hyperparams)))
    if checksums := [file_checksum(path) for path in _input_files(args, settings)]:
        settings["input checksums"] = checksums
    if is_resumable(algo):
        if settings.get("dataset") is not None:
            settings[DATASET_CHECKSUM] = dataset_checksum(settings["dataset"])
        # In front, so that the user's own --save-freq wins.
        arguments = ["--save-freq", str(max(settings["n_timesteps"] // CHECKPOINTS_PER_RUN, 1)), *arguments]
    entry = yaml_entry(env, {**hyperparams, "n_timesteps": settings["n_timesteps"]})
    return Plan(str(EnvironmentName(env)), settings, arguments, cloudpickle.dumps((hyperparams, request)), entry, notes)


def parse_zoo_flags(arguments: list[str]) -> argparse.Namespace:
    """The Zoo's parser is a local variable of its ``train``, which is therefore stopped as soon as that is complete."""

    def refuse(problem: str) -> NoReturn:
        raise ValueError(f"The Zoo refuses the flags: {problem}. `sb3-maxent train --zoo-help` lists them.")

    stop = patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=InterruptedError)
    with patch.object(sys, "argv", ["rl_zoo3.train", *arguments]):
        with stop as parse_args, suppress(InterruptedError):
            rl_zoo3.train.train()
        (parser,) = parse_args.call_args.args
        parser.error = refuse
        return parser.parse_args()


def _check_command(args: argparse.Namespace) -> None:
    for package in args.gym_packages:
        import_module(package)
    if args.env not in gym.registry:
        nearest = get_close_matches(args.env, gym.registry, n=1)
        advice = did_you_mean(args.env, nearest) if nearest else "Name the package that registers it with --gym-packages."
        raise ValueError(f"{args.env} not found in Gymnasium's registry. {advice}")
    if args.trained_agent and not (args.trained_agent.endswith(".zip") and os.path.isfile(args.trained_agent)):
        raise ValueError(f"There is no zip {args.trained_agent}. Check the path after -i.")
    if args.optimize_hyperparameters:
        raise ValueError("A sweep does not tune. Start several `sb3-maxent train -optimize` with one --storage instead.")
    check_search_space(args)
    check_study_is_used(args)


def _read_zoo_entry(args: argparse.Namespace) -> dict[str, Any]:
    """The Zoo reads the hyperparameters of its own names."""
    if dotted := [key for key in args.hyperparams or {} if "." in key]:
        raise ValueError(f"For {args.algo}, the Zoo cannot set {dotted[0]} alone. Give the whole dictionary as a value.")
    options = {name: getattr(args, name) for name in ("hyperparams", "env_kwargs", "storage", "study_name", "trial_id")}
    manager = ExperimentManager(args, args.algo, args.env, args.log_folder, config=args.conf_file, **options)
    with redirect_stdout(io.StringIO()):
        if args.trial_id is not None:
            prepare_zoo_trial(manager)
        return manager.read_hyperparameters()[1]


def dataset_checksum(name: str) -> str:
    """Return a checksum of the files that a dataset's path or Minari id stands for. A missing dataset is refused."""
    path = locate(name)
    folder = path / minari_format.DATA_FOLDER if minari_format.is_dataset_folder(path) else path
    files = [path] if path.is_file() else sorted(file for file in folder.rglob("[!.]*") if file.is_file())
    return checksum("".join(map(file_checksum, files)).encode())[:N_DIGITS]


def _input_files(args: argparse.Namespace, settings: Settings) -> list[Path]:
    """Return the files whose names do not tell what they set: saved models, and hyperparameters written in Python."""
    keys = {"--trained-agent", *(path_keys(ZOO_ALGOS[args.algo]) if args.algo in ZOO_ALGOS else ())} - {"dataset"}
    names = [value for key, value in settings.items() if key in keys and isinstance(value, str) and value]
    models = [file for name in names for file in _model_files(name)]
    config = Path(getattr(sys.modules.get(args.conf_file), "__file__", None) or args.conf_file or "")
    return [*models, config] if config.suffix == ".py" and config.is_file() else models


def _model_files(name: str) -> list[Path]:
    """Return the files of the model that a setting names as a zip, a run or a folder of checkpoints, if it names one."""
    try:
        path = locate_model(Path(os.path.expanduser(name)))
    except (ValueError, OSError):
        return []
    return sorted(file for file in checkpoint_paths(path)[0].iterdir() if file.is_file()) if path.is_dir() else [path]
