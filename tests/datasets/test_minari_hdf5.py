"""The direct reader of Minari's files gives what Minari's own gives."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_maxent.datasets import open_dataset, save_dataset
from tests.datasets.examples import ACTION_SPACES, IMAGE, OBSERVATION_SPACES, TORQUE, VECTOR, recorded

minari = pytest.importorskip("minari")
minari_hdf5 = pytest.importorskip("sb3_maxent.datasets.minari_hdf5")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def assert_identical(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = (tuple(each[key] for key in expected) for each in (actual, expected))
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_read_as_by_minari(dataset, monkeypatch, is_direct=True):
    with monkeypatch.context() as patch:
        if is_direct:
            patch.delattr(minari.MinariDataset, "iterate_episodes")
        actual = open_dataset(dataset).arrays
    monkeypatch.setattr(minari_hdf5, "read_episodes", lambda dataset, _: dataset.iterate_episodes())
    assert_identical(actual, open_dataset(dataset).arrays)
    return actual


def made_by_minari(*changes, space=VECTOR, **options):
    """One episode of two steps for each dictionary of changes."""
    usual = dict(actions=np.float32([[0], [1]]), rewards=[1, 2], terminations=[False, True], truncations=[False, False])
    episodes = [
        minari.data_collector.EpisodeBuffer(**usual | {"observations": [space.sample() for _ in range(3)]} | each)
        for each in changes
    ]
    return minari.create_dataset_from_buffers("demo-v0", episodes, observation_space=space, action_space=TORQUE, **options)


@pytest.mark.parametrize("env_spaces", list(zip(OBSERVATION_SPACES, ACTION_SPACES, strict=True)))
def test_every_space(env_spaces, monkeypatch, tmp_path):
    save_dataset(recorded(*env_spaces), tmp_path / "demo-v0")
    assert_read_as_by_minari(minari.load_dataset("demo-v0"), monkeypatch)


def test_chosen_episodes_whose_types_differ(monkeypatch):
    dataset = made_by_minari({}, dict(rewards=[7, 7]), dict(rewards=[0.5, 0.25])).filter_episodes(lambda each: each.id != 1)
    assert assert_read_as_by_minari(dataset, monkeypatch)["rewards"].tolist() == [1, 2, 0.5, 0.25]


@pytest.mark.parametrize("info", [np.eye(3, dtype=bool), np.eye(2), {"arm": np.eye(3)}, 1])
def test_only_an_info_with_a_row_for_each_observation_is_a_mask(info, monkeypatch):
    dataset = made_by_minari(dict(infos={"action_masks": info, "note": ["a", "b", "c"]}))
    assert ("action_masks" in assert_read_as_by_minari(dataset, monkeypatch)) == (np.shape(info) == (3, 3))


@pytest.mark.parametrize("space", [IMAGE, spaces.Text(5)])
def test_jpegs_and_text_are_left_to_minari(space, monkeypatch):
    assert_read_as_by_minari(made_by_minari({}, space=space, jpeg_encoding=True), monkeypatch, is_direct=False)
