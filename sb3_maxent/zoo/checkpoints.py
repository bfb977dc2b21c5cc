"""What a checkpoint of a Zoo run holds beside the model: the state of its callbacks, and the length of its logs."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from rl_zoo3.callbacks import SaveVecNormalizeCallback
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor, ResultsWriter

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.callbacks.checkpoint import ExactCheckpointCallback, all_callbacks
from sb3_maxent.checkpoint.env_state import capture_env, env_layers, restore_env
from sb3_maxent.checkpoint.folder import checkpoint_paths
from sb3_maxent.checkpoint.layers import has_own_state_methods
from sb3_maxent.envs.workers import call_on_env
from sb3_maxent.files import replace_atomically
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER
from sb3_maxent.zoo.algos import ZOO_ALGOS

# The attribute of EvalCallback behind each array of evaluations.npz.
_EVALUATIONS = {
    "timesteps": "evaluations_timesteps",
    "results": "evaluations_results",
    "ep_lengths": "evaluations_length",
    "successes": "evaluations_successes",
}


def create_callbacks(original: Callable[..., None], manager: ExperimentManager) -> None:
    """Make the Zoo's ``--save-freq`` add a ``RunCheckpointCallback``, or for a baseline its normalization. Ours only."""
    save_freq = manager.save_freq  # before the Zoo divides it by the number of envs
    original(manager)
    if save_freq <= 0 or manager.algo not in ZOO_ALGOS or manager.optimize_hyperparameters:
        return
    if is_resumable(manager.algo):
        manager.callbacks.append(RunCheckpointCallback(save_freq, Path(manager.save_path), manager.verbose))
        # The Zoo writes these arguments to args.yml, and the paths among them are relative to this folder.
        vars(manager.args).setdefault("working_directory", os.getcwd())
    else:
        # The Zoo's periodic zips lack the statistics, without which a killed run's weights would be of no use.
        manager.callbacks.append(SaveVecNormalizeCallback(manager.save_freq, manager.params_path))


class RunCheckpointCallback(ExactCheckpointCallback):
    """Adds to each checkpoint what the Zoo keeps beside the model: its callbacks' state and the length of its logs."""

    def __init__(self, save_freq: int, run_folder: Path, verbose: int) -> None:
        super().__init__(save_freq, run_folder / CHECKPOINT_FOLDER, verbose=verbose)
        self.run_folder = run_folder
        self._evaluators: list[EvalCallback] = []
        self._saved_scores: list[float] | None = None

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._evaluators = [other for other in all_callbacks(self.locals["callback"]) if isinstance(other, EvalCallback)]
        # A new run gets a checkpoint at once, so that it can be resumed however early it is killed.
        self._saved_scores = self._best_scores() if checkpoint_paths(self.save_path) else None

    def _best_scores(self) -> list[float]:
        return [evaluator.best_mean_reward for evaluator in self._evaluators]

    def _is_due(self) -> bool:
        # best_model.zip cannot be rolled back, so the checkpoint must know its score.
        return super()._is_due() or self._best_scores() != self._saved_scores

    def _save(self, extras: Any = None) -> None:
        callbacks = all_callbacks(self.locals["callback"])
        super()._save(
            {
                "callbacks": [(type(callback).__name__, _capture_callback(callback)) for callback in callbacks],
                "monitor_sizes": [_synced_size(_monitor_file(self.run_folder, rank)) for rank in range(self.model.n_envs)],
                "tensorboard_folder": self.logger.get_dir() if self.model.tensorboard_log else None,
            }
        )
        self._saved_scores = self._best_scores()


def is_resumable(algo: str) -> bool:
    return algo in ZOO_ALGOS and issubclass(ZOO_ALGOS[algo], MaxEntAlgorithm)


def roll_back(model: MaxEntAlgorithm, callback: BaseCallback, run_folder: Path) -> None:
    """Bring callbacks and logs to the checkpoint's step. What they recorded after it is about to happen again."""
    assert model.env is not None
    extras = model.checkpoint_extras
    for member, (name, state) in zip(all_callbacks(callback), extras["callbacks"], strict=False):
        if type(member).__name__ == name:
            _restore_callback(member, state)
    for rank, size in enumerate(extras["monitor_sizes"]):
        call_on_env(model.env, rank, _continue_monitor_file, _monitor_file(run_folder, rank), size)
    if extras["tensorboard_folder"]:
        # SB3 would continue the folder with the highest number, which may be another run's.
        model.set_logger(configure(extras["tensorboard_folder"], ["tensorboard", *(["stdout"] if model.verbose else [])]))


def _capture_callback(callback: Any) -> dict[str, Any]:
    state: dict[str, Any] = {"attributes": {"n_calls": callback.n_calls}}
    if has_own_state_methods(callback):
        state["own"] = callback.get_checkpoint_state()
    if isinstance(callback, EvalCallback):
        names = ["best_mean_reward", "last_mean_reward", *_EVALUATIONS.values()]
        state["attributes"] |= {name: getattr(callback, name) for name in names}
        state["eval_env"] = capture_env(callback.eval_env)
    return state


def _restore_callback(callback: Any, state: dict[str, Any]) -> None:
    vars(callback).update(state["attributes"])
    if "own" in state:
        callback.set_checkpoint_state(state["own"])
    if isinstance(callback, EvalCallback):
        # Only its generators matter, as each evaluation starts with a reset.
        restore_env(callback.eval_env, state["eval_env"])
        if callback.log_path is not None:
            _rewrite_evaluations(callback, Path(f"{callback.log_path}.npz"))


def _rewrite_evaluations(callback: EvalCallback, path: Path) -> None:
    history = {key: getattr(callback, name) for key, name in _EVALUATIONS.items() if getattr(callback, name)}
    if history:
        with replace_atomically(path) as file:
            np.savez(file, **history)
    else:
        path.unlink(missing_ok=True)


def _monitor_file(run_folder: Path, rank: int) -> Path:
    return run_folder / f"{rank}.{Monitor.EXT}"


def _synced_size(path: Path) -> int:
    """Return the size of a file after forcing it to the disk, so that a power cut cannot leave it behind the checkpoint."""
    with path.open("ab") as file:
        os.fsync(file.fileno())
        return file.tell()


def _continue_monitor_file(env: gym.Env, path: Path, size: int) -> None:
    """Cut the monitor's file to the size that it had at the checkpoint, and append to it from now on."""
    monitor = next(layer for layer in env_layers(env) if isinstance(layer, Monitor))
    is_whole = path.is_file() and 0 < size <= path.stat().st_size
    if is_whole:
        os.truncate(path, size)
    else:
        warnings.warn(f"{path} has lost rows. It is written anew from the checkpoint.", stacklevel=1)
    header: dict[str, Any] = {"t_start": monitor.t_start, "env_id": str(env.spec.id if env.spec else None)}
    keys = monitor.reset_keywords + monitor.info_keywords
    monitor.results_writer = ResultsWriter(str(path), header, keys, override_existing=not is_whole)
    if not is_whole:
        for episode in zip(monitor.episode_returns, monitor.episode_lengths, monitor.episode_times, strict=True):
            monitor.results_writer.write_row({key: round(value, 6) for key, value in zip("rlt", episode, strict=True)})
