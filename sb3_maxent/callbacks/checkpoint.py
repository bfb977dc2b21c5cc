"""Exact checkpoints at regular intervals, and when the run is told to stop or its env fails."""

import sys
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checks import check_count, check_number
from sb3_maxent.evaluations import all_callbacks
from sb3_maxent.saving.files import sole_writer
from sb3_maxent.saving.run import statistics_mender
from sb3_maxent.saving.signals import SignalTrap, shielded_workers


class ExactCheckpointCallback(BaseCallback):
    """
    Call ``save_checkpoint`` every ``save_freq`` steps, at the end of training, and before SIGTERM or Ctrl-C ends the run.

    Each checkpoint waits for the end of the rollout and its updates. A second signal stops at once, without one.
    If an env raises an error, the transitions so far are saved before the error goes on.

    :param save_freq: Steps between checkpoints, counted over all envs like ``num_timesteps``
    :param save_path: The folder of this run's checkpoints. One that holds another run's is refused before training.
    :param keep: How many checkpoints the folder keeps
    :param verbose: 1 prints a line for each checkpoint
    :param overwrite: Whether to delete checkpoints in the folder that the model does not continue, and their replay
    """

    model: MaxEntAlgorithm

    def __init__(
        self, save_freq: int, save_path: str | Path, keep: int = 2, verbose: int = 0, overwrite: bool = False
    ) -> None:
        super().__init__(verbose)
        self.save_freq = check_number("save_freq", save_freq, low=1)
        self.save_path = Path(save_path)
        self.keep = check_count("keep", keep)
        self.overwrite = overwrite
        self._trap = SignalTrap()
        self._saved_at = 0

    def _init_callback(self) -> None:
        if not isinstance(self.model, MaxEntAlgorithm):
            raise ValueError(f"{type(self.model).__name__} has no `save_checkpoint`. Use SB3's CheckpointCallback for it.")
        self.save_path.mkdir(parents=True, exist_ok=True)

    def _on_training_start(self) -> None:
        call = self.model.owners.run.call
        assert call is not None
        if not self.overwrite:
            self.model.owners.run.lineage.check(self.save_path)
        call.on_exit.enter_context(sole_writer(self.save_path))
        self._saved_at = self.model.num_timesteps
        self._mend_statistics = statistics_mender(self.model.get_vec_normalize_env())
        call.at_every_safe_point.append(self._on_safe_point)
        call.after_failure.append(self._on_failure)

        self._trap.install()
        # On the way out, a signal that no safe point has dealt with is not swallowed.
        call.on_exit.callback(self._trap.deliver)
        eval_envs = [other.eval_env for other in all_callbacks(self.locals["callback"]) if isinstance(other, EvalCallback)]
        envs = [env for env in (self.model.env, *eval_envs) if env is not None]
        self._rearm_workers = call.on_exit.enter_context(shielded_workers(list(dict.fromkeys(envs))))

    def _on_step(self) -> bool:
        return True

    def _on_safe_point(self) -> None:
        self._mend_statistics = statistics_mender(self.model.get_vec_normalize_env())
        if self._is_due():
            self._save()
        # Also catches a signal that came while saving.
        if self._trap.received is not None:
            if self.model.num_timesteps != self._saved_at:
                self._save()
            self._trap.deliver()
            self._trap.install()
            self._rearm_workers()

    def _on_failure(self) -> None:
        self._mend_statistics()
        try:
            if self.model.num_timesteps != self._saved_at:
                self._save()
        except Exception as error:
            # Not a warning, which a filter could raise in place of the error that ended training.
            print(f"The steps after step {self._saved_at} could not be saved: {error}", file=sys.stderr)

    def _is_due(self) -> bool:
        step, call = self.model.num_timesteps, self.model.owners.run.call
        is_last_step = step >= self.locals["total_timesteps"] or (call is not None and call.stopped_by_callback)
        return step // self.save_freq > self._saved_at // self.save_freq or (is_last_step and step != self._saved_at)

    def _save(self, extras: Any = None) -> None:
        self.model.save_checkpoint(self.save_path, self.keep, extras, self.overwrite)
        self._saved_at = self.model.num_timesteps
        if self.verbose >= 1:
            print(f"Saved a checkpoint of step {self._saved_at} in {self.save_path}", flush=True)
