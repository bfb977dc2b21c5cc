"""Checkpoints of a ring: right whatever happened to it, incremental, and bounded."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent import SAC, SQL, compose
from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.checkpointing import read_replay, read_segments, ring_of
from sb3_maxent.buffers.state import read_bookkeeping, read_rows, write_bookkeeping
from sb3_maxent.saving import segments
from sb3_maxent.saving.checkpoints import Lineage, add_checkpoint, checkpoint_paths, newest_intact_checkpoint
from sb3_maxent.saving.plain_data import fingerprint, from_bytes
from tests.saving.runs import tiny_model
from tests.saving.scenarios import build

SPACE = spaces.Box(-np.inf, np.inf, (1,))


class Ring:
    """A buffer of distinct transitions and its folder of checkpoints."""

    def __init__(self, folder, n_rows, compact=False):
        self.folder, self.n_rows, self.compact = Path(folder), n_rows, compact
        self.buffer = self.new_buffer()
        self.count, self.lineage = 0, Lineage()

    def new_buffer(self):
        buffer_class = ChainedReplayBuffer if self.compact else ReplayBuffer
        return buffer_class(2 * self.n_rows, SPACE, SPACE, "cpu", n_envs=2, optimize_memory_usage=self.compact)

    def add(self, n_rows):
        for _ in range(n_rows):
            self.count += 1
            obs = np.array([[self.count], [-self.count]], np.float32)
            done = self.count % np.array([3, 5]) == 0
            self.buffer.add(obs, obs + np.sign(obs) + done[:, None] / 2, obs, obs[:, 0], done, [{}, {}])

    def save(self):
        """Add a checkpoint and return the number of rows that it wrote."""
        with patch.object(segments, "_write_segment", wraps=segments._write_segment) as write:
            add_checkpoint(
                self.folder, {}, ring_of(self.buffer), self.lineage, 2, False, algorithm="", num_timesteps=self.count
            )
        return sum(call.args[3] - call.args[2] for call in write.call_args_list)

    def assert_stored(self):
        checkpoint, loaded = newest_intact_checkpoint(self.folder), self.new_buffer()
        read_segments(checkpoint.replay_folder, loaded, checkpoint.segments)
        write_bookkeeping(loaded, read_bookkeeping(self.buffer))
        assert fingerprint(read_rows(loaded, 0, loaded.size())) == fingerprint(read_rows(self.buffer, 0, self.buffer.size()))

    def files(self):
        return list((self.folder / "replay").iterdir())

    def rows_on_disk(self):
        return sum(len(from_bytes(path.read_bytes())["rewards"]) for path in self.files())


@settings(derandomize=True, deadline=None, max_examples=30)
@given(n_rows=st.integers(1, 12), compact=st.booleans(), additions=st.lists(st.integers(0, 26), min_size=1, max_size=7))
def test_a_wrapping_ring_is_stored_incrementally_in_bounded_space(n_rows, compact, additions):
    with tempfile.TemporaryDirectory() as folder:
        ring = Ring(folder, n_rows, compact)
        for n_added in additions:
            ring.add(n_added)
            assert ring.save() == min(n_added, n_rows)
            ring.assert_stored()
            assert ring.rows_on_disk() <= 3 * n_rows
            assert len(checkpoint_paths(ring.folder)) <= 2


@settings(derandomize=True, deadline=None, max_examples=30)
@given(compact=st.booleans(), events=st.lists(st.integers(0, 20) | st.sampled_from(["reset", "replace", "edit"]), max_size=8))
def test_the_stored_ring_is_right_whatever_a_user_did_to_it(compact, events):
    with tempfile.TemporaryDirectory() as folder, patch.multiple(segments, MAX_SEGMENTS=3, MAX_SEGMENT_ROWS=5):
        ring = Ring(folder, 10, compact)
        for event in [13, *events]:
            if event == "reset":
                ring.buffer.reset()
            elif event == "replace":
                size, ring.buffer = ring.buffer.pos + 10 * ring.buffer.full, ring.new_buffer()
                ring.add(size)
            elif event == "edit":
                ring.buffer.rewards[ring.buffer.size() - 1] += 0.5
            else:
                ring.add(event)
            ring.save()
            ring.assert_stored()


def test_frequent_checkpoints_leave_a_bounded_number_of_files(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MAX_SEGMENTS", 8)
    ring, n_written = Ring(tmp_path, 1000), 0
    for _ in range(60):
        ring.add(1)
        n_written += ring.save()
        assert len(ring.files()) <= 8 + 5
    ring.assert_stored()
    assert n_written < 6 * 60  # rewriting all rows each time would take 30 * 60


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "most_bytes"), [(SAC, {}, 8e6), (SQL, {"value_estimator": "sampler"}, 8e6), (SQL, {}, 9e6)]
)
def test_2000_half_cheetah_transitions_and_the_default_networks_take_little_room(algorithm, kwargs, most_bytes, tmp_path):
    """The output layer of SQL's particles, with Adam's moments, adds 0.6 MB to each of the two checkpoints."""
    settings = {"buffer_size": 1_000_000, "learning_starts": 1997, "recipe": False, "device": "cpu", **kwargs}
    model = algorithm("MlpPolicy", gym.make("HalfCheetah-v5"), **settings)
    model.learn(1999).save_checkpoint(tmp_path)
    model.learn(1, reset_num_timesteps=False).save_checkpoint(tmp_path)
    assert model.replay_buffer.size() == 2000
    assert model.critic.optimizer.state
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < most_bytes


@pytest.mark.parametrize("name", ["three-envs", "frozen-lake", "her-infos", "compact-prioritized-n-step"])
def test_replay_is_read_without_an_env_or_a_model(name, tmp_path):
    model = build(name).learn(30)
    model.save_checkpoint(tmp_path)
    saved, read = model.replay_buffer, read_replay(tmp_path, model.observation_space, model.policy.codec.stored_space)
    assert read.size() == saved.size() > 0
    assert fingerprint(read_rows(read, 0, read.size())) == fingerprint(read_rows(saved, 0, saved.size()))


@pytest.mark.parametrize("arguments", [dict(n_steps=3), dict(replay_buffer_kwargs=dict(n_steps=3))])
def test_a_correction_from_checkpoints_warns_of_n_step_returns(arguments, tmp_path):
    tiny_model(**arguments).learn(20).save_checkpoint(tmp_path)
    with pytest.warns(UserWarning, match="learned from 3-step returns"):
        compose([tmp_path, tmp_path], gradient_steps=1, divergence_correction=True)
