"""Every saved model holds a small sample of raw states."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC
from sb3_maxent.acting import state_sample
from sb3_maxent.algorithms import collecting
from tests.checkpoint.runs import short_pendulum, tiny_model, weights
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
    np.testing.assert_array_equal(model._state_sample, model.replay_buffer.observations[:10, 0])
    assert model._state_sample.min() >= 100


def test_training_is_the_same_without_the_sample(small_sample, monkeypatch):
    with_sample = weights(tiny_model().learn(24))
    monkeypatch.setattr(collecting, "offer_state", lambda *args: None)
    assert weights(tiny_model().learn(24)) == with_sample


def test_sample_survives_zips_and_checkpoints(small_sample, tmp_path):
    model = tiny_model(learning_starts=99).learn(12)
    model.save_checkpoint(tmp_path / "run")
    SAC.load_checkpoint(tmp_path / "run").save(tmp_path / "first")
    SAC.load(tmp_path / "first").save(tmp_path / "second")
    np.testing.assert_array_equal(SAC.load(tmp_path / "second")._state_sample, model._state_sample)

    resumed = SAC.load_checkpoint(tmp_path / "run", short_pendulum()).learn(30, reset_num_timesteps=False)
    np.testing.assert_array_equal(resumed._state_sample, tiny_model(learning_starts=99).learn(42)._state_sample)
    assert not np.array_equal(resumed._state_sample, model._state_sample)


def test_a_zip_without_a_sample_starts_a_new_one(tmp_path):
    tiny_model().learn(1).save(tmp_path / "model", exclude=["_state_sample"])
    model = SAC.load(tmp_path / "model", gym.make("Pendulum-v1"))
    assert model._state_sample is None
    assert model.learn(3)._state_sample.shape == (3, 3)
