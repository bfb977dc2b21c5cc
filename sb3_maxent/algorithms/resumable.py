"""The part of an off-policy algorithm that lets a run stop and continue exactly."""

import io
import uuid
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn
from stable_baselines3.common.utils import get_device

from sb3_maxent.buffers.state import read_bookkeeping, write_bookkeeping
from sb3_maxent.checkpoint.env_state import capture_env, detached_normalizer, restore_env
from sb3_maxent.checkpoint.files import replace_atomically
from sb3_maxent.checkpoint.folder import Checkpoint, add_checkpoint, newest_intact_checkpoint
from sb3_maxent.checkpoint.model_state import capture_model, rebuild_model
from sb3_maxent.checkpoint.plain_data import from_bytes, non_finite_names, to_bytes
from sb3_maxent.checkpoint.random_state import capture_random_state, restore_random_state
from sb3_maxent.checkpoint.replay import NOT_WRITTEN, end_episodes, read_segments
from sb3_maxent.checks import check_count
from sb3_maxent.errors import NonFiniteError

SelfResumable = TypeVar("SelfResumable", bound="ResumableAlgorithm")

STATE_FILE = "state.safetensors"
PICKLED_FILE = "pickled.json"


@dataclass
class LearnCall:
    """
    What lasts for one call of ``learn``.

    Its *safe points* lie between an update and the next rollout, and at its end. Only there do the environment, the
    replay buffer and the networks describe the same moment: callbacks run before the step's transition is stored.
    """

    at_safe_point: bool = True
    stopped_by_callback: bool = False
    at_next_safe_point: list[Callable[[], None]] = field(default_factory=list)
    at_every_safe_point: list[Callable[[], None]] = field(default_factory=list)
    on_exit: ExitStack = field(default_factory=ExitStack)

    def reach_safe_point(self) -> None:
        self.at_safe_point = True
        while self.at_next_safe_point:
            self.at_next_safe_point.pop(0)()
        # A callback that stops training cuts the step short, and a checkpoint of that would replace exact ones.
        if not self.stopped_by_callback:
            for function in self.at_every_safe_point:
                function()


