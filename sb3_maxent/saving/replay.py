"""
The replay ring as segments: files of consecutive rows that are written once and shared between checkpoints.

A row is new if its content differs from what the last checkpoint stored. Counting steps instead would go wrong
whenever someone else fills, edits or replaces the buffer.
"""

import warnings
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.conversion import copy_transitions
from sb3_maxent.buffers.prioritized import PrioritizedReplayBuffer
from sb3_maxent.buffers.state import read_bookkeeping, read_rows, write_bookkeeping, write_rows
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.files import checksum, write_atomically
from sb3_maxent.saving.plain_data import fingerprint, from_bytes, non_finite_names, to_bytes

# A segment passes through memory whole, so its size is limited.
MAX_SEGMENT_BYTES = 64 * 2**20
MAX_SEGMENT_ROWS = 50_000
# Beyond this number, the smallest neighbours are merged.
MAX_SEGMENTS = 256
NOT_WRITTEN = "No checkpoint was written, and the earlier ones are untouched."


@dataclass(frozen=True)
class Segment:
    """Rows ``start`` to ``stop`` of the ring. They are the end of the file, whose first rows may be out of date."""

    start: int
    stop: int
    file_checksum: str
    rows_fingerprint: str

    @property
    def file_name(self) -> str:
        return f"{self.file_checksum}.safetensors"

    def read(self, folder: Path) -> dict[str, np.ndarray]:
        """Return all rows of the file."""
        return from_bytes((folder / self.file_name).read_bytes())


def write_segments(folder: Path, target: Path, buffer: ReplayBuffer, previous: list[Segment], step: int) -> list[Segment]:
    """
    Write the rows that no previous segment holds, and return the segments that make up the filled ring.

    :param folder: Where the previous segments are
    :param target: Where the new ones go
    :param buffer: The buffer to store
    :param previous: The segments of an intact checkpoint, in the ring's order
    :param step: The current step, for error messages
    """
    if buffer.size() == 0:
        return []
    row_bytes = sum(column.nbytes for column in read_rows(buffer, 0, 1).values())
    max_rows = min(max(MAX_SEGMENT_BYTES // row_bytes, 1), MAX_SEGMENT_ROWS)
    segments = [part for segment in previous if (part := _unchanged_part(segment, folder, buffer))]
    _drop_smallest_neighbours(segments, max_rows, buffer.pos)

    # No new segment spans the write position, so the ring always overwrites a segment from its start.
    edges = sorted({0, buffer.pos, buffer.size(), *(row for kept in segments for row in (kept.start, kept.stop))})
    for gap_start, gap_stop in pairwise(edges):
        if any(kept.start <= gap_start < kept.stop for kept in segments):
            continue
        for start in range(gap_start, gap_stop, max_rows):
            segments.append(_write_segment(target, buffer, start, min(start + max_rows, gap_stop), step))
    return sorted(segments, key=lambda segment: segment.start)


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
    first_rows = segments[0].read(folder)
    layout = _layout(first_rows.keys() | bookkeeping.keys())
    n_rows, n_envs, is_full = segments[-1].stop, first_rows["rewards"].shape[1], bookkeeping["full"].item()
    has_room = n_rows == buffer.buffer_size if is_full else n_rows < buffer.buffer_size
    fits = has_room and n_envs == buffer.n_envs and layout == _layout({*read_rows(buffer, 0, 0), *read_bookkeeping(buffer)})
    saved = buffer if fits else _buffer_for(layout, n_rows + (not is_full), n_envs, buffer)
    read_segments(folder, saved, segments)
    write_bookkeeping(saved, bookkeeping)
    if not fits:
        copy_transitions(saved, buffer)


def _layout(names: set[str]) -> set[str]:
    """The arrays that tell how a buffer stores its transitions."""
    return {name.partition("/")[0] for name in names} & {"next_observations", "continues", "priorities", "ep_start", "infos"}


def _buffer_for(layout: set[str], n_rows: int, n_envs: int, like: ReplayBuffer) -> ReplayBuffer:
    """An empty buffer that has these arrays, and the other's spaces."""
    arguments: Any = n_rows * n_envs, like.observation_space, like.action_space
    options: Any = {"device": "cpu", "n_envs": n_envs, "optimize_memory_usage": "next_observations" not in layout}
    if "ep_start" in layout:
        return HerReplayBuffer(*arguments, env=None, copy_info_dict="infos" in layout, **options)  # type: ignore[misc,arg-type]
    if "continues" in layout:
        return (PrioritizedReplayBuffer if "priorities" in layout else ChainedReplayBuffer)(*arguments, **options)
    kind = DictReplayBuffer if isinstance(like.observations, dict) else ReplayBuffer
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


def _unchanged_part(segment: Segment, folder: Path, buffer: ReplayBuffer) -> Segment | None:
    """Return all of the segment, or its part ahead of the ring's write position, if the buffer still has these rows."""
    if segment.stop > buffer.size():
        return None
    if fingerprint(read_rows(buffer, segment.start, segment.stop)) == segment.rows_fingerprint:
        return segment
    if not segment.start < buffer.pos < segment.stop:
        return None
    rows = read_rows(buffer, buffer.pos, segment.stop)
    # Each array is in the ring's order, but not all have an entry for every row.
    stored = {name: array[len(array) - len(rows.get(name, ())) :] for name, array in segment.read(folder).items()}
    rest = replace(segment, start=buffer.pos, rows_fingerprint=fingerprint(rows))
    return rest if fingerprint(stored) == rest.rows_fingerprint else None


def _drop_smallest_neighbours(segments: list[Segment], max_rows: int, pos: int) -> None:
    """Bound the number of files: two neighbours that are dropped get written again as one."""
    while len(segments) > MAX_SEGMENTS:
        spans = [(left.start, right.stop) for left, right in pairwise(segments)]
        n_rows, index = min((stop - start, index) for index, (start, stop) in enumerate(spans) if not start < pos < stop)
        if n_rows > max_rows:
            return
        del segments[index : index + 2]


def _write_segment(folder: Path, buffer: ReplayBuffer, start: int, stop: int, step: int) -> Segment:
    rows = read_rows(buffer, start, stop)
    for name in non_finite_names(rows):
        raise NonFiniteError(f"{name} in the replay buffer", step, NOT_WRITTEN)
    content = to_bytes(rows)
    segment = Segment(start, stop, checksum(content), fingerprint(rows))
    write_atomically(folder / segment.file_name, content)
    return segment
