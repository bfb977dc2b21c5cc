"""SAC with hindsight replay that chooses the goal of each training episode."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.sac import SAC
from sb3_maxent.buffers import HindsightReplayBuffer
from sb3_maxent.checkpoint.workers import call_on_env
from sb3_maxent.envs import goals
from sb3_maxent.envs.type_aliases import GoalObservation


class GoalSettingSAC(SAC):
    """
    A subclass supplies ``_choose_goal``.

    Goals are replaced from the collection loop and not by a wrapper, so any other use of the env meets its own goals.
    """

    replay_buffer: HindsightReplayBuffer | None

    @abstractmethod
    def _choose_goal(self, env_index: int, obs: GoalObservation) -> np.ndarray | None:
        """The goal of the episode that begins with the raw observation ``obs``, or None to keep the env's own."""

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        venv = SAC._wrap_env(env, verbose, monitor_wrapper)
        goals.check_goal_space(venv.observation_space)
        for index in range(venv.num_envs):
            call_on_env(venv, index, goals.check_goal_env)
        return venv

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name, usual in {"n_steps": 1, "prioritized_replay": False, "optimize_memory_usage": False}.items():
            if getattr(self, name) != usual:
                raise ValueError(f"Hindsight replay does not support {name}={getattr(self, name)}. Leave {name} out.")
        given = self.replay_buffer_class
        if given in (None, HerReplayBuffer):
            self.replay_buffer_class = HindsightReplayBuffer
        elif not (isinstance(given, type) and issubclass(given, HindsightReplayBuffer)):
            raise ValueError(
                f"replay_buffer_class must be unset, or a subclass of sb3_maxent.buffers.HindsightReplayBuffer, not {given!r}."
            )

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        resets_env = reset_num_timesteps or self._last_obs is None
        setup = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if resets_env:
            self._replace_goals(range(self.n_envs))
        return setup

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        assert isinstance(replay_buffer, HindsightReplayBuffer)
        row, is_first_step = replay_buffer.pos, replay_buffer._current_ep_start == replay_buffer.pos
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if is_first_step.any():
            _check_goals_were_kept(replay_buffer, row, is_first_step & ~dones)
        self._replace_goals(dones.nonzero()[0].tolist())

    def _replace_goals(self, env_indices: Iterable[int]) -> None:
        """Give these envs, which have just been reset, their goals, and show these in the observations kept for acting."""
        normalizer = self._vec_normalize_env
        seen: Any = self._last_obs
        raw: Any = seen if normalizer is None else self._last_original_obs
        for index in env_indices:
            goal = self._choose_goal(index, {key: part[index] for key, part in raw.items()})
            if goal is not None:
                call_on_env(self.env, index, goals.set_goal, goal)  # type: ignore[arg-type]
                raw["desired_goal"][index] = self._as_observed(goal[None])[0]
                if normalizer is not None:
                    seen["desired_goal"][index] = normalizer.normalize_obs(raw)["desired_goal"][index]  # type: ignore[index]

    def _as_observed(self, env_goals: np.ndarray) -> np.ndarray:
        """N goals in the form that observations give them, which for images has the channels first."""
        space = self.observation_space["desired_goal"]  # type: ignore[index]
        observed = maybe_transpose(np.asarray(env_goals), space)
        if observed.ndim == 0 or observed.shape[1:] != space.shape:
            raise ValueError(
                f"Goals of shape {observed.shape} do not fit: it must be (N, ...) for N goals that each have the shape of "
                f"'desired_goal', {space.shape}. No wrapper, such as VecFrameStack, may reshape the goal."
            )
        return observed

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        # gymnasium-robotics' mazes report "success", where SB3 logs "is_success".
        super()._update_info_buffer([{"is_success": info.get("success"), **info} for info in infos], dones)


def _check_goals_were_kept(buffer: HindsightReplayBuffer, row: int, envs: np.ndarray) -> None:
    before, after = (obs["desired_goal"][row, envs] for obs in (buffer.observations, buffer.next_observations))
    if not np.allclose(before, after, atol=1e-6):
        warnings.warn(
            "An episode's 'desired_goal' changed in its first step, so the chosen goal was not pursued. set_goal must replace "
            "the goal that the env reports and rewards, and no wrapper but VecNormalize may transform it.",
            stacklevel=1,
        )
