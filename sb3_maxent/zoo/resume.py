"""Finish a Zoo run after an interruption."""

import argparse
import shlex
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import gymnasium as gym
import rl_zoo3.import_envs  # noqa: F401
import torch as th
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.datasets import LoggedData, open_dataset
from sb3_maxent.saving.checkpoints import checkpoint_paths
from sb3_maxent.saving.files import naming_full_disk, sole_writer
from sb3_maxent.saving.plain_data import fingerprint
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER, read_settings, working_directory
from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.checkpoints import is_resumable, roll_back
from sb3_maxent.zoo.monitor_files import keep_copy


def resume_run(run_folder: Path, device: str | None = None, replay: bool = True) -> None:
    """
    Train an interrupted run to its original length and save the final model, as the Zoo would have.

    :param run_folder: The Zoo's folder of the run
    :param device: Device to continue on; by default, the run's ``--device``
    :param replay: Whether to load the replay buffer
    """
    run_folder = run_folder.resolve()
    args, hyperparams = _read_settings(run_folder)
    with naming_full_disk(run_folder), sole_writer(run_folder), working_directory(Path(args.working_directory)):
        for package in args.gym_packages:
            import_module(package)
        if args.num_threads > 0:
            th.set_num_threads(args.num_threads)
        dataset = hyperparams.get("dataset")
        manager = _rebuild_manager(args, hyperparams, run_folder)
        # Without logs for now: the Zoo would empty the monitor files.
        env = manager.create_envs(manager.n_envs, no_log=True)
        try:
            _finish(_load(manager, env, device or args.device, replay, dataset), manager, run_folder, replay)
        except BaseException:
            with suppress(Exception):  # An env that has failed may fail to close, which must not hide the cause.
                env.close()
            raise
        env.close()


def _read_settings(run_folder: Path) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Return the run's command-line arguments and hyperparameters, as the Zoo saved them."""
    if len(list(run_folder.glob("*/args.yml"))) != 1:
        raise ValueError(f"{run_folder} is not the folder of a Zoo run. Pass one such as logs/sql/Pendulum-v1_1.")
    if not checkpoint_paths(run_folder / CHECKPOINT_FOLDER):
        raise ValueError(_why_no_checkpoint(run_folder))
    return argparse.Namespace(**read_settings(run_folder, "args.yml")), read_settings(run_folder, "config.yml")


def _why_no_checkpoint(run_folder: Path) -> str:
    args: dict[str, Any] = {}
    with suppress(ValueError):
        args = read_settings(run_folder, "args.yml", plain=True)
    if args.get("algo") not in ZOO_ALGOS or is_resumable(args["algo"]):
        return f"{run_folder} has no checkpoint. Only the maximum-entropy algorithms, trained with --save-freq, keep one."
    problem = f"{args['algo']} keeps no exact checkpoint, so resume cannot finish {run_folder}."
    models = sorted(run_folder.glob("*.zip"), key=lambda path: path.stat().st_mtime_ns)
    if not (models := [model for model in models if is_zipfile(model)]):  # a kill may have cut the last one short
        return f"{problem} It saved no model either. Train again with --save-freq, whose zips -i can continue."
    command = shlex.join(
        ["python", "-m", "rl_zoo3.train", "--algo", args["algo"], "--env", args["env"], "-i", str(models[-1])]
    )
    return f"{problem} To train its last model further, in a new run, add the run's other flags to: {command}"


def _rebuild_manager(args: argparse.Namespace, hyperparams: dict[str, Any], run_folder: Path) -> ExperimentManager:
    """Return a manager that builds the run's environments and callbacks, and writes to the run's folder."""
    same_name = (
        *("n_timesteps", "eval_freq", "n_eval_envs", "save_freq", "save_replay_buffer", "trained_agent"),
        *("env_kwargs", "eval_env_kwargs", "seed", "log_interval", "verbose"),
    )
    if args.env not in gym.registry:
        raise ValueError(f"The run's environment {args.env} is not registered. Install the package that provides it.")
    manager = ExperimentManager(
        args,
        args.algo,
        args.env,
        str(run_folder.parent.parent),
        n_eval_episodes=args.eval_episodes,
        vec_env_type=args.vec_env,
        show_progress=args.progress,
        **{name: getattr(args, name) for name in same_name},
    )
    manager.save_path, manager.params_path = str(run_folder), str(run_folder / manager.env_name)
    _, manager.env_wrapper, manager.callbacks, manager.vec_env_wrapper = manager._preprocess_hyperparams(hyperparams)
    return manager


def _load(manager: ExperimentManager, env: VecEnv, device: str, replay: bool, dataset: str | None) -> MaxEntAlgorithm:
    algorithm: Any = ZOO_ALGOS[manager.algo]
    data = {} if dataset is None else {"dataset": _open_dataset(dataset, Path(manager.params_path, "config.yml"))}
    return algorithm.load_checkpoint(Path(manager.save_path, CHECKPOINT_FOLDER), env, device, replay=replay, **data)


def _open_dataset(name: str, config_file: Path) -> LoggedData:
    """Read the run's dataset by the name that it was given, so that a project can move as a whole."""
    try:
        return open_dataset(name)
    except ValueError as error:
        raise ValueError(
            f"The run's dataset cannot be read from {Path.cwd()}. {error} Put it back, or write its new path in {config_file}."
        ) from error


def _finish(model: MaxEntAlgorithm, manager: ExperimentManager, run_folder: Path, has_replay: bool) -> None:
    # The checkpoint alone says whether the run is over: after a Ctrl-C the Zoo saves its final zip too.
    if model.remaining_timesteps == 0:
        print(f"The run has already finished its {model.num_timesteps} steps.")
        if not _has_weights_of(model, final_zip := run_folder / f"{manager.env_name}.zip"):
            keep_copy(final_zip)
    else:
        print(f"Resuming at step {model.num_timesteps}, with {model.remaining_timesteps} steps to go.", flush=True)
        manager.create_callbacks()
        callback = CallbackList(manager.callbacks)
        roll_back(model, callback, run_folder)
        # As in the Zoo, -1 means the default and less than that means no logging.
        interval = manager.log_interval
        kwargs: dict[str, Any] = {} if interval == -1 else {"log_interval": interval if interval > -1 else None}
        model.learn(model.remaining_timesteps, callback, reset_num_timesteps=False, **kwargs)
    if manager.save_replay_buffer and not has_replay:
        keep_copy(run_folder / "replay_buffer.pkl")
    manager.save_trained_model(model)


def _has_weights_of(model: MaxEntAlgorithm, path: Path) -> bool:
    # A zip that is missing or damaged raises many kinds of error.
    with suppress(Exception):
        saved: Any = load_from_zip_file(path, load_data=False, device="cpu")[1]["policy"]
        return fingerprint(dict(saved)) == fingerprint(dict(model.policy.state_dict()))
    return False
