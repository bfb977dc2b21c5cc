"""Updates on logged data alone. Each counts as one step of ``num_timesteps``, the clock of callbacks, logs and schedules."""

import time
from typing import Any, TypeVar

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, ProgressBarCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger

from sb3_maxent.acting.statistics import frozen
from sb3_maxent.algorithms.rounds import Rounds
from sb3_maxent.checks import check_count

SelfOffline = TypeVar("SelfOffline", bound="Offline")

LOG_INTERVAL = 1000


class Offline(Rounds):
    """The loop that stands in for SB3's where no env is stepped."""

    def learn_offline(
        self: SelfOffline,
        n_updates: int,
        callback: MaybeCallback = None,
        log_interval: int | None = LOG_INTERVAL,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        eval_freq: int = 0,
        n_eval_episodes: int = 5,
    ) -> SelfOffline:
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
        self._replay.reopen()
        extras = [*self._own_evaluation(eval_freq, n_eval_episodes), *([_ProgressBar()] if progress_bar else [])]
        with self._run.learning(self._collector, progress_bar):
            total_timesteps = self._setup_offline(n_updates, tb_log_name or type(self).__name__, reset_num_timesteps)
            callback = CallbackList([self._init_callback(callback), *map(self._init_callback, extras)])
            callback.model = self
            self._prepare_evaluations(callback)
            self._watch_for_users_code(callback)
            callback.on_training_start({"self": self, "callback": callback, "total_timesteps": total_timesteps}, globals())
            self._update_until(total_timesteps, callback, log_interval)
            callback.on_training_end()
        return self

    def _setup_offline(self, n_updates: int, name: str, resets: bool) -> int:
        """Set the clock, the logger and the statistics, and return the step at which to stop."""
        self._run.resume_generators(self.action_space, self.device)
        self._follow_data()
        if resets:
            self.num_timesteps = self.offline_timesteps = self._run.planned_timesteps = 0
        self._total_timesteps = max(self.num_timesteps + n_updates, self._run.planned_timesteps)
        self._trainer.n_planned = self._total_timesteps
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name, resets)
        return self.num_timesteps + n_updates

    def _update_until(self, last_step: int, callback: BaseCallback, log_interval: int | None) -> bool:
        """Make offline updates until the clock shows this step. Return whether the callback lets training go on."""
        if self.logged_reward is not None and self.bc_updates < self._n_updates + last_step - self.num_timesteps:
            raise ValueError(f"{type(self).__name__} needs steps of its own, so offline it can only clone. See bc_updates.")
        call: Any = self._run.call
        while self.num_timesteps < last_step and not call.stopped_by_callback:
            call.reach_safe_point()
            call.at_safe_point, call.is_offline = False, True
            self._begin_step()
            # As in a step of the envs, so that callbacks, which count their calls, keep their rhythm.
            n_updates = min(self.n_envs, last_step - self.num_timesteps)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self.train(gradient_steps=n_updates, batch_size=self.batch_size)
            self.num_timesteps += n_updates
            self.offline_timesteps += n_updates
            if log_interval and self.num_timesteps % log_interval < n_updates:
                self._dump_offline_logs()
            call.stopped_by_callback = not callback.on_step()
        call.is_offline = False
        self._distrust()
        return not call.stopped_by_callback

    def _begin_offline(self, callback: BaseCallback, log_interval: int | None) -> bool:
        """Make the ``offline_updates`` with which ``learn`` begins a run. Return whether it is to go on and collect."""
        last_step = self._run.call.last_step  # type: ignore[union-attr]
        offline_end = last_step if self.offline_updates == "all" else min(int(self.offline_updates), last_step)
        if self.num_timesteps >= offline_end:
            return True
        return self._update_until(offline_end, callback, log_interval and LOG_INTERVAL) and self.num_timesteps < last_step

    def _dump_offline_logs(self) -> None:
        seconds = (time.time_ns() - self.start_time) / 1e9
        self.logger.record("time/offline_updates", self.offline_timesteps, exclude="tensorboard")
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _own_evaluation(self, eval_freq: int, n_episodes: int) -> list[BaseCallback]:
        if not check_count("eval_freq", eval_freq, low=0):
            return []
        if self.env is None:
            raise ValueError("eval_freq needs an env to evaluate in. Give the model one, or pass an EvalCallback.")
        n_calls, n_episodes = max(eval_freq // self.n_envs, 1), check_count("n_eval_episodes", n_episodes)
        return [_OwnEvaluation(self.env, eval_freq=int(n_calls), n_eval_episodes=n_episodes, verbose=self.verbose)]


class _OwnEvaluation(EvalCallback):
    """Evaluates in the training env, whose normalization must not learn from that, and whose episodes are then lost."""

    model: Offline

    def _on_step(self) -> bool:
        self.model.owners.collector.obs = None
        with frozen(self.training_env):
            return super()._on_step()


class _ProgressBar(ProgressBarCallback):
    """SB3's asks the env how far a step goes."""

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._first_step = self.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(self.num_timesteps - self._first_step - self.pbar.n)
        return True
