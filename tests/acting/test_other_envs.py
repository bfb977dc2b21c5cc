"""As in SB3, ``collect_rollouts`` takes other envs than the model's, and another buffer."""

import numpy as np
import pytest
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from tests.saving.runs import tiny_model


@pytest.mark.parametrize("learning_starts", [0, 100], ids=["smoothed", "warm-up"])
def test_each_of_more_envs_than_the_models_explores_on_its_own(learning_starts):
    model, envs = tiny_model(action_smoothing=0.5), make_vec_env("Pendulum-v1", 3)
    buffer = ReplayBuffer(30, envs.observation_space, envs.action_space, n_envs=3)
    _, callback = model._setup_learn(1)
    model._last_obs = np.repeat(envs.reset()[:1], 3, axis=0)
    model.collect_rollouts(envs, callback, TrainFreq(1, TrainFrequencyUnit.STEP), buffer, learning_starts=learning_starts)
    assert len(np.unique(buffer.actions[0])) == 3
