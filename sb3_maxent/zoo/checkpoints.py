"""What a checkpoint of a Zoo run holds beside the model: the state of its callbacks, and the length of its logs."""

import warnings
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from rl_zoo3.callbacks import SaveVecNormalizeCallback
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.logger import configure

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.callbacks.checkpoint import ExactCheckpointCallback, all_callbacks
from sb3_maxent.envs.vec_envs import call_on_env
from sb3_maxent.saving.checkpoints import checkpoint_paths
from sb3_maxent.saving.env_state import capture_env, restore_env, training_on
from sb3_maxent.saving.files import naming_full_disk, replace_atomically, sole_writer
from sb3_maxent.saving.layers import has_own_state_methods
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER
from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.monitor_files import (
    capture_monitors,
    continue_monitor,
    keep_copy,
    monitor_file,
    read_monitors,
    synced_size,
)

# The attribute of EvalCallback behind each array of evaluations.npz.
_EVALUATIONS = {
    "timesteps": "evaluations_timesteps",
    "results": "evaluations_results",
    "ep_lengths": "evaluations_length",
    "successes": "evaluations_successes",
}


class RunCheckpointCallback(ExactCheckpointCallback):
    """Adds to each checkpoint what the Zoo keeps beside the model: its callbacks' state and the length of its logs."""

    def __init__(self, save_freq: int, run_folder: Path, verbose: int) -> None:
        super().__init__(save_freq, run_folder / CHECKPOINT_FOLDER, verbose=verbose)
        self.run_folder = run_folder
        self._evaluators: list[EvalCallback] = []
        self._saved_scores: list[float] | None = None

    def _on_training_start(self) -> None:
        assert self.model.owners.run.call is not None
        self.model.owners.run.call.on_exit.enter_context(sole_writer(self.run_folder))
        super()._on_training_start()
        self._evaluators = [other for other in all_callbacks(self.locals["callback"]) if isinstance(other, EvalCallback)]
        for evaluator in self._evaluators:
            if evaluator.eval_env is not self.model.env:
                self.model.owners.run.call.on_exit.enter_context(training_on(evaluator.eval_env))
        # A new run gets a checkpoint at once, so that it can be resumed however early it is killed.
        self._saved_scores = self._best_scores() if checkpoint_paths(self.save_path) else None

    def _best_scores(self) -> list[float]:
        return [evaluator.best_mean_reward for evaluator in self._evaluators]

    def _is_due(self) -> bool:
        # best_model.zip cannot be rolled back, so the checkpoint must know its score.
        return super()._is_due() or self._best_scores() != self._saved_scores

    def _save(self, extras: Any = None) -> None:
        callbacks, has_failed = all_callbacks(self.locals["callback"]), self.model.owners.run.has_failed
        monitors = (read_monitors if has_failed else capture_monitors)(self.training_env, self.run_folder)
        super()._save(
            {
                "callbacks": [(type(member).__name__, _capture_callback(member, has_failed)) for member in callbacks],
                "monitor_sizes": [synced_size(monitor_file(self.run_folder, rank)) for rank in range(self.model.n_envs)],
                "monitors": monitors,
                "tensorboard_folder": self.logger.get_dir() if self.model.tensorboard_log else None,
            }
        )
        self._saved_scores = self._best_scores()


def is_resumable(algo: str) -> bool:
    return algo in ZOO_ALGOS and issubclass(ZOO_ALGOS[algo], MaxEntAlgorithm)


def roll_back(model: MaxEntAlgorithm, callback: BaseCallback, run_folder: Path) -> None:
    """Bring callbacks and logs to the checkpoint's step. What they recorded after it is about to happen again."""
    assert model.env is not None
    extras = migrate("zoo_extras", model.checkpoint_extras)
    for member, (name, state) in zip(all_callbacks(callback), extras["callbacks"], strict=False):
        if type(member).__name__ == name:
            obstacle = _restore_callback(member, state)
            # If the training env has started anew, loading has already warned that the run is not exact.
            if obstacle and model.owners.collector.obs is not None:
                warnings.warn(f"The evaluations do not resume exactly, because {obstacle}.", stacklevel=1)
        _name_file_on_full_disk(member)
    for rank, size in enumerate(extras["monitor_sizes"]):
        state = extras["monitors"][rank] if extras["monitors"] else None
        call_on_env(model.env, rank, continue_monitor, monitor_file(run_folder, rank), size, state)
    if extras["tensorboard_folder"]:
        # SB3 would continue the folder with the highest number, which may be another run's.
        model.set_logger(configure(extras["tensorboard_folder"], ["tensorboard", *(["stdout"] if model.verbose else [])]))


def _capture_callback(callback: Any, has_failed: bool) -> dict[str, Any]:
    state: dict[str, Any] = {"attributes": {"n_calls": callback.n_calls}}
    if has_own_state_methods(callback):
        # It may ask the broken env, and the transitions matter more.
        with suppress(Exception) if has_failed else nullcontext():
            state["own"] = callback.get_checkpoint_state()
    if isinstance(callback, EvalCallback):
        names = ["best_mean_reward", "last_mean_reward", *_EVALUATIONS.values()]
        state["attributes"] |= {name: getattr(callback, name) for name in names}
        state["eval_env"] = capture_env(callback.eval_env, has_failed)
    return state


def _restore_callback(callback: Any, state: dict[str, Any]) -> str | None:
    """Return the reason why the callback's env could not be restored, if there is one."""
    vars(callback).update(state["attributes"])
    if "own" in state:
        callback.set_checkpoint_state(state["own"])
    if not isinstance(callback, EvalCallback):
        return None
    if callback.log_path is not None:
        _rewrite_evaluations(callback, Path(f"{callback.log_path}.npz"))
    return restore_env(callback.eval_env, state["eval_env"])


def _name_file_on_full_disk(callback: Any) -> None:
    """These two callbacks write their files themselves."""
    if isinstance(callback, EvalCallback) and callback.log_path is not None:
        path = Path(f"{callback.log_path}.npz")
    elif isinstance(callback, SaveVecNormalizeCallback) and callback.name_prefix is None:
        path = Path(callback.save_path, "vecnormalize.pkl")
    else:
        return
    vars(callback)["_on_step"] = naming_full_disk(path)(callback._on_step)


def _rewrite_evaluations(callback: EvalCallback, path: Path) -> None:
    history = {key: getattr(callback, name) for key, name in _EVALUATIONS.items() if getattr(callback, name)}
    if _holds(path, history):
        return
    keep_copy(path)
    if history:
        with replace_atomically(path) as file:
            np.savez(file, **history)
    else:
        path.unlink(missing_ok=True)


def _holds(path: Path, history: dict[str, Any]) -> bool:
    # NumPy and zipfile have many errors for a file that was cut short.
    with suppress(Exception), path.open("rb") as file, np.load(file) as saved:
        return set(saved) == set(history) and all(np.array_equal(saved[key], history[key]) for key in history)
    return False
