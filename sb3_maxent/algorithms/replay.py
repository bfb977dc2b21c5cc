"""A model's replay buffer follows the model's settings, however its transitions came in."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent.buffers import ChainedReplayBuffer, PrioritizedReplayBuffer, make_replay_buffer
from sb3_maxent.buffers.conversion import copy_transitions, differences

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# The classes that follow from a model's settings. Any other is somebody's choice.
STANDARD_CLASSES = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, ChainedReplayBuffer, PrioritizedReplayBuffer)


def empty_buffer(model: MaxEntAlgorithm) -> ReplayBuffer:
    """The buffer that the model's settings ask for."""
    return make_replay_buffer(
        model.buffer_size,
        model.observation_space,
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
    )


def build_replay(model: MaxEntAlgorithm) -> None:
    """A model without an env can only predict, so it gets no buffer until it has one."""
    if model.replay_buffer is None and model.env is not None:
        model.replay_buffer = empty_buffer(model)
        model._replay_settings = _settings(model)


def load_replay_buffer(model: MaxEntAlgorithm, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
    """
    Load the transitions that ``save_replay_buffer`` wrote, into a buffer with this model's settings.

    :param path: The pickled buffer
    :param truncate_last_traj: Whether hindsight replay takes the last episode for finished
    """
    previous = model.replay_buffer
    try:
        OffPolicyAlgorithm.load_replay_buffer(model, path, truncate_last_traj)
        loaded, wanted = model.replay_buffer, empty_buffer(model)
        if loaded is not None and differences(loaded, wanted):
            copy_transitions(loaded, wanted)
            model.replay_buffer = wanted
    except BaseException:
        model.replay_buffer = previous
        raise
    model._replay_settings = _settings(model)
    follow_settings(model)


def follow_settings(model: MaxEntAlgorithm) -> None:
    """Make an assignment to the buffer, or to a setting such as ``n_steps`` or ``gamma``, take effect."""
    buffer: Any = model.replay_buffer
    if buffer is None:
        return
    if model._replay_settings != _settings(model):
        buffer = model.replay_buffer = _fitting_buffer(model, buffer)
        model._replay_settings = _settings(model)
    if isinstance(buffer, NStepReplayBuffer | ChainedReplayBuffer) and "gamma" not in model.replay_buffer_kwargs:
        buffer.gamma = model.gamma


def _fitting_buffer(model: MaxEntAlgorithm, buffer: ReplayBuffer) -> ReplayBuffer:
    wanted = empty_buffer(model)
    if not (unequal := differences(buffer, wanted)):
        return buffer
    # Whoever assigns an empty buffer, or one of a special class, wants that very buffer, and gets it in SB3.
    is_assigned = model._replay_settings[:1] != (id(buffer),)
    is_chosen = (is_assigned and buffer.size() == 0) or type(buffer) not in (*STANDARD_CLASSES, type(wanted))
    if is_chosen and buffer.n_envs == wanted.n_envs:
        lacks = {"n_steps": getattr(buffer, "n_steps", 1) != model.n_steps > 1}
        lacks["prioritized_replay"] = model.prioritized_replay and not isinstance(buffer, PrioritizedReplayBuffer)
        if name := next(filter(lacks.get, lacks), None):
            raise ValueError(
                f"The assigned {type(buffer).__name__} does not follow {name}={getattr(model, name)}. Drop either."
            )
        return buffer
    copy_transitions(buffer, wanted)
    if is_assigned:
        warnings.warn(
            f"The assigned replay buffer differs from the model's settings in its {', '.join(unequal)}, so its transitions "
            "were copied into a new one. To keep it as it is, give the model the same settings.",
            stacklevel=4,
        )
    return wanted


def check_restorable(model: MaxEntAlgorithm) -> None:
    """A checkpoint's transitions return into the buffer that the model's settings ask for, so it must be that one."""
    follow_settings(model)
    if model.replay_buffer is not None and (unequal := differences(model.replay_buffer, empty_buffer(model))):
        raise ValueError(
            f"The assigned replay buffer differs from the model's settings in its {', '.join(unequal)}, so a checkpoint could "
            "not bring it back. Describe it with buffer_size, replay_buffer_class and replay_buffer_kwargs instead."
        )


def _settings(model: MaxEntAlgorithm) -> tuple[Any, ...]:
    """What tells, cheaply enough for every round, that neither the buffer nor a setting has been assigned."""
    buffer: Any = model.replay_buffer
    own = model.buffer_size, model.n_envs, model.n_steps, model.prioritized_replay, model.optimize_memory_usage
    return id(buffer), type(buffer), buffer.buffer_size, buffer.n_envs, *own, model.replay_buffer_class
