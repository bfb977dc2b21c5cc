"""Action noise and smoothing."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

from sb3_maxent import SAC, SQL
from sb3_maxent.acting.noise import next_noise
from tests.algorithms.small_models import tiny
from tests.tasks import Bandit, SpacesEnv, box, flat


def test_action_noise_reaches_the_env_and_the_buffer_but_not_a_constant_axis():
    env = SpacesEnv(box(1), spaces.Box(np.float32([[0, 2]]), np.float32([[10, 2]])))
    model = tiny(SAC, env, action_noise=NormalActionNoise(np.full(2, 9.0), np.zeros(2))).learn(15)
    assert (model.replay_buffer.actions[:15, 0, 0] == 1).all()
    assert (model.replay_buffer.rewards[:15] == 12).all()


@pytest.mark.parametrize(
    ("algorithm", "policy"), [(SQL, "MlpPolicy"), (SAC, "MlpPolicy"), (SAC, "GMMPolicy"), (SAC, "LatentSpacePolicy")]
)
def test_smoothing_correlates_actions_and_keeps_their_law(algorithm, policy):
    env = make_vec_env(lambda: Bandit(flat, box(1), loops=True), 50)
    model = tiny(algorithm, env, policy, action_smoothing=0.8, gradient_steps=0, learning_starts=0, buffer_size=10_000)
    actions = model.learn(10_000).replay_buffer.actions[..., 0]
    quantiles = [np.quantile(draws, [0.1, 0.5, 0.9]) for draws in (actions, model.sample_actions(Bandit.OBS, 10_000))]
    assert quantiles[0] == pytest.approx(quantiles[1], abs=0.08)
    # No function of Gaussian noise is more correlated than the noise itself.
    assert 0.6 < np.corrcoef(actions[1:].ravel(), actions[:-1].ravel())[0, 1] < 0.82


def test_smoothed_noise_has_unit_variance_from_the_start_and_geometric_correlation():
    steps = [None]
    for _ in range(6):
        steps.append(next_noise(steps[-1], (1, 40_000), 0.9))
    noise = np.concatenate(steps[1:])
    assert noise.var(1) == pytest.approx(1, abs=0.03)
    assert np.corrcoef(noise)[0] == pytest.approx(0.9 ** np.arange(6), abs=0.02)


def test_full_smoothing_draws_one_noise_per_episode():
    env = gym.wrappers.TimeLimit(Bandit(flat, box(1), loops=True), 4)
    model = tiny(SAC, env, action_smoothing=1.0, gradient_steps=0, learning_starts=0).learn(12)
    episodes = model.replay_buffer.actions[:12].reshape(3, 4)
    assert (episodes == episodes[:, :1]).all() and len(set(episodes[:, 0])) == 3
