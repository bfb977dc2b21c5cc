"""CEM's draws, scores and refits, against closed forms."""

from statistics import NormalDist

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import CEM, NonFiniteError
from sb3_maxent.baselines import cem
from sb3_maxent.baselines.cem_policy import CEMPolicy
from tests.tasks import Bandit, box, flat

LINEAR = dict(policy_kwargs=dict(net_arch=[]), seed=0, device="cpu")


class Countdown(gym.Env):
    """Pays the action at each step, for 1 + floor(|first action|) steps. It observes 1, so a linear policy plays w + b."""

    observation_space, action_space = box(1), box(1, 1e3)

    def reset(self, *, seed=None, options=None):
        self.steps_left = None
        return Bandit.OBS, {}

    def step(self, action):
        self.steps_left = int(abs(action[0])) if self.steps_left is None else self.steps_left - 1
        return Bandit.OBS, float(action[0]), self.steps_left == 0, False, {}


def bandits(reward, n_envs):
    return DummyVecEnv([lambda: Bandit(reward, box(1, 1e3))] * n_envs)


@pytest.mark.parametrize("action_space", [box(3, 2.0), spaces.Discrete(5, start=-2)])
def test_the_population_acts_as_each_member_would(action_space):
    policy = CEMPolicy(box(4), action_space, net_arch=[6, 5])
    population, observations = th.randn(20, len(policy.weights)), th.randn(20, 4)
    together = policy.act(observations, population)
    for weights, observation, action in zip(population, observations, together, strict=True):
        policy.load_from_vector(weights.numpy())
        np.testing.assert_allclose(policy.predict(observation.numpy())[0], action, atol=1e-5)
    assert len(together.unique()) > 2


@pytest.mark.parametrize("n_envs", [1, 5, 16])
def test_each_candidate_gets_the_raw_return_of_one_whole_episode(n_envs, monkeypatch):
    env = VecNormalize(make_vec_env(Countdown, n_envs), norm_obs=False)
    model = CEM("MlpPolicy", env, population_size=12, initial_std=3, **LINEAR)
    generations = []
    refit = model._refit
    monkeypatch.setattr(model, "_refit", lambda *generation: (generations.append(generation), refit(*generation)))
    model.learn(1).learn(1, reset_num_timesteps=False)

    assert len(generations) == 2 and len(model.ep_info_buffer) == 24
    for population, returns in generations:
        actions = population.sum(1).numpy()
        np.testing.assert_allclose(returns, actions * (1 + np.floor(abs(actions))), rtol=1e-5)
    elites = population[np.argsort(returns)[-2:]].numpy()
    np.testing.assert_allclose(model.policy.weights, elites.mean(0), rtol=1e-5)
    np.testing.assert_allclose(model.variance, elites.var(0), rtol=1e-4)


def test_one_generation_gives_the_moments_of_a_truncated_gaussian():
    env = bandits(lambda action: action.sum(), 100)
    model = CEM("MlpPolicy", env, population_size=5000, elite_fraction=0.2, initial_std=3, extra_std=4, **LINEAR)
    start = model.policy.weights
    model.learn(1)
    # Both weights have a std of 5. Selection truncates their sum at its 80th percentile, and leaves their difference alone.
    cut = NormalDist().inv_cdf(0.8)
    hazard = NormalDist().pdf(cut) / 0.2
    np.testing.assert_allclose(model.policy.weights - start, 5 * hazard / np.sqrt(2), rtol=0.07)
    np.testing.assert_allclose(model.variance, 25 * (1 + (1 + cut * hazard - hazard**2)) / 2, rtol=0.12)


@pytest.mark.parametrize(("generation", "variance"), [(0, 1 + 4), (1, 1 + 3), (4, 1), (9, 1)])
def test_the_extra_variance_falls_linearly_to_zero(generation, variance):
    model = CEM("MlpPolicy", bandits(flat, 1), population_size=20_000, extra_std=2, extra_decay_generations=4, **LINEAR)
    model._n_updates = generation
    np.testing.assert_allclose(model._draw_population().var(0), variance, rtol=0.04)


def test_it_finds_the_best_action():
    env = bandits(lambda action: -((action - 2.5) ** 2).sum(), 20)
    model = CEM("MlpPolicy", env, population_size=40, extra_std=0.5, extra_decay_generations=8, **LINEAR).learn(600)
    assert model.predict(Bandit.OBS)[0] == pytest.approx(2.5, abs=0.02)


def test_an_endless_episode_is_named(monkeypatch):
    monkeypatch.setattr(cem, "LONGEST_EPISODE", 20)
    with pytest.raises(ValueError, match="TimeLimit"):
        CEM("MlpPolicy", Bandit(flat, box(1), loops=True)).learn(1)


def test_an_overflowing_search_stops():
    with pytest.raises(NonFiniteError, match=r"weights.*initial_std"):
        CEM("MlpPolicy", "CartPole-v1", initial_std=1e30).learn(1)
