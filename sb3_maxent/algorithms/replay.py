"""A model's replay buffer follows the model's settings, however its transitions came in."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent.algorithms import arguments, masking
from sb3_maxent.buffers import ChainedReplayBuffer, PrioritizedReplayBuffer, make_replay_buffer
from sb3_maxent.buffers.conversion import TUNABLE, copy_transitions, describe, differences
from sb3_maxent.buffers.factory import check_gives_windows
from sb3_maxent.buffers.sources import Source, replay_sources
from sb3_maxent.buffers.windows import Windows
from sb3_maxent.datasets.transitions import fits
from sb3_maxent.layout import check_same_order

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# The classes that follow from a model's settings. Any other is somebody's choice.
STANDARD_CLASSES = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, ChainedReplayBuffer, PrioritizedReplayBuffer)


@dataclass
class Agreement:
    """
    What was last found when a model's buffer was held to its settings. Building a buffer to compare with can be slow, or
    overwrite a file that holds the live one, so it is done only when a setting changes.

    :param settings: Those settings
    :param wanted: The description of the buffer that they ask for
    :param buffer: The buffer that was accepted
    :param is_unmeasured: Whether it came from elsewhere, with rewards that the reward scale has not seen
    """

    settings: list[Any] | None = None
    wanted: Any = None
    buffer: ReplayBuffer | None = None
    is_unmeasured: bool = False


def empty_buffer(model: MaxEntAlgorithm) -> ReplayBuffer:
    """The buffer that the model's settings ask for."""
    buffer: Any = make_replay_buffer(
        model.buffer_size,
        masking.replay_space(model),
        model._stored_action_space(),
        device=model.device,
        env=model.env,
        n_envs=model.n_envs,
        buffer_class=model.replay_buffer_class,
        buffer_kwargs=model.replay_buffer_kwargs,
        compact=model.optimize_memory_usage,
        prioritized=model.prioritized_replay,
        n_steps=model.n_steps,
        gamma=model.gamma,
        windows=model.policy.is_recurrent,
    )
    buffer.action_meaning, buffer.env_action_space = model._action_meaning(), model.action_space
    return buffer


def build_replay(model: MaxEntAlgorithm) -> None:
    """A model without an env can only predict, so it gets no buffer until it has one."""
    if model.replay_buffer is None and model.env is not None:
        model.replay_buffer = buffer = empty_buffer(model)
        model._replay_agreement = Agreement(_settings(model), describe(buffer), buffer)


def sources(model: MaxEntAlgorithm, buffer: Any, share: float = 1.0) -> dict[str, Source]:
    """Single transitions from a buffer, or for a recurrent policy this share of its windows."""
    normalizer = masking.replay_normalizer(model)
    if not model.policy.is_recurrent:
        return replay_sources(buffer, normalizer, model._as_batch, model._current_progress_remaining)
    if model.replay_buffer is not None:
        check_gives_windows(type(model.replay_buffer))
    count = max(round(share * arguments.n_windows(model)), 1)
    windows = Windows(buffer, model.policy.codec, count, int(model.window_length), int(model.burn_in))
    return {"critic": Source(windows.sample, normalizer, model._as_batch)}


