"""Stop an off-policy run and continue it exactly: when a checkpoint can be taken, what goes into it, and its return."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from gymnasium.spaces import Discrete
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_device

from sb3_maxent.buffers.checkpointing import end_episodes, restore_replay, ring_of
from sb3_maxent.buffers.state import read_bookkeeping
from sb3_maxent.checks import check_count
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.saving.checkpoints import (
    PICKLED_FILE,
    STATE_FILE,
    Checkpoint,
    Lineage,
    add_checkpoint,
    newest_intact_checkpoint,
)
from sb3_maxent.saving.env_state import capture_env, detached_normalizer, restore_env, training_on
from sb3_maxent.saving.failures import is_from_callback, is_from_env, is_from_train
from sb3_maxent.saving.files import NO_SPACE
from sb3_maxent.saving.model_state import capture_model, rebuild_model
from sb3_maxent.saving.plain_data import capture_random_state, from_bytes, non_finite_names, restore_random_state, to_bytes
from sb3_maxent.saving.segments import NOT_WRITTEN

Model = TypeVar("Model", bound=OffPolicyAlgorithm)

NO_ENV = {"normalization": None, "obstacle": "it was trained without an env"}


@dataclass
class LearnCall:
    """
    What lasts for one call of ``learn``.

    Its *safe points* lie between an update and the next rollout, and at its end. Only there do the environment, the
    replay buffer and the networks describe the same moment: callbacks run before the step's transition is stored.
    """

    shows_progress: bool = False
    at_safe_point: bool = True
    stopped_by_callback: bool = False
    # Whether the model is choosing the envs' actions, and how many transitions the rollout collected, once it is over.
    is_acting: bool = False
    n_collected: int = 0
    # Whether it is updating on logged data alone, and the step at which the call ends.
    is_offline: bool = False
    last_step: int = 0
    # Whether the env is simulated, so that the steps since a checkpoint can be taken again.
    is_simulated: bool = False
    at_next_safe_point: list[Callable[[], None]] = field(default_factory=list)
    at_every_safe_point: list[Callable[[], None]] = field(default_factory=list)
    after_failure: list[Callable[[], None]] = field(default_factory=list)
    on_exit: ExitStack = field(default_factory=ExitStack)

    def reach_safe_point(self) -> None:
        self.at_safe_point, self.n_collected = True, 0
        while self.at_next_safe_point:
            self.at_next_safe_point.pop(0)()
        # A callback that stops training cuts the step short, and a checkpoint of that would replace exact ones.
        if not (self.stopped_by_callback and self.is_simulated):
            for function in self.at_every_safe_point:
                function()

    def leaves_steps_to_save(self, error: BaseException) -> bool:
        """Tell whether the networks are whole after this error, and the last checkpoint would not lead here again."""
        in_callback = is_from_callback(error)
        may_be_updating = not (self.at_safe_point or in_callback) and (self.n_collected > 0 or self.is_offline)
        is_failure = isinstance(error, Exception) or (isinstance(error, SystemExit) and is_from_env(error))
        if not is_failure or may_be_updating or is_from_train(error):
            return False
        is_disk_full = isinstance(error, OSError) and error.errno in NO_SPACE
        return not self.is_simulated or (not is_disk_full and (is_from_env(error) or not in_callback))


@dataclass
class Run:
    """
    What a model knows of its run beyond what ``save`` keeps.

    Any off-policy model resumes exactly, as long as its state is in ``_get_torch_save_params()`` and in the attributes that
    ``save`` keeps, and it draws only from the global generators and from ``action_space``.

    :param call: The call of ``learn`` that is under way, if any
    :param lineage: The checkpoints that the model continues
    :param has_begun: Whether there has been a call of ``learn`` or ``learn_offline``
    :param has_failed: Whether the last call ended with an error that may have broken an env
    :param planned_timesteps: The original length of a run that was loaded, which schedules go on following
    :param random_state: The generators' state in the checkpoint that was loaded, until the next ``learn`` takes it up
    """

    call: LearnCall | None = None
    lineage: Lineage = field(default_factory=Lineage)
    has_begun: bool = False
    has_failed: bool = False
    planned_timesteps: int = 0
    random_state: dict[str, Any] | None = None

    @property
    def shows_progress(self) -> bool:
        """Whether a call of ``learn`` with a progress bar is under way."""
        return self.call is not None and self.call.shows_progress

    @contextmanager
    def learning(self, model: OffPolicyAlgorithm, shows_progress: bool) -> Iterator[None]:
        """Enclose one call of ``learn``."""
        call = self.call = LearnCall(shows_progress)
        self.has_begun, self.has_failed = True, False
        with call.on_exit:
            call.on_exit.callback(setattr, self, "call", None)
            call.is_simulated = call.on_exit.enter_context(training_on(model.env))
            # After an error in mid-step, or a callback that stops training, the env may be a step ahead of `_last_obs`.
            # Dropping that makes whatever follows start a new episode.
            try:
                yield
                if call.stopped_by_callback:
                    model._last_obs = None
                call.reach_safe_point()
            except BaseException as error:
                self.has_failed = call.leaves_steps_to_save(error) and (is_from_env(error) or not call.at_safe_point)
                if self.has_failed or not call.at_safe_point:
                    model._last_obs = None
                if self.has_failed:
                    call.at_safe_point = True
                    for function in call.after_failure:
                        function()
                raise

    def resume_generators(self, model: OffPolicyAlgorithm) -> None:
        """Set the generators once more as the checkpoint had them, since whatever ran after loading may have drawn numbers."""
        if self.random_state is not None:
            restore_random_state(self.random_state, model.action_space, model.device)
            self.random_state = None

    def save(
        self, model: OffPolicyAlgorithm, folder: str | Path, keep: int, extras: Any, overwrite: bool, check: Callable[[], None]
    ) -> None:
        """Add a checkpoint to ``folder``, now or at the next safe point. There ``check`` is called first, and may refuse."""
        keep = check_count("keep", keep)
        if model.replay_buffer is None and not self.has_begun:
            raise ValueError("A model without an env has no run to checkpoint. Load it with `env=`, or use `save`.")
        if self.call is not None and not self.call.at_safe_point:
            self.call.at_next_safe_point.append(lambda: self.save(model, folder, keep, extras, overwrite, check))
            return

        check()
        # Offline, a model without an env has no buffer. The checkpoint then describes an empty one.
        buffer = model.replay_buffer or ReplayBuffer(1, Discrete(1), Discrete(1), "cpu")
        model_state, pickled = capture_model(model)
        state = {
            "model": model_state,
            "replay": read_bookkeeping(buffer),
            "env": NO_ENV if model.env is None else capture_env(model.env, self.has_failed),
            "random": self.random_state or capture_random_state(model.action_space, model.device),
            "extras": extras,
        }
        _check_state_is_finite(model, state)
        files = {STATE_FILE: to_bytes(state), PICKLED_FILE: pickled.encode()}
        is_cut_short = self.has_failed or (model._last_obs is None and _has_stepped(model))
        about = dict(algorithm=type(model).__name__, num_timesteps=model.num_timesteps, is_cut_short=is_cut_short)
        add_checkpoint(Path(folder), files, ring_of(buffer), self.lineage, keep, overwrite, **about)

    def restore(self, model: OffPolicyAlgorithm, checkpoint: Checkpoint, state: dict[str, Any], replay: bool) -> None:
        """Put the env, the replay buffer and the generators where the checkpoint had them."""
        assert model.env is not None and model.replay_buffer is not None
        n_envs = state["model"]["attributes"]["n_envs"]
        if model.env.num_envs != n_envs:
            raise ValueError(f"The checkpoint was trained on {n_envs} envs at once, not {model.env.num_envs}. Pass {n_envs}.")
        obstacle = restore_env(model.env, state["env"])
        has_stepped = _has_stepped(model)
        if obstacle is None and model._last_obs is None and has_stepped:
            warnings.warn("Training had stopped in the middle of a step, so the run resumes with a new episode.", stacklevel=4)
        elif obstacle is not None and has_stepped:
            warnings.warn(f"The run resumes with a new episode, and so not exactly, because {obstacle}.", stacklevel=4)
            if model.seed is not None:
                # The run's own seed would repeat its first episodes.
                model.env.seed(model.seed + model.num_timesteps)
        if obstacle is not None:
            model._last_obs = None
        if replay:
            restore_replay(checkpoint.replay_folder, model.replay_buffer, checkpoint.segments, state["replay"])
        # Last, because building the model and resetting the env seed the generators and draw from them.
        restore_random_state(state["random"], model.action_space, model.device)


def load_model(
    cls: type[Model],
    folder: str | Path,
    env: GymEnv | str | None,
    device: th.device | str,
    custom_objects: dict[str, Any] | None,
    replay: bool,
) -> Model:
    """The model in the newest intact checkpoint. The arguments are those of ``load_checkpoint``."""
    checkpoint = newest_intact_checkpoint(Path(folder), check_replay=replay and env is not None)
    if checkpoint.algorithm not in [parent.__name__ for parent in cls.__mro__]:
        raise ValueError(f"{checkpoint.path} holds a {checkpoint.algorithm}. Use {checkpoint.algorithm}.load_checkpoint.")
    device = get_device(device)
    state = from_bytes((checkpoint.path / STATE_FILE).read_bytes(), device)
    pickled = (checkpoint.path / PICKLED_FILE).read_text()
    env = None if env is None else maybe_make_env(env, verbose=0)
    model: Any = rebuild_model(cls, state["model"], pickled, env, device, custom_objects)
    model.checkpoint_extras = state["extras"]
    if env is None:
        model._vec_normalize_env = detached_normalizer(state["env"], model.observation_space, model.action_space)
    else:
        model._run.restore(model, checkpoint, state, replay)
    # Without an env, a run can go on only if it has never had steps of one.
    if env is not None or model.num_timesteps == model.offline_timesteps > 0:
        run = model._run
        run.planned_timesteps, run.random_state = model._total_timesteps, state["random"]
        n_saved, n_held = checkpoint.segments[-1].stop if checkpoint.segments else 0, model.replay_buffer.size() if env else 0
        run.lineage = Lineage.after(checkpoint, has_replay=n_held >= n_saved)
    # The env is among these names if its outermost wrapper was the normalizer.
    vars(model).update(dict.fromkeys(set(state["model"]["normalizer_names"]) - {"env"}, model._vec_normalize_env))
    return model


def prepare_replay(model: OffPolicyAlgorithm, starts_new_episodes: bool, is_all_offline: bool = False) -> None:
    """Close the episodes that the coming ``learn`` will not continue, or warn that a trained model's buffer is empty."""
    if model.replay_buffer is None:
        return
    if model.replay_buffer.size() > 0:
        if starts_new_episodes:
            end_episodes(model.replay_buffer)
    elif (model._n_updates > 0 or model.num_timesteps > model.n_envs) and not is_all_offline:
        warnings.warn(
            f"This model has trained for {model.num_timesteps} steps, but its replay buffer is empty, so its return may "
            "fall at first. `save` leaves the buffer out: use `save_checkpoint` and `load_checkpoint` to resume a run.",
            stacklevel=2,
        )


@contextmanager
def hidden_from_setup(model: OffPolicyAlgorithm, starts_new_episodes: bool) -> Iterator[None]:
    """Hide what SB3's ``_setup_learn`` would spoil: it ends a compact buffer's last episode, and resets the action noise."""
    hidden: dict[str, Any] = {"optimize_memory_usage": False}
    if not starts_new_episodes and (model.n_envs == 1 or isinstance(model.action_noise, VectorizedActionNoise)):
        hidden["action_noise"] = None
    originals = {name: getattr(model, name) for name in hidden}
    vars(model).update(hidden)
    try:
        yield
    finally:
        vars(model).update(originals)


def _has_stepped(model: OffPolicyAlgorithm) -> bool:
    return model.num_timesteps > getattr(model, "offline_timesteps", 0)


def _check_state_is_finite(model: OffPolicyAlgorithm, state: dict[str, Any]) -> None:
    checked = {
        **state["model"]["parameters"],
        **state["model"]["variables"],
        "observation": model._last_obs,
        "replay_buffer": state["replay"],
        "normalization": state["env"]["normalization"],
    }
    if names := list(non_finite_names(checked)):
        raise NonFiniteError(names[0], model.num_timesteps, NOT_WRITTEN)
