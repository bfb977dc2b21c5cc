"""Damaged files, other formats and other runs in a folder of checkpoints."""

import json
import os
import shutil
import sys
import threading

import numpy as np
import pytest

from sb3_maxent import SAC, SQL
from sb3_maxent.checkpoint.folder import FORMAT_VERSION, checkpoint_paths
from sb3_maxent.checkpoint.replay import write_segments
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.files import replace_atomically, write_atomically
from tests.checkpoint.runs import short_pendulum, tiny_model, weights

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Checkpoints of steps 20 and 30, and the weights at step 30."""
    folder = tmp_path_factory.mktemp("original")
    model = tiny_model().learn(20)
    model.save_checkpoint(folder)
    model.learn(10, reset_num_timesteps=False).save_checkpoint(folder)
    return folder, weights(model)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "checkpoints")


def load(folder, **kwargs):
    return SAC.load_checkpoint(folder, env=short_pendulum(), device="cpu", **kwargs)


def segment(folder, index):
    manifest = json.loads((checkpoint_paths(folder)[0] / "manifest.json").read_text())
    return folder / "replay" / f"{manifest['segments'][index]['file_checksum']}.safetensors"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_a_bit(path):
    """As a failing disk does, which leaves the size and the time as they were."""
    content, status = bytearray(path.read_bytes()), path.stat()
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [flip_a_bit, os.remove, lambda path: os.truncate(path, 50)], ids=["flip", "remove", "cut"])
@pytest.mark.parametrize("name", ["manifest.json", "state.safetensors", "pickled.json", "newest segment"])
def test_damage_is_named_and_the_previous_checkpoint_continues_exactly(folder, original, name, damage):
    assert load(folder).num_timesteps == 30
    path = segment(folder, -1) if name == "newest segment" else checkpoint_paths(folder)[0] / name
    damage(path)
    with pytest.warns(UserWarning, match=f"checkpoint-000002 is damaged: .*{path.name}.* from step 20"):
        model = load(folder)
    model.learn(10, reset_num_timesteps=False).save_checkpoint(folder)
    assert weights(load(folder)) == original[1]
    assert [path.name for path in checkpoint_paths(folder)] == ["checkpoint-000003", "checkpoint-000001"]


def test_a_damaged_shared_segment_costs_only_the_replay(folder, original):
    path = segment(folder, 0)
    flip_a_bit(path)
    with pytest.raises(ValueError, match=f"{path.name}.*replay=False"):
        load(folder)
    model = load(folder, replay=False)
    assert weights(model) == original[1]
    with pytest.warns(UserWarning, match="replay buffer is empty"):
        model.learn(5, reset_num_timesteps=False)


def test_a_running_model_writes_a_lost_segment_again(folder):
    model = load(folder)
    segment(folder, 0).unlink()
    model.save_checkpoint(folder)
    assert np.array_equal(load(folder).replay_buffer.observations, model.replay_buffer.observations)


def test_a_newer_format_is_neither_read_nor_overwritten(folder):
    (checkpoint_paths(folder)[0] / "manifest.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    before = contents(folder)
    for action in (load, tiny_model().save_checkpoint):
        with pytest.raises(ValueError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
            action(folder)
    assert contents(folder) == before


def test_another_runs_checkpoints_are_replaced_and_other_files_stay(folder):
    notes = [folder / "notes.txt", folder / "replay" / "mine.safetensors", folder / "checkpoint-best"]
    for path in notes:
        path.write_text("mine")
    model = tiny_model(seed=1).learn(25)
    model.save_checkpoint(folder)
    loaded = load(folder)
    assert weights(loaded) == weights(model)
    assert np.array_equal(loaded.replay_buffer.observations, model.replay_buffer.observations)
    assert len(checkpoint_paths(folder)) == 1
    assert all(path.read_text() == "mine" for path in notes)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("policy.actor", lambda model: next(model.actor.parameters()).data),
        ("critic.optimizer.state.0.exp_avg", lambda model: model.critic.optimizer.state_dict()["state"][0]["exp_avg"]),
        ("rewards in the replay buffer", lambda model: model.replay_buffer.rewards[25]),
        ("observation", lambda model: model._last_obs),
    ],
)
def test_a_non_finite_value_never_reaches_a_checkpoint(folder, name, values):
    model, before = load(folder), contents(folder)
    values(model)[...] = np.nan
    with pytest.raises(NonFiniteError, match=f"{name}.* at step 30"):
        model.save_checkpoint(folder)
    assert contents(folder) == before


def test_mistakes_are_named(folder, tmp_path):
    with pytest.raises(ValueError, match="no checkpoint in"):
        load(tmp_path / "nowhere")
    with pytest.raises(ValueError, match=r"Use SAC\.load_checkpoint"):
        SQL.load_checkpoint(folder)
    with pytest.raises(ValueError, match="keep must be"):
        load(folder).save_checkpoint(folder, keep=0)
    with pytest.raises(ValueError, match="without an env"):
        SAC.load_checkpoint(folder).save_checkpoint(folder)


@pytest.mark.parametrize("can_lock_folders", [True, False])
def test_a_second_writer_waits_and_removes_nothing_that_the_first_needs(folder, monkeypatch, can_lock_folders):
    if not can_lock_folders:
        monkeypatch.setitem(sys.modules, "fcntl", None)
    first, second = (load(folder).learn(steps, reset_num_timesteps=False) for steps in (10, 5))
    intruder = threading.Thread(target=second.save_checkpoint, args=(folder,))

    def write_and_let_the_second_try(*args):
        segments = write_segments(*args)
        if threading.current_thread() is not intruder:
            intruder.start()
            intruder.join(timeout=1)
        return segments

    monkeypatch.setattr("sb3_maxent.checkpoint.folder.write_segments", write_and_let_the_second_try)
    first.save_checkpoint(folder)
    intruder.join()
    assert weights(load(folder)) == weights(second)
    shutil.rmtree(checkpoint_paths(folder)[0])
    assert weights(load(folder)) == weights(first)


@pytest.mark.parametrize("can_lock", [os.name == "posix", False])
def test_a_write_removes_abandoned_partial_files_but_none_that_is_being_written(tmp_path, monkeypatch, can_lock):
    abandoned, users = tmp_path / f".{'a' * 32}.partial", tmp_path / ".mine.partial"
    for path in (abandoned, users):
        path.touch()
        if not can_lock:
            monkeypatch.setitem(sys.modules, "fcntl", None)
            os.utime(path, (0, 0))
    with replace_atomically(tmp_path / "first"):
        write_atomically(tmp_path / "second", b"")
    assert {path.name for path in tmp_path.iterdir()} == {"first", "second", users.name}
