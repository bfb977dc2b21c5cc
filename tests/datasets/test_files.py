import errno
import io
import pickle
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from gymnasium import spaces

from sb3_maxent.datasets import containers, minari_format, open_dataset, save_dataset
from tests.datasets.examples import (
    ACTION_SPACES,
    OBSERVATION_SPACES,
    TORQUE,
    VECTOR,
    assert_same,
    convert,
    needs_minari,
    recorded,
    steps,
)

FORMATS = ["data.npz", pytest.param("data", marks=needs_minari)]
SPACES = dict(observation_space=VECTOR, action_space=TORQUE)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("env_spaces", list(zip(OBSERVATION_SPACES, ACTION_SPACES, strict=True)))
def test_a_saved_dataset_comes_back_exactly(name, env_spaces):
    data = recorded(*env_spaces)
    save_dataset(data, f"~/new/{name}")
    opened = open_dataset(f"~/new/{name}")
    assert (opened.observation_space, opened.action_space) == env_spaces
    assert repr((opened.observation_space, opened.action_space)) == repr(env_spaces)
    assert opened.location == str(Path("new", name).resolve())
    masks = "action_masks" in data
    assert_same(convert(opened.location, *env_spaces, masks), convert(data, *env_spaces, masks))


@pytest.mark.parametrize("name", FORMATS)
def test_episodes_that_end_without_a_flag_stay_apart(name):
    data = steps(terminations=[0] * 5, **SPACES)
    save_dataset(data, name)
    assert_same(convert(name), convert(data))


@pytest.mark.parametrize("name", FORMATS)
def test_data_is_replaced_only_on_request_and_never_by_half(name, monkeypatch):
    first, second = steps(**SPACES), steps(rewards=[7] * 5, **SPACES)
    save_dataset(first, name)
    with pytest.raises(ValueError, match=r"exists\. .*overwrite"):
        save_dataset(second, name)

    def fail(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fail)
        patch.setattr(minari_format, "_with_last", fail)
        with pytest.raises(OSError, match=name):
            save_dataset(second, name, overwrite=True)
    assert_same(convert(name), convert(first))
    save_dataset(second, name, overwrite=True)
    assert_same(convert(name), convert(second))
    assert [path.name for path in Path().iterdir()] == [name]


@needs_minari
@pytest.mark.parametrize("name", ["notes", "notes/todo.txt", "notes/todo.txt/data.npz", "data.pkl"])
def test_what_is_no_dataset_is_never_replaced(name):
    Path("notes").mkdir()
    Path("notes/todo.txt").write_text("Keep")
    with pytest.raises(ValueError, match=r"not a dataset|is a file|not be a pickle"):
        save_dataset(steps(**SPACES), name, overwrite=True)
    assert Path("notes/todo.txt").read_text() == "Keep"


def test_an_npz_needs_no_spaces_and_takes_keys_with_slashes():
    space = spaces.Dict({"arm/joints": VECTOR})
    data = steps(**{key: {"arm/joints": steps()[key]} for key in ("observations", "next_observations")})
    save_dataset(data, "data.npz")
    assert open_dataset("data").observation_space is None
    with np.load("data.npz") as file:
        assert "observations/arm/joints" in file
        assert_same(convert(file, space), convert(data, space))
    assert_same(convert("data.npz", space), convert(data, space))


def test_pickled_extras_of_an_npz_are_left_unread():
    np.savez("data", **steps(**SPACES), infos=[{"success": True}] * 5)
    assert_same(convert("data.npz"), convert(steps()))
    np.savez("data", **steps(observations=[{"state": 1}] * 5))
    with pytest.raises(ValueError, match="holds 'observations' as pickled objects"):
        open_dataset("data.npz")


def test_a_damaged_npz_is_refused():
    np.savez("data", **steps())
    content = Path("data.npz").read_bytes()
    flipped = content.replace(steps()["rewards"].tobytes(), bytes(20))
    for damaged in (b"", content[:-30], flipped, pickle.dumps(steps())):
        Path("data.npz").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"data\.npz cannot be read as an \.npz file"):
            open_dataset("data.npz")


def test_an_npz_that_declares_too_much_is_refused_unread():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13, 17)})
    with ZipFile("data.npz", "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    with pytest.raises(ValueError, match=r"needs 1,360,000\.00 GB of memory"):
        open_dataset("data.npz")


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere.npz", "does not exist"), ("log.csv", "is not a dataset"), (".", "is not a dataset"), ("a.pkl", "holds a dict")],
)
def test_other_paths_are_refused(name, message):
    Path("log.csv").write_text("1,2")
    Path("a.pkl").write_bytes(pickle.dumps(steps()))
    with pytest.raises(ValueError, match=message):
        open_dataset(name)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    for attempt in (lambda: open_dataset("robot/demo-v0"), lambda: save_dataset(steps(**SPACES), "demo")):
        with pytest.raises(ImportError, match=r"sb3_maxent\[minari\]"):
            attempt()


@needs_minari
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_a_dataset_that_minari_made_is_found_in_every_way():
    import minari

    states = np.arange(21, dtype=np.float32).reshape(7, 3) / 4
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=observations,
            **{key: steps()[key][rows] for key in ("actions", "rewards", "terminations", "truncations")},
        )
        for observations, rows in [(states[:3], slice(2)), (states[3:], slice(2, 5))]
    ]
    dataset = minari.create_dataset_from_buffers("robot/demo-v0", episodes, **SPACES)
    for source in (dataset, "robot/demo-v0", "store/robot/demo-v0", Path("store/robot/demo-v0/data")):
        assert_same(convert(source), convert(steps()))
        assert_same(convert(open_dataset(source).location), convert(steps()))
    chosen = open_dataset(dataset.filter_episodes(lambda episode: episode.terminations[-1]))
    assert chosen.location is None
    assert convert(chosen).rewards.tolist() == [0, 1]
    with pytest.raises(ValueError, match="Nothing is downloaded"):
        open_dataset("robot/demo-v1")


@needs_minari
def test_minari_opens_what_we_write():
    import minari

    save_dataset(steps(**SPACES), "store/demo-v2")
    dataset = minari.load_dataset("demo-v2")
    assert (dataset.spec.version, dataset.total_steps) == (2, 5)
    assert [len(episode.observations) for episode in dataset] == [3, 4]
    assert list(minari.list_local_datasets()) == ["demo-v2"]


@needs_minari
def test_what_minari_cannot_hold_or_read_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="needs 'observation_space'"):
        save_dataset(steps(), "demo")
    with pytest.raises(ValueError, match="cannot store the key 'a/b'"):
        save_dataset(recorded(spaces.Dict({"a/b": VECTOR}), TORQUE), "demo")
    save_dataset(steps(**SPACES), "demo")
    for name in ("main_data.hdf5", "metadata.json"):
        file = Path("demo/data", name)
        file.write_bytes(file.read_bytes()[:100])
        with pytest.raises(ValueError, match="cannot be read as a Minari dataset"):
            open_dataset("demo")
    save_dataset(steps(**SPACES), "demo", overwrite=True)
    monkeypatch.setattr(containers, "available_memory", lambda: 100)
    with pytest.raises(ValueError, match="GB of memory"):
        open_dataset("demo")
