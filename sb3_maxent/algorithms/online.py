"""SB3's ``learn``, each step of which is forwarded to an owner."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.acting.noise import add_action_noise
from sb3_maxent.acting.normalization import pass_final_observations
from sb3_maxent.algorithms import arguments, drop_in
from sb3_maxent.algorithms.offline import Offline
from sb3_maxent.buffers import check_fits_in_memory
from sb3_maxent.errors import DIVERGENCE_ADVICE, NonFiniteError
from sb3_maxent.masks import masks_from
from sb3_maxent.observations import check_from_env, is_finite
from sb3_maxent.saving.run import LearnCall

SelfOnline = TypeVar("SelfOnline", bound="Online")

DEFAULT_TIMESTEPS = 20_000
USUAL_EPISODE_STEPS = 200


class Online(Offline):
    """The loop that steps the envs."""

    action_smoothing: float

    def learn(
        self: SelfOnline,
        total_timesteps: int = DEFAULT_TIMESTEPS,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfOnline:
        """
        Collect experience and train.

        :param total_timesteps: Environment steps to take; 20,000 by default
        :param callback: Called at every step
        :param log_interval: Episodes between logs
        :param tb_log_name: Name of the run in TensorBoard; the class's name by default
        :param reset_num_timesteps: Whether to count steps from zero, or to continue the run
        :param progress_bar: Whether to show one
        :return: The model
        """
        if self.replay_buffer is None or self.env is None:
            raise ValueError("The model has no environment. Pass env to load, or call set_env, before learn.")
        self._is_checked = False
        self._check_assignments()
        self._replay.follow_settings()
        if self.offline_updates != "all":
            check_fits_in_memory(self.replay_buffer)
        drop_in.check_callbacks(self, callback)
        if self.learning_rate == 0 and not self.critic_learning_rate:
            warnings.warn("learning_rate is 0, so nothing will be learned. Pass a learning_rate to load.", stacklevel=2)
        name = tb_log_name or type(self).__name__
        with self._run.learning(self._collector, progress_bar), self._collector.using_envs():
            return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._run.resume_generators(self.action_space, self.device)
        is_new_episode = reset_num_timesteps or self._last_obs is None
        self._share_temperature()
        self._check_can_collect()
        self._follow_data()
        self._warn_of_empty_replay()
        if is_new_episode:
            self._end_episodes()
        with self._hidden_from_setup(is_new_episode):
            last_step, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        self._collector.start(is_new_episode, self.num_timesteps)
        if is_new_episode:
            self.policy.observe(self._collector.obs)
        # Schedules follow the run's original length, even if this call stops before its end.
        if reset_num_timesteps:
            self._run.planned_timesteps = self.offline_timesteps = 0
        if self._run.call is not None:
            self._run.call.last_step = last_step
        self._total_timesteps = max(last_step, self._run.planned_timesteps)
        self._trainer.n_planned = self._planned_updates()
        for name, value in self.chosen.items():
            self.logger.record(f"recipe/{name}", value if isinstance(value, float | int) else str(value), ("stdout", "log"))
        callback = self._init_callback(callback, progress_bar)
        self._prepare_evaluations(callback)
        self._watch_for_users_code(callback)
        return last_step, callback

    def _planned_updates(self) -> int:
        """About how many the run makes. That rests on its settings alone, so a resumed run finds the same."""
        n_steps = min(self._total_timesteps, sys.maxsize)  # It may be infinite.
        n_offline = n_steps if self.offline_updates == "all" else min(int(self.offline_updates), n_steps)
        frequency, unit = cast(TrainFreq, self.train_freq)
        steps_per_round = frequency * self.n_envs * (1 if unit.value == "step" else USUAL_EPISODE_STEPS)
        updates_per_step = 1 if self.gradient_steps < 0 else self.gradient_steps / steps_per_round
        return n_offline + int(max(n_steps - n_offline - self.learning_starts, 0) * updates_per_step)

    def _check_can_collect(self) -> None:
        """Refuse now, and not after the warm-up."""
        self._controller.check_fits(self.env)
        drop_in.needs_sb3s_update(self)
        arguments.check_collecting(self)
        drop_in.check_acting(self)

    def _warn_of_empty_replay(self) -> None:
        is_all_offline = self._replay.has_dataset and not self._has_stepped
        if (self._n_updates > 0 or self.num_timesteps > self.n_envs) and not (self._replay.has_steps or is_all_offline):
            warnings.warn(
                f"This model has trained for {self.num_timesteps} steps, but its replay buffer is empty, so its return may "
                "fall at first. `save` leaves the buffer out: use `save_checkpoint` and `load_checkpoint` to resume a run.",
                stacklevel=2,
            )

    def _end_episodes(self) -> None:
        """Before all envs are reset."""
        self._replay.restart()
        self._controller.restart()

    @contextmanager
    def _hidden_from_setup(self, is_new_episode: bool) -> Iterator[None]:
        """Hide what SB3's ``_setup_learn`` would spoil: it ends a compact buffer's episode, and resets the action noise."""
        if isinstance(noise := self.action_noise, VectorizedActionNoise) and noise.n_envs != self.n_envs:
            self.action_noise = VectorizedActionNoise(noise.base_noise, self.n_envs) if self.n_envs > 1 else noise.base_noise
        hidden: dict[str, Any] = {"optimize_memory_usage": False}
        if not is_new_episode and (self.n_envs == 1 or isinstance(self.action_noise, VectorizedActionNoise)):
            hidden["action_noise"] = None
        originals = {name: getattr(self, name) for name in hidden}
        vars(self).update(hidden)
        try:
            yield
        finally:
            vars(self).update(originals)

    # Collecting

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:
        call = self._run.call or LearnCall()
        if self.offline_updates and self._run.call and not self._begin_offline(callback, kwargs["log_interval"]):
            return RolloutReturn(0, 0, continue_training=False)
        # `on_rollout_start` would be too late: gSDE has drawn its noise by then.
        call.reach_safe_point()
        call.at_safe_point = False
        rollout = super().collect_rollouts(env, self._collector.watched(callback), *args, **kwargs)
        call.stopped_by_callback, call.n_collected = not rollout.continue_training, rollout.episode_timesteps
        return rollout

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each env's action, and the form of it that replay stores."""
        controller, collector = self._controller, self._collector
        if not (is_trusted := self._begin_step()):
            self._trainer.n_planned = self._planned_updates()
        collector.take_over()
        if collector.obs is None:
            self._end_episodes()
            collector.reset(self.num_timesteps)
            self.policy.observe(self._collector.obs)
        obs, masks = collector.obs, collector.masks
        if self._is_warming_up(learning_starts):
            stored = controller.warm_up(obs, masks, self.action_space)
        elif not is_trusted and drop_in.has_custom_prediction(self):
            stored = self._predicted_actions()
        else:
            stored = controller.explore(obs, masks, self._trainer.n_updates, self._trainer.n_planned)
        if not is_finite(stored):
            check_from_env("observation", obs, self.num_timesteps)
            raise NonFiniteError("action", self.num_timesteps, DIVERGENCE_ADVICE)
        stored = stored if action_noise is None else add_action_noise(stored, action_noise)
        pass_final_observations(collector.wrapper)
        return controller.command(obs, stored), stored

    def _is_warming_up(self, learning_starts: int) -> bool:
        """A policy that has learned, also in another model, acts from the first step. Random actions can damage a robot."""
        if self.num_timesteps >= learning_starts or (self.use_sde and self.use_sde_at_warmup):
            return False
        return self._controller.has_warm_up and not self._is_trained

    def _predicted_actions(self) -> np.ndarray:
        if self.action_smoothing and drop_in.has_custom_distribution(self.actor):
            raise ValueError("Your action_dist and action_smoothing both replace the actor's noise. Choose one.")
        predict = self.predict if self._controller.collects_with_predict else self.policy.predict
        with masks_from(self.env):
            return self._controller.explore_with(predict, self._collector.obs, self._collector.masks)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        step = self._collector.finish(buffer_action, new_obs, reward, dones, infos, self.num_timesteps)
        self._replay.add(self._controller.advance(step), replay_buffer)
        if self.policy.standardizer is not None and (batch := self._collector.to_count(self.num_timesteps)) is not None:
            self.policy.observe(batch)
