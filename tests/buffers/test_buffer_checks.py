import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from stable_baselines3 import HerReplayBuffer

from sb3_maxent.buffers import can_sample, check_fits_in_memory, checks, make_replay_buffer
from tests.buffers.streams import GOALS, VECTOR, GoalRewards, Stream, episodes, quick, streams

IMAGE = spaces.Box(0, 255, (1, 100, 100), np.uint8)  # 10 kB


@pytest.mark.parametrize("options", [{}, {"compact": True, "prioritized": True, "n_steps": 3}])
def test_one_transition_is_enough_to_sample(options):
    stream = Stream(VECTOR, 4, [["step"]])
    assert not can_sample(stream.empty_buffer(**options))
    assert can_sample(stream.buffer(**options))


@quick
@given(streams(GOALS))
def test_her_can_be_sampled_exactly_when_it_holds_a_finished_episode(stream):
    buffer = stream.empty_buffer(buffer_class=HerReplayBuffer, env=GoalRewards())
    assert not can_sample(buffer)
    for step in range(len(stream.steps)):
        stream.feed(buffer, step, step + 1)
        assert can_sample(buffer) == (buffer.ep_length > 0).any()


@pytest.mark.parametrize("space", [IMAGE, spaces.Dict({"camera": IMAGE})])
def test_a_buffer_that_cannot_be_filled_is_refused_with_its_size_and_remedies(space, monkeypatch):
    monkeypatch.setattr(checks, "available_memory", lambda: 15_000_000)
    stream = Stream(space, 1000, episodes(1, 1))
    with pytest.raises(ValueError, match=r"1,000 transitions needs 0.02 GB.*at most 749 fit.*optimize_memory_usage=True"):
        check_fits_in_memory(stream.empty_buffer())
    check_fits_in_memory(stream.empty_buffer(compact=True))


def test_memory_that_is_already_taken_is_not_counted_again(monkeypatch):
    monkeypatch.setattr(checks, "available_memory", lambda: 150_000)
    stream = Stream(IMAGE, 10, episodes(3, 1))
    with pytest.raises(ValueError, match="buffer_size"):
        check_fits_in_memory(stream.empty_buffer())
    check_fits_in_memory(stream.buffer())
    check_fits_in_memory(pickle.loads(pickle.dumps(stream.empty_buffer(), pickle.HIGHEST_PROTOCOL)))


@pytest.mark.parametrize(
    ("size", "space", "options"),
    [
        (10**14, IMAGE, {}),  # more than an address space
        (10**14, IMAGE, {"compact": True, "prioritized": True}),
        (10**20, VECTOR, {}),  # more than NumPy can count
        (10**17 // 8, GOALS, {"buffer_class": HerReplayBuffer, "env": GoalRewards()}),
    ],
)
def test_a_buffer_that_cannot_be_allocated_gives_the_same_error(size, space, options):
    with pytest.raises(ValueError, match=r"GB of memory.*Lower buffer_size"):
        make_replay_buffer(size, space, VECTOR, device="cpu", **options)


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        ({}, []),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "500\n"}, [(500, 0)]),
        (
            {
                "proc/self/cgroup": "0::/job/a\n",
                "sys/fs/cgroup/job/a/memory.max": "max\n",
                "sys/fs/cgroup/job/memory.max": "7\n",
                "sys/fs/cgroup/job/memory.stat": "anon 3\nfile 900\nshmem 2\n",
            },
            [(7, 5)],
        ),
        ({"proc/self/cgroup": "4:memory:/job\n1:cpu:/\n", "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "9\n"}, [(9, 0)]),
    ],
)
def test_control_group_limits_are_found(files, limits, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert checks.cgroup_memory(tmp_path) == limits


def test_a_control_group_limit_caps_the_available_memory(monkeypatch):
    monkeypatch.setattr(checks, "cgroup_memory", lambda: [(1000, 0)])
    assert checks.available_memory() == 0


def test_what_other_processes_use_of_a_shared_limit_is_not_available(monkeypatch):
    monkeypatch.setattr(checks, "cgroup_memory", lambda: [(10**12, 10**12 - 5)])
    assert checks.available_memory() == 5