def load_replay_buffer(model: MaxEntAlgorithm, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
    """
    Load the transitions that ``save_replay_buffer`` wrote, into a buffer with this model's settings.

    :param path: The pickled buffer
    :param truncate_last_traj: Whether hindsight replay takes the last episode for finished
    """
    previous = getattr(model, "replay_buffer", None)
    try:
        OffPolicyAlgorithm.load_replay_buffer(model, path, truncate_last_traj)
        follow_settings(model, is_loaded=True)
    except BaseException:
        model.replay_buffer = previous
        raise


def follow_settings(model: MaxEntAlgorithm, is_loaded: bool = False) -> None:
    """Make an assignment to the buffer, or to a setting such as ``n_steps`` or ``gamma``, take effect."""
    buffer, last = model.replay_buffer, model._replay_agreement
    if buffer is None:
        return
    if model.n_steps > 1 and "gamma" in model.replay_buffer_kwargs:
        model.replay_buffer_kwargs = model.replay_buffer_kwargs | {"gamma": model.gamma}
    has_same_settings, is_other = last.settings == _settings(model), buffer is not last.buffer
    if not has_same_settings or is_other:
        if not has_same_settings:
            model._check_arguments()
        wanted = last.wanted if has_same_settings else describe(empty_buffer(model))
        unequal = differences(buffer, wanted)
        _check_actions(buffer, model.action_space)
        if unequal:
            is_assigned = is_other and not is_loaded
            is_kept = not is_loaded and _is_chosen(model, buffer, wanted, is_assigned)
            model.replay_buffer = buffer = buffer if is_kept else _converted(model, buffer, unequal if is_assigned else [])
        model._replay_agreement = Agreement(_settings(model), wanted, buffer, last.is_unmeasured or is_other)
    if isinstance(buffer, NStepReplayBuffer | ChainedReplayBuffer):
        buffer.gamma = model.replay_buffer_kwargs.get("gamma", model.gamma)


def _check_actions(buffer: ReplayBuffer, action_space: spaces.Space) -> None:
    """Stored actions are flat and scaled to [-1, 1], so under other keys or bounds they would mean other actions."""
    theirs = getattr(buffer, "env_action_space", action_space)
    if not fits(theirs, action_space):
        raise ValueError(f"The replay buffer holds actions of {theirs}, but this model takes those of {action_space}.")
    check_same_order("The replay buffer", theirs, action_space)


def _is_chosen(model: MaxEntAlgorithm, buffer: ReplayBuffer, wanted: dict[str, Any], is_assigned: bool) -> bool:
    """Whoever assigns an empty buffer, or one of a special class, wants that very buffer, and gets it in SB3."""
    is_special = type(buffer) not in (*STANDARD_CLASSES, wanted["class"])
    if buffer.n_envs != model.n_envs or not (is_special or (is_assigned and buffer.size() == 0)):
        return False
    lacks = {
        "n_steps": model.n_steps > 1 and getattr(buffer, "n_steps", 1) != model.n_steps,
        "prioritized_replay": model.prioritized_replay and not isinstance(buffer, PrioritizedReplayBuffer),
    }
    if name := next(filter(lacks.get, lacks), None):
        raise ValueError(f"The assigned {type(buffer).__name__} does not follow {name}={getattr(model, name)}. Drop either.")
    return True


def _converted(model: MaxEntAlgorithm, buffer: ReplayBuffer, surprises: list[str]) -> ReplayBuffer:
    copy_transitions(buffer, converted := empty_buffer(model))
    if surprises:
        warnings.warn(
            f"The assigned replay buffer differs from the model's settings in its {', '.join(surprises)}, so its transitions "
            "were copied into a new one. To keep it as it is, give the model the same settings.",
            stacklevel=4,
        )
    return converted


def prepare_checkpoint(model: MaxEntAlgorithm) -> None:
    """A checkpoint's transitions return into the buffer that the model's settings ask for, so it must be that one."""
    follow_settings(model)
    if (buffer := model.replay_buffer) is None:
        return
    agreement = model._replay_agreement
    unequal = differences(buffer, agreement.wanted)
    if fixed := [name for name in unequal if name not in TUNABLE]:
        raise ValueError(
            f"The replay buffer differs from the model's settings in its {', '.join(fixed)}, so a checkpoint could not bring "
            "it back. Describe it with buffer_size, replay_buffer_class and replay_buffer_kwargs instead."
        )
    model.replay_buffer_kwargs = model.replay_buffer_kwargs | {name: getattr(buffer, name) for name in unequal}
    agreement.settings, agreement.wanted = _settings(model), agreement.wanted | describe(buffer)


def _settings(model: MaxEntAlgorithm) -> list[Any]:
    """What the buffer depends on, apart from the discount. Of arguments that are objects, only the names count."""
    kwargs = model.replay_buffer_kwargs
    plain = {name: isinstance(value, int | float | str) and value for name, value in kwargs.items() if name != "gamma"}
    options = model.n_steps, model.prioritized_replay, model.optimize_memory_usage
    return [model.buffer_size, model.n_envs, options, model.replay_buffer_class, plain, model._action_meaning()]
