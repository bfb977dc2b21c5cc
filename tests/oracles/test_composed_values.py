"""Parents whose critics are set to exact soft Q-functions must compose to the known answers."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from scipy.special import logsumexp, softmax
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import SAC, SQL, compose
from tests.tasks import Bandit, SpacesEnv, TwoStates, box, flat

OTHER_REWARDS = np.eye(2)
CORRECTION = [[1.629074, 1.635651]] * 2
CORRECTED_Q = [[12.320257, 12.547773], [12.820257, 12.547773]]
STATES = np.linspace(4, 6, 5, dtype=np.float32)[:, None]


class Square(th.nn.Module):
    def forward(self, values):
        return values**2


def fill(layer, weight, bias):
    layer.weight.data.copy_(th.tensor(weight))
    layer.bias.data.copy_(th.tensor(bias))


def set_parabola(model, height, slope, intercept):
    """Q = -height (a - slope · s - intercept)², in the networks' units. The second critic is higher, and must be ignored."""
    for offset, network in enumerate(model.critic.q_networks):
        fill(network[0], [[-slope, 1.0]], [-intercept])
        fill(network[2], [[-height]], [float(offset)])


def parabolic(algorithm, env, **kwargs):
    networks = dict(net_arch=dict(pi=[], qf=[1]), activation_fn=Square, layer_norm=False)
    return algorithm("MlpPolicy", env, policy_kwargs=networks, buffer_size=100, seed=0, device="cpu", **kwargs)


def gaussian_parents(algorithm):
    """
    Their policies are N(0.2 (s - 5), 0.1²) and N(0.3, 0.2²). In the environment's units their temperatures are 0.5 and 6,
    so their rewards are -25 (a - 0.2 (s - 5))² and -75 (a - 0.3)².
    """
    env = VecNormalize(DummyVecEnv([lambda: SpacesEnv(box(1, 10), box(1))]), training=False)
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = 5.0, 4.0, 100.0
    first = parabolic(algorithm, env, ent_coef=0.05)
    set_parabola(first, 25 / 10, slope=0.4, intercept=0.0)
    second = parabolic(SAC, SpacesEnv(box(1, 10), box(1)), ent_coef="auto_3", reward_scale=0.5)
    set_parabola(second, 75 * 0.5, slope=0.0, intercept=0.3)
    return first, second


def fitted(parents, weights=None, steps=0, **kwargs):
    networks = dict(net_arch=[32, 32], activation_fn=th.nn.ReLU)
    return compose(parents, weights, steps, policy_kwargs=networks, learning_rate=1e-2, batch_size=64, seed=0, **kwargs)


@pytest.mark.parametrize(
    ("algorithm", "weights", "steps"),
    [
        (SAC, None, 400),
        pytest.param(SAC, (1, 1), 400, marks=pytest.mark.slow),
        pytest.param(SQL, (0.2, 0.8), 800, marks=pytest.mark.slow),
    ],
)
def test_gaussians_with_different_temperatures_scales_and_normalization(algorithm, weights, steps):
    model = fitted(gaussian_parents(algorithm), weights, steps, observations=STATES)
    precisions = np.multiply(weights or 0.5, [0.1**-2, 0.2**-2])
    means = (precisions[0] * 0.2 * (STATES - 5) + precisions[1] * 0.3) / precisions.sum()
    actions = model.sample_actions(STATES, 5000)
    np.testing.assert_allclose(actions.mean(1), means, atol=0.015)
    np.testing.assert_allclose(actions.std(1), precisions.sum() ** -0.5, rtol=0.1)
    np.testing.assert_allclose(model.predict(STATES, deterministic=True)[0], means, atol=0.03)

    temperature = 1 / np.dot(weights or (0.5, 0.5), [1 / 0.5, 1 / 6])
    best_values = model.q_values(STATES, means) + temperature * 0.5 * math.log(2 * math.pi / precisions.sum())
    np.testing.assert_allclose(model.soft_value(STATES, 2000), best_values, atol=0.1 * temperature)


@pytest.mark.parametrize("order", [1, -1])
def test_q_is_an_average_of_the_rewards_in_the_environments_units(order):
    model = fitted(gaussian_parents(SAC)[::order])
    actions = np.linspace(-1, 1, 5, dtype=np.float32)[:, None]
    rewards = -25 * (actions - 0.2 * (STATES - 5)) ** 2, -75 * (actions - 0.3) ** 2
    expected = np.average(rewards, axis=0, weights=[1 / 0.5, 1 / 6])
    np.testing.assert_allclose(model.q_values(STATES, actions), expected[:, 0], rtol=1e-4)


