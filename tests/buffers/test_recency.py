"""With ``recency=k``, a transition at a share x of the way from the oldest to the newest has the density (k + 1) x^k."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

N_ROWS = 20


def clock():
    """Its rewards count its steps."""
    steps = iter(range(1000))
    return gym.wrappers.TransformReward(SpacesEnv(box(1), box(1)), lambda _: next(steps))


WAYS = {
    "arrays": lambda: dict(env=clock()),
    "several envs": lambda: dict(env=make_vec_env(clock, 3), buffer_size=3 * N_ROWS),
    "compact": lambda: dict(env=clock(), optimize_memory_usage=True),
    "the buffer's hook": lambda: dict(env=VecNormalize(make_vec_env(clock), norm_reward=False)),
    "windows": lambda: dict(env=clock(), policy="MlpLstmPolicy", window_length=1, n_windows=4000),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("recency", [0, 1, 2.5])
@pytest.mark.parametrize("n_steps", [12, N_ROWS, 47])
def test_each_transition_gets_its_share(way, recency, n_steps):
    model = tiny_model(**dict(buffer_size=N_ROWS, recency=recency, gradient_steps=0, train_freq=1) | WAYS[way]())
    model.learn(n_steps * model.n_envs)
    size = min(n_steps, N_ROWS)
    places = model._make_sources()["critic"].draw(4000).rewards.long().numpy() - (n_steps - size)
    below = np.bincount(places, minlength=size).cumsum() / len(places)
    assert below == pytest.approx((np.arange(1, size + 1) / size) ** (recency + 1), abs=0.03)


class OwnSample(ReplayBuffer):
    def sample(self, batch_size, env=None):
        return super().sample(batch_size, env)


@pytest.mark.parametrize("settings", [dict(prioritized_replay=True), dict(replay_buffer_class=OwnSample)], ids=str)
def test_a_buffer_that_would_ignore_it_is_refused(settings):
    with pytest.raises(ValueError, match="Set recency=0"):
        tiny_model(recency=1, **settings)
    model = tiny_model(**settings)
    model.recency = 1
    with pytest.raises(ValueError, match="Set recency=0"):
        model.learn(20)


@pytest.mark.parametrize("recency", [-1, float("nan"), "new", None])
def test_a_meaningless_value_is_refused(recency):
    with pytest.raises(ValueError, match="recency"):
        SAC("MlpPolicy", "Pendulum-v1", recency=recency)
