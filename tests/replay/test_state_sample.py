"""A model keeps a small sample of raw states, which its checkpoints hold and its zips do not."""

import json
from base64 import b64decode
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC, HierarchicalSAC
from sb3_maxent.datasets import save_dataset
from sb3_maxent.replay import replay, state_sample
from tests.saving.runs import REPOSITORY, logs, lower_level, short_pendulum, tiny_model, weights
from tests.tasks import SpacesEnv, box


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(state_sample, "MAX_STATES", 5)


def test_sample_is_uniform_over_steps_phases_and_envs():
    sample = None
    for step in range(40_000):
        sample = state_sample.offer_state(sample, np.array([[step, 0.0], [step, 1.0]]), step + 1)
    steps, envs = sample.T
    assert len(set(steps)) == len(steps) == state_sample.MAX_STATES
    assert stats.kstest(steps / 40_000, "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(steps.astype(int) % 16)).pvalue > 0.01
    assert envs.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("side", "n_kept"), [(84, [37, 37]), (600, [])])
def test_images_are_bounded_in_bytes(side, n_kept):
    sample, obs = None, {"image": np.zeros((1, 4, side, side), np.uint8), "position": np.zeros((1, 2))}
    for count in range(1, 61):
        sample = state_sample.offer_state(sample, obs, count)
    assert [len(part) for part in (sample or {}).values()] == n_kept


def test_states_are_raw():
    env = VecNormalize(make_vec_env(lambda: SpacesEnv(spaces.Box(100, 101, (2,)), box(1))))
    model = tiny_model(env).learn(10)
    np.testing.assert_array_equal(model.owners.replay.state_sample, model.replay_buffer.observations[:10, 0])
    assert model.owners.replay.state_sample.min() >= 100


def test_training_is_the_same_without_the_sample(small_sample, monkeypatch):
    with_sample = weights(tiny_model().learn(24))
    monkeypatch.setattr(replay, "offer_state", lambda *args: None)
    assert weights(tiny_model().learn(24)) == with_sample


def test_sample_survives_checkpoints(small_sample, tmp_path):
    model = tiny_model(learning_starts=99).learn(12)
    model.save_checkpoint(tmp_path / "run")
    resumed = SAC.load_checkpoint(tmp_path / "run", short_pendulum()).learn(30, reset_num_timesteps=False)
    np.testing.assert_array_equal(
        resumed.owners.replay.state_sample, tiny_model(learning_starts=99).learn(42).owners.replay.state_sample
    )
    assert not np.array_equal(resumed.owners.replay.state_sample, model.owners.replay.state_sample)


def test_a_loaded_zip_starts_a_whole_new_sample(small_sample, tmp_path):
    tiny_model(learning_starts=999).learn(100).save(tmp_path / "model")
    model = SAC.load(tmp_path / "model", gym.make("Pendulum-v1"))
    assert model.owners.replay.state_sample is None
    with pytest.warns(UserWarning, match="replay buffer is empty"):
        assert model.learn(4).owners.replay.state_sample.shape == (4, 3)


def test_older_zips_keep_their_states():
    assert len(SAC.load(REPOSITORY / "tests/fixtures/format-1/sac_parallel/model.zip").owners.replay.state_sample) > 0


def contents(path):
    """Every byte of a zip, with its pickles decoded."""
    with ZipFile(path) as archive:
        pickles = [entry for entry in json.loads(archive.read("data")).values() if isinstance(entry, dict)]
        return b"".join(
            [*map(archive.read, archive.namelist()), *(b64decode(each.get(":serialized:", "")) for each in pickles)]
        )


@pytest.mark.parametrize("is_hierarchy", [False, True])
def test_a_zip_holds_no_path_and_only_the_last_observation(is_hierarchy, tmp_path):
    lower_level().save(tmp_path / "secret.zip")
    save_dataset(logs(), tmp_path / "secret.npz")
    levels = dict(algorithm=HierarchicalSAC, lower_level=tmp_path / "secret.zip", latent_hold=9)
    seen = []
    env = gym.wrappers.TransformObservation(short_pendulum(), lambda obs: seen.append(obs.tobytes()) or obs, None)
    model = tiny_model(env, **(levels if is_hierarchy else dict(dataset=tmp_path / "secret.npz"))).learn(20)
    model.save(tmp_path / "model")
    saved = contents(tmp_path / "model.zip")
    assert b"secret" not in saved and [obs for obs in seen if obs in saved] == seen[-1:]
    loaded = type(model).load(
        tmp_path / "model", model.env, force_reset=False, **({} if is_hierarchy else dict(dataset=logs()))
    )
    with pytest.warns(UserWarning, match="replay buffer is empty"):
        assert loaded.learn(20, reset_num_timesteps=False).replay_buffer.size() > 0
