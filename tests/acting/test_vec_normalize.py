"""A user's ``VecNormalize``, among other wrappers."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecExtractDictObs, VecFrameStack, VecNormalize

from sb3_maxent import SAC
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)


def vec_env(space):
    return make_vec_env(lambda: SpacesEnv(space, box(1)), 2, seed=0)


@pytest.mark.parametrize(
    ("space", "policy", "options", "n_stack"),
    [
        (IMAGE, "CnnPolicy", dict(norm_obs=False), 1),
        (IMAGE, "CnnPolicy", dict(norm_obs=False), 2),
        (spaces.Discrete(5), "MlpPolicy", dict(norm_obs=False), 1),
        (spaces.Dict(camera=IMAGE, joints=box(2)), "MultiInputPolicy", dict(norm_obs_keys=["joints"]), 1),
    ],
)
def test_replay_holds_under_vec_normalize_what_it_holds_without(space, policy, options, n_stack):
    envs = VecNormalize(vec_env(space), **options), vec_env(space)
    stacked = [VecFrameStack(env, n_stack) if n_stack > 1 else env for env in envs]
    normalized, plain = (tiny_model(env, policy=policy, buffer_size=20).learn(18).replay_buffer for env in stacked)
    for name in ("observations", "next_observations"):
        th.testing.assert_close(getattr(normalized, name), getattr(plain, name))
    assert (normalized.rewards[:8] == plain.rewards[:8]).all()


def test_frames_that_are_stacked_above_vec_normalize_are_stored_raw_and_sampled_as_seen():
    model = tiny_model(VecFrameStack(VecNormalize(vec_env(box(2))), 3)).learn(18)
    plain = tiny_model(VecFrameStack(vec_env(box(2)), 3)).learn(18)
    # From the third step on, a stack has no padding. The seventh step ends the episode.
    assert model.replay_buffer.next_observations[1:7] == pytest.approx(plain.replay_buffer.next_observations[1:7], abs=1e-5)
    assert model.replay_buffer.observations[7, :, -2:] == pytest.approx(plain.replay_buffer.observations[7, :, -2:])
    assert model.owners.collector.normalized(model.replay_buffer.observations[7])[:, :4] == pytest.approx(0, abs=0.3)
    newest = model._make_sources()["critic"].draw(200).next_observations.numpy()
    assert np.abs(newest - model._last_obs[0])[:, -2:].max(1).min() < 1e-5
    model.save(file := io.BytesIO())
    raw = model.owners.collector.raw_obs
    assert SAC.load(file).q_values(raw, [[0], [0]]) == pytest.approx(model.q_values(raw, [[0], [0]]))


def test_an_impossible_order_of_wrappers_is_refused():
    with pytest.raises(ValueError, match=r"Put VecNormalize outermost: VecNormalize\(VecExtractDictObs"):
        tiny_model(VecExtractDictObs(VecNormalize(vec_env(spaces.Dict(joints=box(2)))), "joints"))
