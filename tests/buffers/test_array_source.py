"""Reading a buffer's arrays gives the batches of its own ``sample``, from the same random numbers."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent.buffers.selection import ArraySource
from sb3_maxent.buffers.sources import Source
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

SPACES = {
    "box": (box(3), spaces.Box(np.float32([-1, 2]), np.float32([1, 2]))),
    "float64": (spaces.Box(-1, 1, (2, 2), np.float64), spaces.Box(-1, 1, (2, 2), np.float64)),
    "dict": (spaces.Dict(x=box(2), k=spaces.Discrete(3)), spaces.MultiDiscrete([2, 3])),
    "discrete": (spaces.Discrete(4), spaces.Discrete(3)),
}


def filled(name, n_envs=1, **kwargs):
    env = make_vec_env(lambda: SpacesEnv(*SPACES[name]), n_envs)
    policy = "MultiInputPolicy" if name == "dict" else "MlpPolicy"
    return tiny_model(env, policy=policy, gradient_steps=0, **kwargs).learn(70)


@pytest.mark.parametrize("kwargs", [{}, dict(n_steps=3), dict(optimize_memory_usage=True)], ids=str)
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("name", SPACES)
def test_the_batches_are_those_of_sample(name, n_envs, kwargs):
    model, results = filled(name, n_envs, **kwargs), []
    model.replay_buffer.dones[::3] = 1  # Terminations, beside the time limits
    direct = model._make_sources()["critic"]
    assert isinstance(direct, ArraySource)
    for source in (direct, Source(model.replay_buffer.sample, None, model._as_batch)):
        np.random.seed(0)
        results.append((source.draw(64)[:5], np.random.random()))
    th.testing.assert_close(*results, atol=0, rtol=0, check_dtype=name != "dict")


def test_a_sample_of_the_users_is_called():
    model = filled("box")
    model.replay_buffer.sample = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.train(1, 4)


@pytest.mark.parametrize("name", ["_normalize_obs", "_normalize_reward"])
def test_a_method_that_was_assigned_to_the_buffer_is_called(name):
    model, calls = tiny_model(), []
    setattr(model.replay_buffer, name, lambda values, _env: calls.append(1) or values)
    model.learn(18)
    assert calls
