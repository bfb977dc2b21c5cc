"""
The replay ring as segments: files of consecutive rows that are written once and shared between checkpoints.

A row is new if its content differs from what the last checkpoint stored. Counting steps instead would go wrong
whenever someone else fills, edits or replaces the buffer.
"""

import warnings
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.state import read_rows, write_rows
from sb3_maxent.checkpoint.plain_data import fingerprint, from_bytes, non_finite_names, to_bytes
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.files import checksum, write_atomically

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


def write_segments(folder: Path, buffer: ReplayBuffer, previous: list[Segment], step: int) -> list[Segment]:
    """
    Write the rows that no previous segment holds, and return the segments that make up the filled ring.

    :param folder: Where the segments are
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
            segments.append(_write_segment(folder, buffer, start, min(start + max_rows, gap_stop), step))
    return sorted(segments, key=lambda segment: segment.start)


def read_segments(folder: Path, buffer: ReplayBuffer, segments: list[Segment]) -> None:
    """Put the rows of ``segments`` back into ``buffer``."""
    # From the end of the ring, so that the outdated first rows of a file are overwritten by the segments before it.
    for segment in reversed(segments):
        rows = segment.read(folder)
        write_rows(buffer, segment.stop - len(rows["rewards"]), rows)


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
