"""
Stop a run and continue it exactly. ``saving/`` has the files, and this fills them from the owners.

A subclass resumes exactly as long as its state is in ``_get_torch_save_params()`` and in the attributes that ``save`` keeps,
and it draws only from the global generators and from ``action_space``.
"""

import io
import warnings
from pathlib import Path
from typing import Any, TypeVar

import torch as th
from gymnasium.spaces import Discrete
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import data_to_json, json_to_data, recursive_getattr, save_to_zip_file
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_device

from sb3_maxent.acting.statistics import wrapped
from sb3_maxent.algorithms.saving import Saving
from sb3_maxent.buffers.checkpointing import restore_replay, ring_of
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
from sb3_maxent.saving.env_state import capture_env, detached_normalizer, restore_env
from sb3_maxent.saving.plain_data import (
    capture_random_state,
    from_bytes,
    is_plain,
    non_finite_names,
    restore_random_state,
    to_bytes,
)
from sb3_maxent.saving.segments import NOT_WRITTEN

SelfCheckpointing = TypeVar("SelfCheckpointing", bound="Checkpointing")

NO_ENV = {"normalization": None, "obstacle": "it was trained without an env"}


class Checkpointing(Saving):
    """The exact checkpoints."""

    #: What was passed as ``extras`` to ``save_checkpoint``, if this model comes from a checkpoint.
    checkpoint_extras: Any = None

    def save_checkpoint(self, folder: str | Path, keep: int = 2, extras: Any = None, overwrite: bool = False) -> None:
        """
        Add to ``folder`` all that training needs to continue exactly. Of the replay buffer, only new rows are written.

        Called from a callback in the middle of a step, this waits for the end of the rollout and its updates.

        :param folder: The folder of this run's checkpoints. One that holds another run's is refused.
        :param keep: How many checkpoints the folder keeps. The older ones stand in if the newest is damaged.
        :param extras: Numbers, strings and arrays of your own, in lists and dicts. They come back as ``checkpoint_extras``.
        :param overwrite: Whether to delete checkpoints in the folder that this model does not continue, and their replay
        """
        keep, run = check_count("keep", keep), self._run
        if self.replay_buffer is None and not run.has_begun:
            raise ValueError("A model without an env has no run to checkpoint. Load it with `env=`, or use `save`.")
        if run.call is not None and not run.call.at_safe_point:
            run.call.at_next_safe_point.append(lambda: Checkpointing.save_checkpoint(self, folder, keep, extras, overwrite))
            return

        self._prepare_checkpoint()
        # Offline, a model without an env has no buffer. The checkpoint then describes an empty one.
        buffer = self.replay_buffer or ReplayBuffer(1, Discrete(1), Discrete(1), "cpu")
        model_state, pickled = self._capture()
        state = {
            "model": model_state,
            "replay": read_bookkeeping(buffer),
            "env": NO_ENV if self.env is None else capture_env(self.env, run.has_failed),
            "random": run.random_state or capture_random_state(self.action_space, self.device),
            "extras": extras,
        }
        self._check_is_finite(state)
        files = {STATE_FILE: to_bytes(state), PICKLED_FILE: pickled.encode()}
        is_cut_short = run.has_failed or (self._last_obs is None and self._has_stepped)
        about = dict(algorithm=type(self).__name__, num_timesteps=self.num_timesteps, is_cut_short=is_cut_short)
        add_checkpoint(Path(folder), files, ring_of(buffer), run.lineage, keep, overwrite, **about)

    def _prepare_checkpoint(self) -> None:
        """Refuse what was assigned in a way that ``load_checkpoint`` could not follow."""
        self._is_checked = False
        self._check_assignments()
        self._collector.drop_stale_observation()
        self._check_shapes()
        if tuned := self._replay.tuned_settings():
            self.replay_buffer_kwargs = self.replay_buffer_kwargs | tuned
            self._replay.accept_settings()

    def _check_shapes(self) -> None:
        """Refuse networks that were replaced by others than the model's arguments build."""
        built, shapes = self._built_shapes, self._weight_shapes()
        if built is None:
            return
        if names := sorted(built.keys() ^ shapes.keys()) or [
            name for name in built if built[name] not in (None, shapes[name])
        ]:
            raise ValueError(
                f"The policy's {names[0]} is not as the model's arguments build it, so a checkpoint could not be loaded. "
                "Describe the networks with policy_kwargs, or replace them in a subclass's _setup_model."
            )

    def _capture(self) -> tuple[dict[str, Any], str]:
        """The model's plain state, and its other attributes (classes, spaces, schedules) pickled as in SB3's zip."""
        state_dict_names, variable_names = self._get_torch_save_params()
        excluded = {*self._excluded_save_params(), *(name.split(".")[0] for name in state_dict_names + variable_names)}
        everything, wrapper = vars(self) | self._owned_state(), self._vec_normalize_env
        # The normalizer is stored with the env, also if the model keeps it under a second name.
        normalizer_names = [name for name, value in everything.items() if value is not None and value is wrapper]
        attributes = {name: value for name, value in everything.items() if name not in {*excluded, *normalizer_names}}
        state: dict[str, Any] = {
            "normalizer_names": normalizer_names,
            "parameters": self.get_parameters(),
            "variables": {name: recursive_getattr(self, name) for name in variable_names},
            "attributes": {name: value for name, value in attributes.items() if is_plain(value)},
        }
        return state, data_to_json({name: value for name, value in attributes.items() if name not in state["attributes"]})

    def _check_is_finite(self, state: dict[str, Any]) -> None:
        checked = {
            **state["model"]["parameters"],
            **state["model"]["variables"],
            "observation": self._last_obs,
            "replay_buffer": state["replay"],
            "normalization": state["env"]["normalization"],
        }
        if names := list(non_finite_names(checked)):
            raise NonFiniteError(names[0], self.num_timesteps, NOT_WRITTEN)

    @classmethod
    def load_checkpoint(
        cls: type[SelfCheckpointing],
        folder: str | Path,
        env: GymEnv | str | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        replay: bool = True,
        dataset: Any = None,
    ) -> SelfCheckpointing:
        """
        Load the newest intact checkpoint. ``learn(n, reset_num_timesteps=False)`` then continues the run exactly.

        Like SB3's zip, a checkpoint holds some pickled objects: load only those that you trust.

        :param folder: The folder that ``save_checkpoint`` was given
        :param env: An environment built like the run's; it receives the saved state. Without one, the model only predicts.
        :param device: Device on which the code should run
        :param custom_objects: Attributes to use instead of the saved ones, as in ``load``
        :param replay: Whether to fill the replay buffer. Without it, a checkpoint whose replay is damaged still loads.
        :param dataset: The run's dataset, if that was in memory or has moved. One with other contents is refused.
        """
        checkpoint = newest_intact_checkpoint(Path(folder), check_replay=replay and env is not None)
        if checkpoint.algorithm not in [parent.__name__ for parent in cls.__mro__]:
            raise ValueError(f"{checkpoint.path} holds a {checkpoint.algorithm}. Use {checkpoint.algorithm}.load_checkpoint.")
        device = get_device(device)
        state = from_bytes((checkpoint.path / STATE_FILE).read_bytes(), device)
        archive, objects = _as_zip(state["model"], (checkpoint.path / PICKLED_FILE).read_text(), custom_objects)
        env = None if env is None else maybe_make_env(env, verbose=0)
        # Through the class's own `load`, so that a model is built in one way only.
        model = cls.load(archive, env=env, device=device, custom_objects=objects, force_reset=False)
        Checkpointing._restore(model, checkpoint, state, replay, dataset)
        return model

    def _restore(self, checkpoint: Checkpoint, state: dict[str, Any], replay: bool, dataset: Any) -> None:
        self.checkpoint_extras, has_env = state["extras"], self.env is not None
        normalizer = detached_normalizer(state["env"]["normalization"], self.observation_space, self.action_space)
        if has_env:
            if normalizer is not None and self._vec_normalize_env is None:
                self._take_env(wrapped(self.env, normalizer))
            self._restore_env(state)
            if replay:
                restore_replay(checkpoint.replay_folder, self.replay_buffer, checkpoint.segments, state["replay"])
            # Last, because building the model and resetting the env seed the generators and draw from them.
            restore_random_state(state["random"], self.action_space, self.device)
        else:
            self._vec_normalize_env = normalizer
        # Without an env, a run can go on only if it has never had steps of one.
        if has_env or self.num_timesteps == self.offline_timesteps > 0:
            self._run.planned_timesteps, self._run.random_state = self._total_timesteps, state["random"]
            n_saved = checkpoint.segments[-1].stop if checkpoint.segments else 0
            self._run.lineage = Lineage.after(checkpoint, has_replay=(self.replay_buffer.size() if has_env else 0) >= n_saved)
        # The env is among these names if its outermost wrapper was the normalizer.
        for name in set(state["model"]["normalizer_names"]) - {"env"}:
            setattr(self, name, self._vec_normalize_env)
        if dataset is not None or (has_env and self._dataset_location is not None and replay):
            self._replay.reopen(dataset)
        self._collector.leave()

    def _restore_env(self, state: dict[str, Any]) -> None:
        n_envs = state["model"]["attributes"]["n_envs"]
        if self.env.num_envs != n_envs:
            raise ValueError(f"The checkpoint was trained on {n_envs} envs at once, not {self.env.num_envs}. Pass {n_envs}.")
        obstacle = restore_env(self.env, state["env"])
        if obstacle is None and self._last_obs is None and self._has_stepped:
            warnings.warn("Training had stopped in the middle of a step, so the run resumes with a new episode.", stacklevel=4)
        elif obstacle is not None and self._has_stepped:
            warnings.warn(f"The run resumes with a new episode, and so not exactly, because {obstacle}.", stacklevel=4)
            if self.seed is not None:
                # The run's own seed would repeat its first episodes.
                self.env.seed(self.seed + self.num_timesteps)
        if obstacle is not None:
            self._last_obs = None

    @property
    def remaining_timesteps(self) -> int:
        """The steps that an interrupted run still lacks: ``learn(model.remaining_timesteps, reset_num_timesteps=False)``."""
        return max(self._total_timesteps - self.num_timesteps, 0)


def _as_zip(state: dict[str, Any], pickled: str, custom_objects: dict[str, Any] | None) -> tuple[io.BytesIO, dict[str, Any]]:
    """A zip and the custom objects with which ``load`` undoes ``_capture``."""
    attributes = {**state["attributes"], **json_to_data(pickled, custom_objects)}
    # JSON turns tuples into lists, so the archive holds only numbers and text. The other values are handed over as they are.
    others = {name: value for name, value in attributes.items() if type(value) not in (str, int, float, bool)}
    others |= custom_objects or {}
    archive = io.BytesIO()
    save_to_zip_file(archive, attributes | dict.fromkeys(others), state["parameters"], state["variables"])
    return archive, others
