"""
The replay ring as segments: files of consecutive rows that are written once and shared between checkpoints.

A row is new if its content differs from what the last checkpoint stored. Counting steps instead would go wrong
whenever someone else fills, edits or replaces the buffer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sb3_maxent.errors import NonFiniteError
from sb3_maxent.saving.files import checksum, write_atomically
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


class Ring(NamedTuple):
    """
    What a checkpoint reads of a replay buffer.

    :param size: The number of filled rows
    :param pos: The row that is written next
    :param rows: Gives the rows [start, stop) as named arrays
    """

    size: int
    pos: int
    rows: Callable[[int, int], dict[str, np.ndarray]]


def write_segments(folder: Path, target: Path, ring: Ring, previous: list[Segment], step: int) -> list[Segment]:
    """
    Write the rows that no previous segment holds, and return the segments that make up the filled ring.

    :param folder: Where the previous segments are
    :param target: Where the new ones go
    :param ring: The buffer to store
    :param previous: The segments of an intact checkpoint, in the ring's order
    :param step: The current step, for error messages
    """
    if ring.size == 0:
        return []
    row_bytes = sum(column.nbytes for column in ring.rows(0, 1).values())
    max_rows = min(max(MAX_SEGMENT_BYTES // row_bytes, 1), MAX_SEGMENT_ROWS)
    segments = [part for segment in previous if (part := _unchanged_part(segment, folder, ring))]
    _drop_smallest_neighbours(segments, max_rows, ring.pos)

    # No new segment spans the write position, so the ring always overwrites a segment from its start.
    edges = sorted({0, ring.pos, ring.size, *(row for kept in segments for row in (kept.start, kept.stop))})
    for gap_start, gap_stop in pairwise(edges):
        if any(kept.start <= gap_start < kept.stop for kept in segments):
            continue
        for start in range(gap_start, gap_stop, max_rows):
            segments.append(_write_segment(target, ring, start, min(start + max_rows, gap_stop), step))
    return sorted(segments, key=lambda segment: segment.start)


def _unchanged_part(segment: Segment, folder: Path, ring: Ring) -> Segment | None:
    """Return all of the segment, or its part ahead of the ring's write position, if the buffer still has these rows."""
    if segment.stop > ring.size:
        return None
    if fingerprint(ring.rows(segment.start, segment.stop)) == segment.rows_fingerprint:
        return segment
    if not segment.start < ring.pos < segment.stop:
        return None
    rows = ring.rows(ring.pos, segment.stop)
    # Each array is in the ring's order, but not all have an entry for every row.
    stored = {name: array[len(array) - len(rows.get(name, ())) :] for name, array in segment.read(folder).items()}
    rest = replace(segment, start=ring.pos, rows_fingerprint=fingerprint(rows))
    return rest if fingerprint(stored) == rest.rows_fingerprint else None


def _drop_smallest_neighbours(segments: list[Segment], max_rows: int, pos: int) -> None:
    """Bound the number of files: two neighbours that are dropped get written again as one."""
    while len(segments) > MAX_SEGMENTS:
        spans = [(left.start, right.stop) for left, right in pairwise(segments)]
        n_rows, index = min((stop - start, index) for index, (start, stop) in enumerate(spans) if not start < pos < stop)
        if n_rows > max_rows:
            return
        del segments[index : index + 2]


def _write_segment(folder: Path, ring: Ring, start: int, stop: int, step: int) -> Segment:
    rows = ring.rows(start, stop)
    for name in non_finite_names(rows):
        raise NonFiniteError(f"{name} in the replay buffer", step, NOT_WRITTEN)
    content = to_bytes(rows)
    segment = Segment(start, stop, checksum(content), fingerprint(rows))
    write_atomically(folder / segment.file_name, content)
    return segment
