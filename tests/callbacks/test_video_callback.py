"""``VideoCallback`` films a run without changing it."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_maxent import DIAYN, SAC, SQL
from sb3_maxent.callbacks import VideoCallback
from tests.plots.filming import SMALL, Counter, read_video


@pytest.mark.parametrize(("algorithm", "kwargs"), [(SAC, dict(use_sde=True)), (DIAYN, dict(action_smoothing=0.5))])
def test_the_callback_leaves_training_alone(algorithm, kwargs):
    def weights(callback):
        env = VecNormalize(make_vec_env(Counter, 2, env_kwargs=dict(noisy=True)))
        return algorithm("MlpPolicy", env, **SMALL, **kwargs).learn(16, callback).policy.parameters_to_vector()

    callback = VideoCallback(7, "videos", Counter(noisy=True), "gif", deterministic=False, n_timesteps=2)
    np.testing.assert_array_equal(weights(callback), weights(None))
    assert sorted(os.listdir("videos")) == ["video_seed0_14.gif", "video_seed0_8.gif"]


def test_the_callback_rebuilds_the_training_env():
    env = gym.wrappers.TimeAwareObservation(gym.make("MaxEnt/MultiGoal-v0", max_episode_steps=3))
    SQL("MlpPolicy", env, **SMALL).learn(2, VideoCallback(2))
    assert len(read_video("videos/video_seed0_2.mp4")[0]) == 4


def test_the_callback_refuses_at_the_start_what_it_cannot_film():
    env = Counter()
    for model, callback, message in [
        (SAC("MlpPolicy", env, **SMALL), VideoCallback(env=env), "an env of its own"),
        (SAC("MlpPolicy", env, **SMALL), VideoCallback(), "gymnasium.make did not make"),
        (SAC("MlpPolicy", VecFrameStack(make_vec_env("Pendulum-v1"), 2), **SMALL), VideoCallback(), "rebuild VecFrameStack"),
        (DIAYN("MlpPolicy", env, **SMALL), VideoCallback(env=Counter(), skill=8), "from 0 to 7"),
        (sb3.A2C("MlpPolicy", env), VideoCallback(), "no soft value"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.learn(1, callback)


def test_the_callback_replaces_the_video_of_another_run_only_when_told_to():
    def train(**kwargs):
        callback = VideoCallback(1, env=Counter(), video_format="gif", n_timesteps=1, **kwargs)
        SAC("MlpPolicy", Counter(), **SMALL).learn(1, callback)
        return {path.name: path.read_bytes()[:3] for path in Path("videos").iterdir()}

    os.mkdir("videos")
    Path("videos/video_seed0_1.gif").write_bytes(b"old")
    assert train() == {"video_seed0_1.gif": b"old", "video_seed0_1_2.gif": b"GIF"}
    assert train(overwrite=True) == {"video_seed0_1.gif": b"GIF", "video_seed0_1_2.gif": b"GIF"}


def test_a_video_that_cannot_be_written_does_not_end_the_run():
    os.mkdir("videos")
    os.symlink("unmounted/video.gif", "videos/video_seed0_1.gif")
    with pytest.warns(UserWarning, match="training goes on"):
        SAC("MlpPolicy", Counter(), **SMALL).learn(2, VideoCallback(1, env=Counter(), video_format="gif", n_timesteps=1))
    assert os.path.isfile("videos/video_seed0_2.gif")
