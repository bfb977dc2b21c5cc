"""A replay buffer that follows the model's settings, however its transitions came in."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.acting.step import MASKS, NEXT_MASKS, OFF_POLICY, Step
from sb3_maxent.buffers import ChainedReplayBuffer, PrioritizedReplayBuffer, make_replay_buffer
from sb3_maxent.buffers.chained import AFTER_RESET, with_off_policy
from sb3_maxent.buffers.conversion import ENV_ACTIONS, TUNABLE, copy_transitions, describe, differences
from sb3_maxent.datasets.transitions import fits
from sb3_maxent.layout import check_same_order
from sb3_maxent.masks import space_with_masks, with_masks
from sb3_maxent.settings import Settings
from sb3_maxent.spaces import ActionCodec

# The classes that follow from a model's settings. Any other is somebody's choice.
STANDARD_CLASSES = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, ChainedReplayBuffer, PrioritizedReplayBuffer)


class Contents(NamedTuple):
    """
    What replay holds.

    :param observation_space: The env's observation space
    :param action_space: The env's action space
    :param codec: The codec of the policy's choices
    :param env: The env, if there is one. Hindsight replay asks it for rewards.
    :param has_masks: Whether each state has an action mask
    :param has_windows: Whether batches are windows of episodes, for a recurrent policy
    :param has_scaled_images: Whether images are of floats already
    :param columns: The further columns of a ``Step`` that reach ``Batch.context``. Each has one number for each env.
    :param meaning: What the choices stand for. A buffer whose actions stand for something else is refused.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    codec: ActionCodec
    env: VecEnv | None
    has_masks: bool
    has_windows: bool
    has_scaled_images: bool
    columns: tuple[str, ...] = ()
    meaning: str = ENV_ACTIONS

    def stored_spaces(self) -> tuple[spaces.Space, spaces.Space]:
        """
        SB3's buffers have no place for columns. So a mask lies in its observation, which hindsight and n-step returns move
        it with. The others lie behind the action, the one array that no buffer normalizes or shares between steps.
        """
        observations, actions = self.observation_space, self.codec.stored_space
        if self.has_masks:
            observations = space_with_masks(observations, self.codec.discrete)  # type: ignore[arg-type]
        if self.columns:
            actions = spaces.Box(-np.inf, np.inf, (get_action_dim(actions) + len(self.columns),), np.float32)
        return observations, actions


