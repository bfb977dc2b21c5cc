"""Updates on logged data alone. Each counts as one step of ``num_timesteps``, the clock of callbacks, logs and schedules."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, TypeVar

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, ProgressBarCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger

from sb3_maxent.algorithms import logged, masking, statistics
from sb3_maxent.checks import check_count

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

Model = TypeVar("Model", bound="MaxEntAlgorithm")

LOG_INTERVAL = 1000


def learn_offline(
    model: Model,
    n_updates: int,
    callback: MaybeCallback = None,
    log_interval: int | None = LOG_INTERVAL,
    tb_log_name: str | None = None,
    reset_num_timesteps: bool = True,
    progress_bar: bool = False,
    eval_freq: int = 0,
    n_eval_episodes: int = 5,
) -> Model:
    """
    Train on the dataset alone. Unless it is to evaluate, this neither steps nor resets an env, and needs none.

    :param n_updates: Updates to make
    :param callback: Called after each update, or with several envs after as many updates as there are envs
    :param log_interval: Updates between logs
    :param tb_log_name: Name of the run in TensorBoard; the class's name by default
    :param reset_num_timesteps: Whether to count from zero, or to continue the run
    :param progress_bar: Whether to show one
    :param eval_freq: If not 0, the updates between evaluations in the model's env. Their episodes are not learned from.
    :param n_eval_episodes: Episodes in each evaluation
    :return: The model
    """
    n_updates = check_count("n_updates", n_updates, low=0)
    logged.reopen(model)
    extras = [*_evaluation(model, eval_freq, n_eval_episodes), *([_ProgressBar()] if progress_bar else [])]
    with model._run.learning(model, progress_bar):
        total_timesteps = _start(model, n_updates, tb_log_name or type(model).__name__, reset_num_timesteps)
        callback = CallbackList([model._init_callback(callback), *map(model._init_callback, extras)])
        callback.model = model
        masking.mask_evaluations(model, callback)
        callback.on_training_start({"self": model, "callback": callback, "total_timesteps": total_timesteps}, globals())
        update_until(model, total_timesteps, callback, log_interval)
        callback.on_training_end()
    return model


def _start(model: MaxEntAlgorithm, n_updates: int, name: str, resets: bool) -> int:
    """Set the clock, the logger and the statistics, and return the step at which to stop."""
    model._run.resume_generators(model)
    statistics.follow_data(model)
    if resets:
        model.num_timesteps = model.offline_timesteps = model._run.planned_timesteps = 0
    model._total_timesteps = max(model.num_timesteps + n_updates, model._run.planned_timesteps)
    model.start_time, model._num_timesteps_at_start = time.time_ns(), model.num_timesteps
    model._normalizer = model._vec_normalize_env or model._normalizer
    if not model._custom_logger:
        model._logger = configure_logger(model.verbose, model.tensorboard_log, name, resets)
    return model.num_timesteps + n_updates


def update_until(model: MaxEntAlgorithm, last_step: int, callback: BaseCallback, log_interval: int | None) -> bool:
    """Make offline updates until the clock shows this step. Return whether the callback lets training go on."""
    if model._logged_reward is not None and model.bc_updates < model._n_updates + last_step - model.num_timesteps:
        raise ValueError(f"{type(model).__name__} needs steps of its own, so offline it can only clone. See bc_updates.")
    call: Any = model._run.call
    while model.num_timesteps < last_step and not call.stopped_by_callback:
        call.reach_safe_point()
        call.at_safe_point, call.is_offline = False, True
        # As in a step of the envs, so that callbacks, which count their calls, keep their rhythm.
        n_updates = min(model.n_envs, last_step - model.num_timesteps)
        model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
        model.train(gradient_steps=n_updates, batch_size=model.batch_size)
        model.num_timesteps += n_updates
        model.offline_timesteps += n_updates
        if log_interval and model.num_timesteps % log_interval < n_updates:
            _dump_logs(model)
        call.stopped_by_callback = not callback.on_step()
    call.is_offline = False
    return not call.stopped_by_callback


def begin_run(model: MaxEntAlgorithm, callback: BaseCallback, log_interval: int | None) -> bool:
    """Make the ``offline_updates`` with which ``learn`` begins a run. Return whether it is to go on and collect."""
    last_step = model._run.call.last_step  # type: ignore[union-attr]
    offline_end = last_step if model.offline_updates == "all" else min(int(model.offline_updates), last_step)
    if model.num_timesteps >= offline_end:
        return True
    return update_until(model, offline_end, callback, log_interval and LOG_INTERVAL) and model.num_timesteps < last_step


def _dump_logs(model: MaxEntAlgorithm) -> None:
    seconds = (time.time_ns() - model.start_time) / 1e9
    model.logger.record("time/offline_updates", model.offline_timesteps, exclude="tensorboard")
    model.logger.record("time/fps", int((model.num_timesteps - model._num_timesteps_at_start) / seconds))
    model.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
    model.logger.dump(step=model.num_timesteps)


def _evaluation(model: MaxEntAlgorithm, eval_freq: int, n_episodes: int) -> list[BaseCallback]:
    if not check_count("eval_freq", eval_freq, low=0):
        return []
    if model.env is None:
        raise ValueError("eval_freq needs an env to evaluate in. Give the model one, or pass an EvalCallback.")
    n_calls, n_episodes = max(eval_freq // model.n_envs, 1), check_count("n_eval_episodes", n_episodes)
    return [_OwnEvaluation(model.env, eval_freq=int(n_calls), n_eval_episodes=n_episodes, verbose=model.verbose)]


class _OwnEvaluation(EvalCallback):
    """Evaluates in the training env, whose normalization must not learn from that, and whose episodes are then lost."""

    def _on_step(self) -> bool:
        self.model._last_obs, normalizer = None, self.model.get_vec_normalize_env()
        if normalizer is None:
            return super()._on_step()
        was_training, normalizer.training = normalizer.training, False
        try:
            return super()._on_step()
        finally:
            normalizer.training = was_training


class _ProgressBar(ProgressBarCallback):
    """SB3's asks the env how far a step goes."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._first_step = self.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(self.num_timesteps - self._first_step - self.pbar.n)
        return True
