"""Damaged files, other formats and other runs in a folder of checkpoints."""

import errno
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from filelock import FileLock

from sb3_maxent import SAC, SQL
from sb3_maxent.callbacks import ExactCheckpointCallback
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.saving.checkpoints import FORMAT_VERSION, checkpoint_paths
from sb3_maxent.saving.files import replace_atomically, write_atomically
from sb3_maxent.saving.segments import write_segments
from tests.saving.runs import AtStep, short_pendulum, tiny_model, weights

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
    assert [path.name for path in checkpoint_paths(folder)] == ["checkpoint-000003", "checkpoint-000002", "checkpoint-000001"]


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


def continue_and_save(model, folder):
    for _ in range(3):
        model.learn(2, reset_num_timesteps=False).save_checkpoint(folder, keep=1)
    return model


def break_manifests(folder):
    for path in checkpoint_paths(folder):
        (path / "manifest.json").write_text("{")


@pytest.mark.parametrize("prepare", [lambda folder: None, break_manifests], ids=["intact", "unreadable"])
def test_another_runs_folder_is_refused_before_training(folder, prepare):
    prepare(folder)
    model, before = tiny_model(), contents(folder)
    for attempt in (model.save_checkpoint, lambda folder: model.learn(5, ExactCheckpointCallback(100, folder))):
        with pytest.raises(FileExistsError, match=r"load_checkpoint.*another folder.*overwrite=True"):
            attempt(folder)
    assert (model.num_timesteps, contents(folder)) == (0, before)


@pytest.mark.parametrize("by_callback", [False, True])
def test_overwrite_replaces_another_run_and_leaves_other_files(folder, by_callback):
    notes = [folder / "notes.txt", folder / "replay" / "mine.safetensors", folder / "checkpoint-best"]
    for path in notes:
        path.write_text("mine")
    (checkpoint_paths(folder)[0] / "manifest.json").unlink()
    model = tiny_model(seed=1).learn(25, ExactCheckpointCallback(100, folder, overwrite=True) if by_callback else None)
    if not by_callback:
        model.save_checkpoint(folder, overwrite=True)
    loaded = load(folder)
    assert weights(loaded) == weights(model)
    assert np.array_equal(loaded.replay_buffer.observations, model.replay_buffer.observations)
    assert len(checkpoint_paths(folder)) == 1
    assert set((folder / "replay").iterdir()) == {segment(folder, 0), notes[1]}
    assert all(path.read_text() == "mine" for path in notes)


def test_of_two_models_from_one_checkpoint_only_the_first_to_save_keeps_the_folder(folder, tmp_path):
    first, second = load(folder), load(folder)
    continue_and_save(first, folder)
    with pytest.raises(FileExistsError):
        continue_and_save(second, folder)
    assert weights(load(folder)) == weights(first)
    assert weights(continue_and_save(second, tmp_path / "branch")) == weights(load(tmp_path / "branch"))


def test_a_model_that_learns_again_from_step_0_carries_its_replay_on(folder):
    load(folder).learn(4, ExactCheckpointCallback(2, folder, keep=1))
    assert (len(checkpoint_paths(folder)), load(folder).replay_buffer.size()) == (1, 34)


@pytest.mark.parametrize(
    ("lost", "options"),
    [(None, dict(replay=False)), (None, dict(custom_objects={"buffer_size": 8})), ("manifest.json", {}), ("pickled.json", {})],
)
def test_a_model_that_loaded_less_than_the_folder_holds_removes_none_of_it(folder, lost, options):
    if lost:
        (checkpoint_paths(folder)[0] / lost).unlink()
    before = contents(folder)
    with pytest.warns(UserWarning, match="is damaged|is empty|left out"):
        continue_and_save(load(folder, **options), folder)
    model = continue_and_save(load(folder), folder)
    assert before.items() <= contents(folder).items()
    assert len(checkpoint_paths(folder)) == 3 and weights(load(folder)) == weights(model)


@pytest.mark.parametrize("by_copy", [False, True])
def test_a_checkpoint_that_a_person_has_copied_or_added_to_stays_whole(folder, original, by_copy):
    path = checkpoint_paths(folder)[0]
    if by_copy:
        shutil.copytree(path, folder / "best")
    else:
        (path / "notes.txt").write_text("mine")
    model = load(folder)
    model.replay_buffer.rewards[:] = 0  # so that no later checkpoint shares a segment with it
    continue_and_save(model, folder)
    shutil.rmtree(checkpoint_paths(folder)[0])
    if by_copy:
        (folder / "best").rename(path)
    assert weights(load(folder)) == original[1]


def test_a_folder_that_a_run_is_about_to_save_in_is_refused(tmp_path):
    def train_another(model):
        with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="Another process is training"):
            pool.submit(tiny_model().learn, 1, ExactCheckpointCallback(100, tmp_path)).result()  # a thread is like a process

    tiny_model().learn(3, [ExactCheckpointCallback(100, tmp_path), AtStep(1, train_another)])
    load(tmp_path).learn(1, ExactCheckpointCallback(100, tmp_path))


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


def test_a_second_writer_waits_for_the_first(folder, monkeypatch):
    first, second = (load(folder).learn(steps, reset_num_timesteps=False) for steps in (10, 5))
    intruder = threading.Thread(target=second.save_checkpoint, args=(folder,), kwargs=dict(overwrite=True))

    def write_and_let_the_second_try(*args):
        segments = write_segments(*args)
        if threading.current_thread() is not intruder:
            intruder.start()
            intruder.join(timeout=1)
        return segments

    monkeypatch.setattr("sb3_maxent.saving.checkpoints.write_segments", write_and_let_the_second_try)
    first.save_checkpoint(folder)
    intruder.join()
    assert weights(load(folder)) == weights(second)
    assert [path.name for path in checkpoint_paths(folder)] == ["checkpoint-000004"]


def test_a_write_removes_abandoned_partial_files_but_none_that_is_being_written(tmp_path):
    abandoned, users = tmp_path / f".{'a' * 32}.partial", tmp_path / ".mine.partial"
    for path in (abandoned, users):
        path.touch()
    with replace_atomically(tmp_path / "first"):
        write_atomically(tmp_path / "second", b"")
    assert {path.name for path in tmp_path.iterdir()} == {"first", "second", users.name}


@pytest.mark.parametrize(
    ("error", "cause"),
    [(OSError(errno.ENOLCK, "No locks available"), "No locks available"), (NotImplementedError(), "has no locks")],
)
def test_a_lock_that_cannot_be_had_is_refused_with_the_cause(folder, monkeypatch, error, cause):
    model, before = load(folder), contents(folder)
    monkeypatch.setattr(FileLock, "acquire", Mock(side_effect=error))
    for write in (model.save_checkpoint, lambda folder: model.learn(1, ExactCheckpointCallback(1, folder))):
        with pytest.raises(OSError, match=f"Cannot take a lock .*{cause}.*{folder.name}"):
            write(folder)
    assert contents(folder) == before