def test_composing_in_two_rounds_gives_what_one_round_does():
    first, second = gaussian_parents(SAC)
    nested, at_once = fitted([fitted([first, second]), second]), fitted([first, second], (0.25, 0.75))
    actions = np.linspace(-1, 1, 5, dtype=np.float32)[:, None]
    np.testing.assert_allclose(nested.q_values(STATES, actions), at_once.q_values(STATES, actions), rtol=1e-4)


def soft_q_table(rewards, gamma=0.9):
    q_values = np.zeros((2, 2))
    for _ in range(300):
        q_values = rewards + gamma * logsumexp(q_values, axis=1)
    return q_values


def tabular(rewards, scale, **kwargs):
    """Its episodes are cut after three steps, and its replay comes from the random warm-up alone."""
    env = TimeLimit(TwoStates(spaces.Discrete(2)), 3)
    settings = dict(gamma=0.9, ent_coef=scale, reward_scale=scale, buffer_size=100, seed=0, device="cpu", **kwargs)
    model = SQL("MlpPolicy", env, policy_kwargs=dict(net_arch=[], normalize_observations=False), **settings).learn(60)
    for network in model.critic.q_networks:
        fill(network[0], scale * soft_q_table(rewards).T, [0.0, 0.0])
    return model


def q_table(model):
    return model.q_values(TwoStates.OBSERVATIONS, [[0, 1], [0, 1]])


def test_exact_soft_q_learning_takes_the_softmax_of_the_mean():
    model = compose([tabular(TwoStates.REWARDS, 0.5), tabular(OTHER_REWARDS, 4.0)])
    mean = np.add(CORRECTED_Q, CORRECTION)
    np.testing.assert_allclose(q_table(model), mean, atol=1e-4)
    np.testing.assert_allclose(model.soft_value(TwoStates.OBSERVATIONS), logsumexp(mean, axis=1), atol=1e-4)
    np.testing.assert_allclose(np.exp(model.log_prob(TwoStates.OBSERVATIONS, [[0, 1], [0, 1]])), softmax(mean, 1), atol=1e-4)


@pytest.mark.parametrize("weights", [None, pytest.param((0.8, 0.2), marks=pytest.mark.slow)])
def test_divergence_correction_gives_the_q_function_of_the_weighted_reward(weights):
    parents = [tabular(TwoStates.REWARDS, 0.5, n_steps=2, optimize_memory_usage=True), tabular(OTHER_REWARDS, 4.0)]
    settings = dict(tau=1.0, learning_rate=0.03, batch_size=32, seed=0)
    model = compose(parents, weights, 600, divergence_correction=True, **settings)
    if weights is None:
        np.testing.assert_allclose(q_table(model), CORRECTED_Q, atol=1e-3)
        np.testing.assert_allclose(q_table(compose(parents)) - q_table(model), CORRECTION, atol=1e-3)
    else:
        np.testing.assert_allclose(q_table(model), soft_q_table(0.8 * TwoStates.REWARDS + 0.2 * OTHER_REWARDS), atol=1e-3)


@pytest.mark.slow
def test_divergence_correction_can_change_the_discount():
    settings = dict(tau=1.0, learning_rate=0.1, batch_size=32, seed=0, gamma=0.5)
    model = compose([tabular(TwoStates.REWARDS, 1.0)], None, 600, divergence_correction=True, **settings)
    np.testing.assert_allclose(q_table(model), soft_q_table(TwoStates.REWARDS, 0.5), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("loops", [True, False])
def test_divergence_correction_of_gaussians_counts_only_the_steps_that_follow(loops):
    parents = []
    for mean in (-0.1, 0.1):
        parent = parabolic(SAC, Bandit(flat, box(1), loops), ent_coef=2.0, gamma=0.5).learn(100)
        set_parabola(parent, 2.0 / (2 * 0.1**2), slope=0.0, intercept=mean)
        fill(parent.actor.mu, [[0.0]], [mean])
        fill(parent.actor.log_std, [[0.0]], [math.log(0.1)])
        parents.append(parent)
    model = fitted(parents, steps=500, divergence_correction=True, tau=0.1)
    # -ent_coef log ∫ √(π₁ π₂) for each further step, whose discounts add up to 1.
    correction = 2.0 * 0.2**2 / (8 * 0.1**2) if loops else 0.0
    actions = np.array([[-0.2], [0.0], [0.2]])
    difference = fitted(parents).q_values(Bandit.OBS, actions) - model.q_values(Bandit.OBS, actions)
    np.testing.assert_allclose(difference, correction, atol=0.05)
