from collections import deque

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_maxent.buffers import PrioritizedReplayBuffer, can_sample
from sb3_maxent.buffers.state import read_bookkeeping, read_rows, write_bookkeeping, write_rows
from tests.buffers.streams import (
    GOALS,
    VECTOR,
    GoalRewards,
    Stream,
    assert_identical,
    episodes,
    quick,
    seeded_sample,
    streams,
)


class VisitCounter(ReplayBuffer):
    """A user's subclass whose samples depend on state of its own, some of it in old rows."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ages = np.ones((self.buffer_size, self.n_envs))
        self.totals = {"reward": np.zeros(self.n_envs)}
        self.n_added = 0

    def add(self, **step):
        super().add(**step)
        self.ages[: self.size()] += 1
        self.totals["reward"] += step["reward"]
        self.n_added += 1

    def sample(self, batch_size, env=None):
        samples = super().sample(batch_size, env)
        return samples._replace(rewards=samples.rewards + self.ages.sum() + self.totals["reward"].sum() + self.n_added)


HER = {"buffer_class": HerReplayBuffer, "env": GoalRewards()}
EVERYTHING = {"compact": True, "prioritized": True, "n_steps": 3}
# For each kind of buffer: its observation space (None for any) and how to build it.
KINDS = {
    "sb3": (None, Stream.empty_buffer),
    "sb3 n-step": (VECTOR, lambda s: NStepReplayBuffer(s.n_rows * s.n_envs, VECTOR, VECTOR, "cpu", s.n_envs)),
    "sb3 compact": (VECTOR, lambda s: ReplayBuffer((s.n_rows + 1) * s.n_envs, VECTOR, VECTOR, "cpu", s.n_envs, True, False)),
    "her": (GOALS, lambda s: s.empty_buffer(**HER)),
    "her with infos": (GOALS, lambda s: s.empty_buffer(**HER, buffer_kwargs={"copy_info_dict": True})),
    "n-step": (None, lambda s: s.empty_buffer(n_steps=3)),
    "compact": (None, lambda s: s.empty_buffer(compact=True)),
    "everything": (None, lambda s: s.empty_buffer(**EVERYTHING)),
    "subclass": (VECTOR, lambda s: s.empty_buffer(buffer_class=VisitCounter)),
}


def restore(buffer, segments, bookkeeping):
    for start, rows in segments:
        write_rows(buffer, start, rows)
    write_bookkeeping(buffer, bookkeeping)
    return buffer


def train_a_little(buffer):
    if isinstance(buffer, PrioritizedReplayBuffer):
        samples = seeded_sample(buffer, 3)
        buffer.update_priorities(samples["indices"], 5 * samples["rewards"].numpy())
        buffer.anneal(1 / (1 + buffer.pos))


@pytest.mark.parametrize("kind", KINDS)
@settings(quick, max_examples=25)
@given(data=st.data())
def test_rows_saved_once_restore_an_identical_buffer(kind, data):
    space, build = KINDS[kind]
    stream = data.draw(streams(space))
    n_saved = data.draw(st.integers(0, len(stream.steps)))
    original, segments = build(stream), []
    for step in range(n_saved):
        row = original.pos
        train_a_little(stream.feed(original, step, step + 1))
        start = data.draw(st.integers(0, row))  # segments may overlap
        segments.append((start, read_rows(original, start, row + 1)))
    bookkeeping = read_bookkeeping(original)
    for arrays in (bookkeeping, *(rows for _, rows in segments)):
        assert all(
            array.dtype.kind in "biuf" and array.flags.c_contiguous for name, array in arrays.items() if name != "infos"
        )

    restored = restore(build(stream), segments, bookkeeping)
    for step in range(n_saved, len(stream.steps) + 1):
        assert can_sample(restored) == can_sample(original)
        if can_sample(original):
            assert_identical(seeded_sample(restored), seeded_sample(original))
        if step < len(stream.steps):
            train_a_little(stream.feed(original, step, step + 1))
            train_a_little(stream.feed(restored, step, step + 1))


@quick
@given(streams())
def test_a_row_does_not_change_until_it_is_overwritten(stream):
    buffer, as_written = stream.empty_buffer(**EVERYTHING), {}
    for step in range(len(stream.steps)):
        row = buffer.pos
        as_written[row] = read_rows(stream.feed(buffer, step, step + 1), row, row + 1)
    assert_identical({row: read_rows(buffer, row, row + 1) for row in as_written}, as_written)


def test_a_her_episode_truncated_after_its_rows_were_saved_stays_truncated():
    stream = Stream(GOALS, 8, [["step"]] * 3)
    original = stream.buffer(**HER)
    rows = read_rows(original, 0, 3)
    with pytest.warns(UserWarning, match="truncated"):
        original.truncate_last_trajectory()
    restored = restore(stream.empty_buffer(**HER), [(0, rows)], read_bookkeeping(original))
    assert restored.dones[:3, 0].tolist() == restored.timeouts[:3, 0].tolist() == [0, 0, 1]
    assert restored.ep_length[:3, 0].tolist() == [3, 3, 3]


def n_bytes(arrays):
    return sum(array.nbytes for array in arrays.values())


@pytest.mark.parametrize("kind", KINDS)
def test_bookkeeping_does_not_grow_with_the_capacity(kind):
    space, build = KINDS[kind]
    small, large = (Stream(space or VECTOR, n_rows, episodes(3, 2)) for n_rows in (10, 1000))
    assert n_bytes(read_bookkeeping(small.feed(build(small)))) == n_bytes(read_bookkeeping(large.feed(build(large))))


def test_compact_rows_stay_compact():
    stream = Stream(spaces.Box(0, 255, (3, 48, 48), np.uint8), 100, episodes(25, 4))
    assert n_bytes(read_rows(stream.buffer(compact=True), 0, 100)) <= 0.55 * n_bytes(read_rows(stream.buffer(), 0, 100))


def test_the_names_are_those_of_the_file_format():
    buffer = Stream(VECTOR, 8, episodes(3, 2)).buffer(**EVERYTHING)
    assert set(read_rows(buffer, 0, 6)) == {
        *("observations", "final_observations", "continues", "off_policy", "actions", "rewards", "dones", "timeouts")
    }
    assert set(read_bookkeeping(buffer)) == {"pos", "full", "last_next_observations", "priorities", "max_priority", "beta"}

    buffer = Stream(GOALS, 8, episodes(3, 2)).buffer(**HER)
    observations = {f"{name}/{key}" for name in ("observations", "next_observations") for key in GOALS}
    assert set(read_rows(buffer, 0, 6)) == {*observations, "actions", "rewards", "ep_start"}
    assert set(read_bookkeeping(buffer)) == {"pos", "full", "dones", "timeouts", "ep_length", "current_ep_start"}


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        (Stream(VECTOR, 8, episodes(1, 1)), {"compact": True}, "no 'continues'"),
        (Stream(VECTOR, 4, episodes(1, 1)), {}, r"room for \(4, 1, 2\)"),
        (Stream(VECTOR, 8, episodes(1, 1, n_envs=2)), {}, r"room for \(6, 2, 2\)"),
    ],
)
def test_rows_of_another_kind_of_buffer_are_refused(other, options, cause):
    rows = read_rows(Stream(VECTOR, 8, episodes(3, 2)).buffer(), 0, 6)
    with pytest.raises(ValueError, match=cause):
        write_rows(other.empty_buffer(**options), 0, rows)


def test_state_that_cannot_be_saved_is_named():
    buffer = Stream(VECTOR, 8, episodes(3, 2)).buffer(buffer_class=VisitCounter)
    buffer.recent = deque([object()])
    with pytest.warns(UserWarning, match=r"VisitCounter\.recent"):
        read_bookkeeping(buffer)
