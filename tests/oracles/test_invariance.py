"""Under the recipe, learning depends neither on the task's units nor on what the entropy would pay for an episode's length."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.optimize import brentq
from scipy.stats import entropy

from sb3_maxent import SAC, SQL
from tests.oracles.fitting import learn
from tests.saving.runs import tiny_model
from tests.tasks import Bandit, SpacesEnv, box

both = pytest.mark.parametrize("algorithm", [SAC, SQL])
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def in_other_units(env_id, reward_factor=1.0, factor=1.0, shift=0.0):
    env = gym.wrappers.TransformReward(gym.make(env_id, max_episode_steps=25), lambda reward: reward_factor * reward)
    space = spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    return gym.wrappers.TransformObservation(env, lambda obs: factor * obs.astype(np.float64) + shift, space)


def learned_values(algorithm, env_id, seed, recipe, reward_factor=1.0, factor=1.0, shift=0.0):
    """Q after 50 updates, in the task's own units. Rounding grows with each update, so a longer run could differ by chance."""
    env = in_other_units(env_id, reward_factor, factor, shift)
    settings = dict(recipe=recipe, learning_starts=200, buffer_size=400, seed=seed, device="cpu")
    model = algorithm("MlpPolicy", env, **settings).learn(300 if recipe else 210)
    obs = np.random.default_rng(0).normal(scale=0.1, size=(64, *env.observation_space.shape))
    return model.q_values(factor * obs + shift, np.zeros((64, *env.action_space.shape), int)) / reward_factor


@both
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_units_change_nothing(algorithm, env_id, seed):
    expected = learned_values(algorithm, env_id, seed, recipe=True)
    for units in (dict(reward_factor=1000), dict(reward_factor=0.001), dict(factor=300, shift=-2000)):
        assert learned_values(algorithm, env_id, seed, True, **units) == pytest.approx(expected, rel=0.02), units


@pytest.mark.parametrize("units", [dict(reward_factor=1000), dict(factor=300, shift=-2000)], ids=str)
def test_without_the_recipe_they_do(units):
    expected = learned_values(SAC, "Pendulum-v1", 0, recipe=False)
    assert learned_values(SAC, "Pendulum-v1", 0, False, **units) != pytest.approx(expected, rel=0.5)


@both
@pytest.mark.parametrize("actions", [box(2), spaces.Discrete(3), spaces.Dict(k=spaces.Discrete(2), x=box(1))], ids=str)
def test_the_bonuses_of_a_batch_add_up_to_nothing_and_keep_their_differences(algorithm, actions):
    settings = dict(recipe=True, ent_coef="auto_0.3", learning_rate=0.01, gamma=0.9, train_freq=1)
    model = tiny_model(SpacesEnv(box(2), actions), algorithm, **settings).learn(26)
    batch = model._make_sources()["critic"].draw(64)._replace(discounts=th.linspace(-1, 1, 64).relu())

    def next_values(backup_entropy):
        model.backup_entropy = backup_entropy
        th.manual_seed(0)
        with th.no_grad():
            return model.assemble_learner().value(batch, th.tensor(2.0)).values

    centered, whole, plain = map(next_values, ("auto", True, False))
    assert abs(float(batch.discounts @ (whole - plain))) > 1
    assert float(batch.discounts @ (centered - plain)) == pytest.approx(0, abs=1e-3)
    assert float((whole - centered).std()) < 1e-5 < float((centered - plain).std())
    model.ent_coef = 2.0
    assert next_values("auto").equal(next_values(True))


class StayOrLeave(Bandit):
    """Leaving pays 1 and ends the episode. Staying pays nothing."""

    def step(self, action):
        return self.OBS, float(action), bool(action), False, {}


@both
@pytest.mark.parametrize("seed", SEEDS)
def test_staying_is_worth_only_the_reward_that_comes_later(algorithm, seed):
    """The target entropy sets the share p that leaves. So Q(stay) = γ (p + (1 - p) Q(stay)). A whole bonus would add 0.15."""
    gamma, target = 0.6, 0.6
    leaves = brentq(lambda share: entropy([share, 1 - share]) - target, 0.5, 1)
    settings = dict(recipe=True, gamma=gamma, target_entropy=target, n_steps=1, rate=0.04, batch_size=32, seed=seed)
    model = learn(algorithm, StayOrLeave(None, spaces.Discrete(2)), 700, net_arch=[16], **settings)
    assert model.q_values(Bandit.OBS, [0, 1]) == pytest.approx([gamma * leaves / (1 - gamma * (1 - leaves)), 1], abs=0.02)


@both
@pytest.mark.parametrize("seed", SEEDS)
def test_a_temperature_that_is_fixed_later_finds_room_on_the_atoms(algorithm, seed):
    """Q(stay) = γ α log(exp(Q(stay) / α) + exp(1 / α)) is near 10, and the rewards alone would end the atoms below 3."""
    gamma, alpha = 0.6, 15.0
    stay = brentq(lambda q: gamma * alpha * np.logaddexp(q / alpha, 1 / alpha) - q, 0, 100)
    settings = dict(
        recipe=True, gamma=gamma, rate=0.04, batch_size=32, seed=seed, net_arch=[16], policy_kwargs=dict(n_atoms=51)
    )
    model = learn(algorithm, StayOrLeave(None, spaces.Discrete(2)), 50, **settings)
    model.ent_coef = alpha
    assert model.learn(700).q_values(Bandit.OBS, [0, 1]) == pytest.approx([stay, 1], abs=0.4)