class ResumableAlgorithm(OffPolicyAlgorithm):
    """
    An off-policy algorithm whose runs can be continued exactly.

    A subclass has nothing to add, as long as its state is in ``_get_torch_save_params()`` and in the attributes that
    ``save`` keeps, and it draws only from the global generators and from ``action_space``.
    """

    #: What was passed as ``extras`` to ``save_checkpoint``, if this model comes from a checkpoint.
    checkpoint_extras: Any = None
    _learn_call: LearnCall | None = None
    _run_id: str | None = None
    # Both are set by `load_checkpoint` for the `learn` that follows.
    _planned_timesteps = 0
    _random_state_to_resume: dict[str, Any] | None = None

    @property
    def remaining_timesteps(self) -> int:
        """The steps that an interrupted run still lacks: ``learn(model.remaining_timesteps, reset_num_timesteps=False)``."""
        return max(self._total_timesteps - self.num_timesteps, 0)

    def save_checkpoint(self, folder: str | Path, keep: int = 2, extras: Any = None) -> None:
        """
        Add to ``folder`` all that training needs to continue exactly. Of the replay buffer, only new rows are written.

        Called from a callback in the middle of a step, this waits for the end of the rollout and its updates.

        :param folder: The folder of this run's checkpoints. Those of another run are replaced.
        :param keep: How many checkpoints the folder keeps. The older ones stand in if the newest is damaged.
        :param extras: Numbers, strings and arrays of your own, in lists and dicts. They come back as ``checkpoint_extras``.
        """
        keep = check_count("keep", keep)
        if self.env is None or self.replay_buffer is None:
            raise ValueError("A model without an env has no run to checkpoint. Load it with `env=`, or use `save`.")
        if self._learn_call is not None and not self._learn_call.at_safe_point:
            self._learn_call.at_next_safe_point.append(lambda: self.save_checkpoint(folder, keep, extras))
            return

        model_state, pickled = capture_model(self)
        state = {
            "model": model_state,
            "replay": read_bookkeeping(self.replay_buffer),
            "env": capture_env(self.env),
            "random": self._random_state_to_resume or capture_random_state(self.action_space, self.device),
            "extras": extras,
        }
        self._check_state_is_finite(state)
        self._run_id = self._run_id or uuid.uuid4().hex
        files = {STATE_FILE: to_bytes(state), PICKLED_FILE: pickled.encode()}
        about: dict[str, Any] = dict(run=self._run_id, algorithm=type(self).__name__, num_timesteps=self.num_timesteps)
        add_checkpoint(Path(folder), files, self.replay_buffer, keep=keep, **about)

    @classmethod
    def load_checkpoint(
        cls: type[SelfResumable],
        folder: str | Path,
        env: GymEnv | str | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        replay: bool = True,
    ) -> SelfResumable:
        """
        Load the newest intact checkpoint. ``learn(n, reset_num_timesteps=False)`` then continues the run exactly.

        Like SB3's zip, a checkpoint holds some pickled objects: load only those that you trust.

        :param folder: The folder that ``save_checkpoint`` was given
        :param env: An environment built like the run's; it receives the saved state. Without one, the model only predicts.
        :param device: Device on which the code should run
        :param custom_objects: Attributes to use instead of the saved ones, as in ``load``
        :param replay: Whether to fill the replay buffer. Without it, a checkpoint whose replay is damaged still loads.
        """
        checkpoint = newest_intact_checkpoint(Path(folder), check_replay=replay and env is not None)
        if checkpoint.algorithm not in [parent.__name__ for parent in cls.__mro__]:
            raise ValueError(f"{checkpoint.path} holds a {checkpoint.algorithm}. Use {checkpoint.algorithm}.load_checkpoint.")
        device = get_device(device)
        state = from_bytes((checkpoint.path / STATE_FILE).read_bytes(), device)
        pickled = (checkpoint.path / PICKLED_FILE).read_text()
        env = None if env is None else maybe_make_env(env, verbose=0)
        model = rebuild_model(cls, state["model"], pickled, env, device, custom_objects)
        model.checkpoint_extras = state["extras"]
        if env is None:
            model._vec_normalize_env = detached_normalizer(state["env"], model.observation_space, model.action_space)
        else:
            model._restore_run(checkpoint, state, replay)
        vars(model).update(dict.fromkeys(state["model"]["normalizer_names"], model._vec_normalize_env))
        return model

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model as SB3's zip. An existing file is replaced only once the new one is complete.

        :param path: Path of the zip, or an open file
        :param exclude: Attributes to leave out, in addition to the default ones
        :param include: Attributes to keep although they are left out by default
        """
        if isinstance(path, str | Path):
            target = Path(path if Path(path).suffix else f"{Path(path)}.zip").resolve()
            if target.is_file() or not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                with replace_atomically(target) as file:
                    return super().save(file, exclude, include)
        return super().save(path, exclude, include)

    def learn(
        self: SelfResumable,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "run",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfResumable:
        call = self._learn_call = LearnCall()
        with call.on_exit:
            call.on_exit.callback(setattr, self, "_learn_call", None)
            try:
                super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
            except BaseException:
                if not call.at_safe_point:
                    self._last_obs = None
                raise
            if call.stopped_by_callback:
                # In both cases the env may be a step ahead of `_last_obs`, so whatever follows starts a new episode.
                self._last_obs = None
            call.reach_safe_point()
        return self

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        call = self._learn_call or LearnCall()
        # `on_rollout_start` would be too late: gSDE has drawn its noise by then.
        call.reach_safe_point()
        call.at_safe_point = False
        rollout = super().collect_rollouts(*args, **kwargs)
        call.stopped_by_callback = not rollout.continue_training
        return rollout

    def set_random_seed(self, seed: int | None = None) -> None:
        if seed is not None:
            self._random_state_to_resume = None
        super().set_random_seed(seed)

    def _excluded_save_params(self) -> list[str]:
        transient = ["checkpoint_extras", "_learn_call", "_run_id", "_planned_timesteps", "_random_state_to_resume"]
        return super()._excluded_save_params() + transient

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self._random_state_to_resume is not None:
            # Once more, since whatever ran after loading may have drawn numbers.
            restore_random_state(self._random_state_to_resume, self.action_space, self.device)
            self._random_state_to_resume = None
        starts_new_episodes = reset_num_timesteps or self._last_obs is None
        self._prepare_replay(starts_new_episodes)

        # Hide from SB3 what it would spoil: it marks a compact buffer's last transition as terminal, and resets the noise.
        hidden: dict[str, Any] = {"optimize_memory_usage": False}
        if not starts_new_episodes and (self.n_envs == 1 or isinstance(self.action_noise, VectorizedActionNoise)):
            hidden["action_noise"] = None
        originals = {name: getattr(self, name) for name in hidden}
        vars(self).update(hidden)
        try:
            last_step, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        finally:
            vars(self).update(originals)

        # Schedules follow the run's original length, even if this call stops before its end.
        if reset_num_timesteps:
            self._planned_timesteps = 0
        self._total_timesteps = max(last_step, self._planned_timesteps)
        return last_step, self._init_callback(callback, progress_bar)

    def _prepare_replay(self, starts_new_episodes: bool) -> None:
        if self.replay_buffer is None:
            return
        if self.replay_buffer.size() > 0:
            if starts_new_episodes:
                end_episodes(self.replay_buffer)
        elif self._n_updates > 0 or self.num_timesteps > self.n_envs:
            warnings.warn(
                f"This model has trained for {self.num_timesteps} steps, but its replay buffer is empty, so its return may "
                "fall at first. `save` leaves the buffer out: use `save_checkpoint` and `load_checkpoint` to resume a run.",
                stacklevel=2,
            )

    def _check_state_is_finite(self, state: dict[str, Any]) -> None:
        checked = {
            **state["model"]["parameters"],
            **state["model"]["variables"],
            "observation": self._last_obs,
            "replay_buffer": state["replay"],
            "normalization": state["env"]["normalization"],
        }
        for name in non_finite_names(checked):
            raise NonFiniteError(name, self.num_timesteps, NOT_WRITTEN)

    def _restore_run(self, checkpoint: Checkpoint, state: dict[str, Any], replay: bool) -> None:
        assert self.env is not None and self.replay_buffer is not None
        n_envs = state["model"]["attributes"]["n_envs"]
        if self.env.num_envs != n_envs:
            raise ValueError(f"The checkpoint was trained on {n_envs} envs at once, not {self.env.num_envs}. Pass {n_envs}.")
        obstacle = restore_env(self.env, state["env"])
        if obstacle is None and self._last_obs is None and self.num_timesteps > 0:
            warnings.warn("Training had stopped in the middle of a step, so the run resumes with a new episode.", stacklevel=3)
        elif obstacle is not None and self.num_timesteps > 0:
            warnings.warn(f"The run resumes with a new episode, and so not exactly, because {obstacle}.", stacklevel=3)
            if self.seed is not None:
                # The run's own seed would repeat its first episodes.
                self.env.seed(self.seed + self.num_timesteps)
        if obstacle is not None:
            self._last_obs = None
        if replay:
            read_segments(checkpoint.replay_folder, self.replay_buffer, checkpoint.segments)
            write_bookkeeping(self.replay_buffer, state["replay"])
        self._run_id, self._planned_timesteps = checkpoint.run, self._total_timesteps
        # Last, because building the model and resetting the env seed the generators and draw from them.
        self._random_state_to_resume = state["random"]
        restore_random_state(state["random"], self.action_space, self.device)
