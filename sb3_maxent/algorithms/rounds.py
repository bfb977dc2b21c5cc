"""What the online and the offline loop share: rounds of updates, and when the model must be checked before one."""

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_maxent.acting.masking import mask_evaluations
from sb3_maxent.acting.statistics import take_in
from sb3_maxent.algorithms import drop_in
from sb3_maxent.algorithms.arguments import check_data_settings
from sb3_maxent.algorithms.parts import Parts
from sb3_maxent.buffers.selection import ArraySource
from sb3_maxent.compiling import background
from sb3_maxent.evaluations import evaluations_in
from sb3_maxent.learning.batch import Scalars

# An env, a schedule or another thread could reach into the networks too, so even a closed loop checks this often.
TRUSTED_STEPS = 100


class Rounds(Parts):
    """SB3's ``train``, forwarded to the trainer."""

    critic_learning_rate: float | Schedule | None
    compile: bool | str

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        """Make ``gradient_steps`` updates, unless there is nothing to sample yet."""
        call, trainer = self._run.call, self._trainer
        if trainer.plan is None:
            self._follow_data()
        if not self._has_data():
            return
        if trainer.plan is None and drop_in.needs_sb3s_update(self):
            trainer.switch.stand_by(self.compile, self._is_verbose, "SB3's own update serves the members that you changed")
            drop_in.train_as_sb3(self, gradient_steps, batch_size)
        else:
            self._train_learner(gradient_steps, batch_size)
        if call is not None and call.n_collected:
            self.logger.record("train/updates_per_transition", gradient_steps / call.n_collected)

    def _has_data(self) -> bool:
        if not self._replay.has_dataset:
            return self._replay.can_sample
        # SB3 holds `learning_starts` against a clock that has counted the offline updates too.
        n_env_steps = self.num_timesteps - self.offline_timesteps
        return self._run.call is None or self._run.is_offline or n_env_steps > self.learning_starts

    def _train_learner(self, n_updates: int, batch_size: int) -> None:
        call, trainer = self._run.call, self._trainer
        self._update_learning_rate(self._optimizers() if (plan := trainer.plan) is None else plan.optimizers)
        if (plan := trainer.plan) is None:
            plan = trainer.start(self.assemble_learner(), self._make_sources(), self._is_verbose)
        elif not all(isinstance(source, ArraySource) for source in plan.sources.values()):
            plan = plan._replace(sources=self._make_sources())
        self._make_room_for_entropy()
        scalars = Scalars(self._replay.reward_factor, self.tau, float(self.target_entropy))
        try:
            metrics = trainer.train(plan, scalars, n_updates, batch_size, self.num_timesteps)
        finally:
            if call is None or not call.trusted_steps:
                trainer.finish()
        vars(self.policy)["has_uniform_mode"] = trainer.plan is not None
        for name, mean in metrics.items():
            self.logger.record(f"train/{name}", mean)
        if self._replay.has_auto_scale:
            self.logger.record("train/reward_scale", scalars.reward_scale)
        self.logger.record("train/n_updates", self._trainer.n_updates, exclude="tensorboard")

    @property
    def is_compiled(self) -> bool:
        """Whether the update now runs as compiled code, which is to say that the last one did."""
        return self._trainer.switch.is_compiled

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return self._trainer.optimizers(self.policy, self._temperature)

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        super()._update_learning_rate(optimizers)
        self._apply_own_rates(self._current_progress_remaining)

    def _apply_own_rates(self, progress_remaining: float) -> None:
        """SB3 gives one learning rate to all optimizers. The critics and added networks may then get their own."""
        if (rate := self.critic_learning_rate) is not None:
            update_learning_rate(self.critic.optimizer, float(rate(progress_remaining) if callable(rate) else rate))
        self._trainer.apply_rate_factors(self.lr_schedule(progress_remaining))

    # Following the model and its data

    def _watch_for_users_code(self, callback: BaseCallback) -> None:
        """Where none runs inside the loop, most steps and rounds need not check the model again."""
        if (call := self._run.call) is not None:
            call.is_closed = drop_in.is_closed_loop(self, callback)
            call.on_exit.callback(self._distrust)
            call.on_exit.callback(self._share_scale)
            call.on_exit.callback(background.dismiss)

    def _begin_step(self) -> bool:
        """Return whether the model is taken to be as it was last checked."""
        if (call := self._run.call) is not None and call.trusted_steps > 0:
            call.trusted_steps -= 1
            return True
        self._distrust()
        self._check_assignments()
        if call is not None and call.is_closed and drop_in.is_stock(self):
            call.trusted_steps = TRUSTED_STEPS
        return False

    def _follow_data(self) -> None:
        """Before updates: take in the settings, the buffer and the dataset as they are now."""
        self._check_assignments()
        self._replay.follow_settings()
        check_data_settings(self)
        self._collector.note_learning()
        self._take_in_observations()
        self._replay.follow_data(self._collector.normalizer)

    def _take_in_observations(self) -> None:
        """The statistics of observations follow the envs' steps. Show them a dataset or a buffer that came in otherwise."""
        replay, wrapper, standardizer = self._replay, self._collector.wrapper, self.policy.standardizer
        is_new = replay.has_dataset and replay.has_new_dataset
        if replay.has_dataset and wrapper is not None and wrapper.training and (is_new or wrapper.ret_rms.count < 1):
            dataset = replay.reopen()
            take_in(wrapper, replay.observations(dataset), dataset.past_returns(wrapper.gamma), self._is_trained)
        if standardizer is None or not standardizer.parts:
            return
        # A loop or a subclass of the user's may store transitions that nothing has counted.
        lags = replay.has_steps and standardizer.lags_behind(replay.buffer.size() * replay.buffer.n_envs)
        if is_new or replay.is_unmeasured or lags or standardizer.is_blank:
            buffers = [replay.reopen() if replay.has_dataset else None, replay.buffer if replay.has_steps else None]
            batches = [batch for buffer in filter(None, buffers) for batch in replay.observations(buffer)]
            standardizer.take_in(lambda: map(self._collector.normalized, batches), self._is_trained and not lags)

    def _prepare_evaluations(self, callback: BaseCallback) -> None:
        """Check each evaluation's env before training is spent."""
        for evaluation in (evaluations := evaluations_in(callback)):
            self._controller.check_fits(evaluation.eval_env)
            self._collector.check_as_in_training(evaluation.eval_env, is_synced=True)
        if self._collector.adds_masks:
            mask_evaluations(evaluations)
