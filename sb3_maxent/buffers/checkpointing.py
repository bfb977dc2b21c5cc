"""A replay buffer's way into a checkpoint, and back."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.conversion import copy_transitions
from sb3_maxent.buffers.prioritized import PrioritizedReplayBuffer
from sb3_maxent.buffers.state import read_bookkeeping, read_rows, write_bookkeeping, write_rows
from sb3_maxent.saving.checkpoints import STATE_FILE, DamagedCheckpointError, newest_intact_checkpoint
from sb3_maxent.saving.plain_data import from_bytes
from sb3_maxent.saving.run_folder import checkpoint_folder
from sb3_maxent.saving.segments import Ring, Segment

# The arrays that tell how a buffer stores its transitions.
_TELLING_ARRAYS = {"next_observations", "continues", "priorities", "ep_start", "infos"}


def ring_of(buffer: ReplayBuffer) -> Ring:
    """The buffer's rows, for ``add_checkpoint``."""
    return Ring(buffer.size(), buffer.pos, partial(read_rows, buffer))


def read_segments(folder: Path, buffer: ReplayBuffer, segments: list[Segment]) -> None:
    """Put the rows of ``segments`` back into ``buffer``."""
    # From the end of the ring, so that the outdated first rows of a file are overwritten by the segments before it.
    for segment in reversed(segments):
        rows = segment.read(folder)
        write_rows(buffer, segment.stop - len(rows["rewards"]), rows)


def restore_replay(folder: Path, buffer: ReplayBuffer, segments: list[Segment], bookkeeping: dict[str, np.ndarray]) -> None:
    """Fill an empty buffer from a checkpoint. If it stores transitions in another way, they are converted."""
    if not segments:
        # Without rows, only what a subclass added can differ from an empty buffer.
        added = {name: value for name, value in bookkeeping.items() if name.startswith(("extra/", "extra_plain/"))}
        write_bookkeeping(buffer, read_bookkeeping(buffer) | added)
        return
    saved = _filled_buffer(folder, segments, bookkeeping, buffer.observation_space, buffer.action_space, preferred=buffer)
    if saved is not buffer:
        copy_transitions(saved, buffer)


def read_replay(path: Path, observation_space: spaces.Space, action_space: spaces.Space) -> ReplayBuffer | None:
    """
    Return the transitions in a Zoo run's folder or a folder of checkpoints, unless it has none or they are damaged.

    :param observation_space: That of the stored observations
    :param action_space: That of the stored actions
    """
    if (path / "replay_buffer.pkl").is_file():
        return load_from_pkl(path / "replay_buffer.pkl")
    if (folder := checkpoint_folder(path)) is None:
        return None
    try:
        checkpoint = newest_intact_checkpoint(folder)
    except DamagedCheckpointError:
        warnings.warn(f"The replay in {folder} is damaged or missing, so it is not used.", stacklevel=2)
        return None
    if not checkpoint.segments:
        return None
    bookkeeping = from_bytes((checkpoint.path / STATE_FILE).read_bytes())["replay"]
    return _filled_buffer(checkpoint.replay_folder, checkpoint.segments, bookkeeping, observation_space, action_space)


def _filled_buffer(
    folder: Path,
    segments: list[Segment],
    bookkeeping: dict[str, np.ndarray],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    preferred: ReplayBuffer | None = None,
) -> ReplayBuffer:
    """Fill and return the ``preferred`` buffer if it stores transitions as they were saved, and else a new one that does."""
    first_rows = segments[0].read(folder)
    layout = _layout(first_rows.keys() | bookkeeping.keys())
    n_rows, n_envs, is_full = segments[-1].stop, first_rows["rewards"].shape[1], bookkeeping["full"].item()
    buffer = preferred
    if (
        buffer is None
        or not (n_rows == buffer.buffer_size if is_full else n_rows < buffer.buffer_size)
        or n_envs != buffer.n_envs
        or layout != _layout({*read_rows(buffer, 0, 0), *read_bookkeeping(buffer)})
    ):
        buffer = _empty_buffer(layout, n_envs, (n_rows + (not is_full)) * n_envs, observation_space, action_space)
    read_segments(folder, buffer, segments)
    write_bookkeeping(buffer, bookkeeping)
    return buffer


def _layout(names: set[str]) -> set[str]:
    return {name.partition("/")[0] for name in names} & _TELLING_ARRAYS


def _empty_buffer(layout: set[str], n_envs: int, size: int, observation_space: Any, action_space: Any) -> ReplayBuffer:
    arguments: Any = size, observation_space, action_space
    options: Any = {"device": "cpu", "n_envs": n_envs, "optimize_memory_usage": "next_observations" not in layout}
    if "ep_start" in layout:
        return HerReplayBuffer(*arguments, env=None, copy_info_dict="infos" in layout, **options)  # type: ignore[misc,arg-type]
    if "continues" in layout:
        return (PrioritizedReplayBuffer if "priorities" in layout else ChainedReplayBuffer)(*arguments, **options)
    kind = DictReplayBuffer if isinstance(observation_space, spaces.Dict) else ReplayBuffer
    return kind(*arguments, **options | {"handle_timeout_termination": "next_observations" in layout})


def end_episodes(buffer: ReplayBuffer) -> None:
    """Mark the episodes under way as cut by a time limit, so that n-step returns and hindsight goals stop there."""
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory in the replay buffer will be truncated")
            buffer.truncate_last_trajectory()
    elif isinstance(buffer, NStepReplayBuffer) and not isinstance(buffer, ChainedReplayBuffer):  # ours sees the jump itself
        unfinished = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, unfinished] = buffer.timeouts[buffer.pos - 1, unfinished] = True