class Storage:
    """
    Owns the buffer. Building another to compare with can be slow, or overwrite a file that holds the live one, so that is
    done only when a setting has changed.

    :param settings: The model's settings
    :param contents: What the buffer holds
    """

    def __init__(self, settings: Settings, contents: Contents) -> None:
        self.settings, self.contents = settings, contents
        self.buffer: Any = None
        #: Whether the buffer came from elsewhere, with rewards that the reward scale has not seen
        self.is_unmeasured = False
        # The settings and the buffer that last agreed, and the description of the buffer that those ask for.
        self._agreed: list[Any] | None = None
        self._accepted: ReplayBuffer | None = None
        self._wanted: dict[str, Any] = {}

    @property
    def has_assigned_buffer(self) -> bool:
        """Whether the buffer was assigned, and has yet to be held against the settings."""
        return self.buffer is not None and self.buffer is not self._accepted

    def allocate(self) -> None:
        """A model without an env can only predict, so it gets no buffer until it has one."""
        if self.buffer is None and self.contents.env is not None:
            self.buffer = self._accepted = self._empty_buffer()
            self._agreed, self._wanted = self._requirements(), describe(self.buffer)

    def store(self, step: Step, buffer: ReplayBuffer) -> None:
        """Lay the step out as ``Contents.stored_spaces`` says."""
        obs, next_obs, action, infos = step.obs, step.next_obs, step.action, step.infos
        if self.contents.has_masks:
            obs, next_obs = with_masks(obs, step.columns[MASKS]), with_masks(next_obs, step.columns[NEXT_MASKS])
        if self.contents.columns:
            action = np.column_stack(
                [action.reshape(len(step.done), -1), *(step.columns[name] for name in self.contents.columns)]
            )
        if step.follows_reset:
            infos = [infos[0] | {AFTER_RESET: True}, *infos[1:]]
        if OFF_POLICY in step.columns and isinstance(buffer, ChainedReplayBuffer):
            infos = with_off_policy(infos, step.columns[OFF_POLICY])
        buffer.add(obs, next_obs, action, step.reward, step.done, infos)

    def follow_settings(self, is_loaded: bool = False) -> None:
        """Make an assignment to the buffer, or to a setting such as ``n_steps`` or ``gamma``, take effect."""
        if self.buffer is None:
            return
        requirements, is_other = self._requirements(), self.has_assigned_buffer
        if requirements != self._agreed or is_other:
            wanted = self._wanted if requirements == self._agreed else describe(self._empty_buffer())
            unequal, is_assigned = differences(self.buffer, wanted), is_other and not is_loaded
            _check_actions(self.buffer, self.contents.action_space)
            if unequal and (is_loaded or not self._is_chosen(wanted, is_assigned)):
                self.buffer = self._converted(surprises=unequal if is_assigned else [])
            self._agreed, self._accepted, self._wanted = requirements, self.buffer, wanted
            self.is_unmeasured |= is_other
        if isinstance(self.buffer, NStepReplayBuffer | ChainedReplayBuffer):
            self.buffer.gamma = self.settings.replay_buffer_kwargs.get("gamma", self.settings.gamma)

    def tuned_settings(self) -> dict[str, Any]:
        """What was assigned to the buffer itself. A checkpoint's transitions return into one that settings describe."""
        self.follow_settings()
        unequal = [] if self.buffer is None else differences(self.buffer, self._wanted)
        if fixed := [name for name in unequal if name not in TUNABLE]:
            raise ValueError(
                f"The replay buffer differs from the model's settings in its {', '.join(fixed)}, so a checkpoint could not "
                "bring it back. Describe it with buffer_size, replay_buffer_class and replay_buffer_kwargs instead."
            )
        return {name: getattr(self.buffer, name) for name in unequal}

    def accept_settings(self) -> None:
        """The settings now describe the buffer as it is."""
        self._agreed, self._wanted = self._requirements(), self._wanted | describe(self.buffer)

    def _requirements(self) -> list[Any]:
        """What the buffer depends on, apart from the discount. Of arguments that are objects, only the names count."""
        settings, kwargs = self.settings, self.settings.replay_buffer_kwargs
        plain = {name: isinstance(value, int | float | str) and value for name, value in kwargs.items() if name != "gamma"}
        options = settings.n_steps, settings.prioritized_replay, settings.optimize_memory_usage
        return [settings.buffer_size, settings.n_envs, options, settings.replay_buffer_class, plain, self.contents.meaning]

    def _empty_buffer(self) -> ReplayBuffer:
        settings, contents = self.settings, self.contents
        buffer: Any = make_replay_buffer(
            settings.buffer_size,
            *contents.stored_spaces(),
            device=settings.device,
            env=contents.env,
            n_envs=settings.n_envs,
            buffer_class=settings.replay_buffer_class,
            buffer_kwargs=settings.replay_buffer_kwargs,
            compact=settings.optimize_memory_usage,
            prioritized=settings.prioritized_replay,
            n_steps=settings.n_steps,
            gamma=settings.gamma,
            windows=contents.has_windows,
        )
        buffer.action_meaning, buffer.env_action_space = contents.meaning, contents.action_space
        return buffer

    def _is_chosen(self, wanted: dict[str, Any], is_assigned: bool) -> bool:
        """Whoever assigns an empty buffer, or one of a special class, wants that very buffer, and gets it in SB3."""
        buffer, settings = self.buffer, self.settings
        is_special = type(buffer) not in (*STANDARD_CLASSES, wanted["class"])
        if buffer.n_envs != settings.n_envs or not (is_special or (is_assigned and buffer.size() == 0)):
            return False
        lacks = {
            "n_steps": settings.n_steps > 1 and getattr(buffer, "n_steps", 1) != settings.n_steps,
            "prioritized_replay": settings.prioritized_replay and not isinstance(buffer, PrioritizedReplayBuffer),
        }
        if name := next(filter(lacks.get, lacks), None):
            raise ValueError(
                f"The assigned {type(buffer).__name__} does not follow {name}={getattr(settings, name)}. Drop either."
            )
        return True

    def _converted(self, surprises: list[str]) -> ReplayBuffer:
        copy_transitions(self.buffer, converted := self._empty_buffer())
        if surprises:
            warnings.warn(
                f"The assigned replay buffer differs from the model's settings in its {', '.join(surprises)}, so its "
                "transitions were copied into a new one. To keep it as it is, give the model the same settings.",
                stacklevel=5,
            )
        return converted


def _check_actions(buffer: ReplayBuffer, action_space: spaces.Space) -> None:
    """Stored actions are flat and scaled to [-1, 1], so under other keys or bounds they would mean other actions."""
    theirs = getattr(buffer, "env_action_space", action_space)
    if not fits(theirs, action_space):
        raise ValueError(f"The replay buffer holds actions of {theirs}, but this model takes those of {action_space}.")
    check_same_order("The replay buffer", theirs, action_space)
