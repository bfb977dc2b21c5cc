"""VDS's mathematics, against closed forms."""

import math

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_maxent.functional.values import goal_probabilities
from sb3_maxent.networks.fourier import FourierExtractor
from tests.algorithms.goal_runs import HORIZON, Line, tiny_vds
from tests.oracles.fitting import take_step

START = {key: np.zeros(1) for key in ("observation", "achieved_goal", "desired_goal")}
GOALS = np.array([[1.0], [2.0], [3.0]])
GOAL, ACTION = 1, 3  # the inputs are the achieved goal, the desired goal, the observation and the action


def linear_vds(env=None, **kwargs):
    """A model with one stored episode, no update, and networks without hidden layers."""
    return tiny_vds(env, policy_kwargs=dict(net_arch=[]), learning_starts=100, gamma=0.9, **kwargs).learn(HORIZON)


def make_linear(networks, biases, column=GOAL, slopes=(0, 0, 0)):
    for network, bias, slope in zip(networks, biases, slopes, strict=True):
        [layer] = network.qf0
        nn.init.zeros_(layer.weight)
        layer.weight.data[0, column], layer.bias.data[0] = slope, bias


@pytest.mark.parametrize(
    ("measure", "weights"),
    [
        ("std", [0, 1, 2]),
        ("variance", [0, 1, 4]),
        ("tanh_variance", [0, math.tanh(1), math.tanh(4)]),
        ("exp_std", [1, math.e, math.e**2]),
    ],
)
def test_probabilities(measure, weights):
    values = th.tensor([[5.0, -1.0, -7.0], [5.0, -3.0, -3.0]])
    np.testing.assert_allclose(goal_probabilities(values, measure), np.divide(weights, sum(weights)))
    np.testing.assert_allclose(goal_probabilities(th.ones(3, 4), measure), 0.25)
    assert goal_probabilities(1e4 * values, measure).sum() == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(("measure", "shares"), [("std", [1 / 6, 2 / 6, 3 / 6]), ("variance", [1 / 14, 4 / 14, 9 / 14])])
def test_goals_are_drawn_in_proportion_to_the_disagreement(measure, shares):
    model = linear_vds(disagreement=measure)
    make_linear(model.ensemble.members, [-5, -5, -5], slopes=[-1, 0, 1])
    drawn = [model._choose_goal(0, START)[0] for _ in range(400)]
    np.testing.assert_allclose([drawn.count(goal) / 400 for goal in (1, 2, 3)], shares, atol=0.06)


def test_the_reward_scale_does_not_change_the_curriculum(monkeypatch):
    model, seen = linear_vds(disagreement="exp_std", reward_scale=0.01), []
    make_linear(model.ensemble.members, [-0.05] * 3, slopes=[-0.01, 0, 0.01])
    monkeypatch.setattr(np.random, "choice", lambda n, p: seen.append(p) or 0)
    model._choose_goal(0, START)
    assert seen[0].max() / seen[0].min() == pytest.approx(math.exp(2 * math.sqrt(2 / 3)), rel=1e-4)


@pytest.mark.parametrize(("reward", "clipped"), [(-1.0, [-10, -4, 0]), (0.5, [0, 0, 5])])
def test_values_are_clipped_to_what_the_rewards_allow(reward, clipped):
    model = linear_vds(Line(rewards=(reward, reward)), reward_scale=2.0)
    make_linear(model.ensemble.members, [-60, -8, 60])
    np.testing.assert_allclose(model.ensemble_values(START, GOALS)[:, 0], clipped, rtol=1e-6)


def test_values_are_of_normalized_goals_and_in_the_envs_reward_units():
    env = VecNormalize(make_vec_env(lambda: Line(rewards=(-1.0, -1.0))))
    model = linear_vds(env)
    env.obs_rms["desired_goal"].mean[:], env.obs_rms["desired_goal"].var[:], env.ret_rms.var = 4, 4, np.array(9.0)
    make_linear(model.ensemble.members, [0, -100, 0], slopes=[1, 0, 0])
    np.testing.assert_allclose(model.ensemble_values(START, GOALS), [[-4.5, -3, -1.5], [-10] * 3, [0] * 3], rtol=1e-5)


def test_values_are_of_the_deterministic_action():
    model = linear_vds()
    make_linear(model.ensemble.members, [-5, -5, -5], ACTION, slopes=[1, 1, 1])
    actions = [model.predict({**START, "desired_goal": goal}, deterministic=True)[0][0] for goal in GOALS]
    np.testing.assert_allclose(model.ensemble_values(START, GOALS)[0], np.array(actions) - 5, rtol=1e-6)


def update_ensemble(model, batch_size):
    return take_step(model, "ensemble", model._make_sources()["ensemble"].draw(batch_size))


@pytest.mark.parametrize("terminates", [False, True])
def test_each_member_regresses_on_its_own_minibatch_and_target(terminates, monkeypatch):
    model = linear_vds(Line(terminates=terminates), ent_coef=10.0, tau=0.5)
    samples = model.replay_buffer.sample(3 * 16)
    monkeypatch.setattr(model.replay_buffer, "sample_shuffled", lambda n, env: samples if n == 3 * 16 else None)
    online, lagging = np.array([-1.0, -2.0, -3.0]), np.array([-4.0, -30.0, 9.0])
    make_linear(model.ensemble.members, online)
    make_linear(model.ensemble.targets, lagging, ACTION, slopes=[1, 1, 1])
    next_actions = model.policy(samples.next_observations, deterministic=True).detach()
    rewards, dones, next_actions = (part.numpy().reshape(3, 16) for part in (samples.rewards, samples.dones, next_actions))
    assert dones.any() == terminates
    errors = online[:, None] - np.clip(rewards + 0.9 * (1 - dones) * (lagging[:, None] + next_actions), -10, 0)

    assert update_ensemble(model, 16)["ensemble_loss"].item() == pytest.approx(np.square(errors).mean(), rel=1e-5)
    biases = [member.qf0[0].bias for member in model.ensemble.members]
    np.testing.assert_allclose([bias.grad.item() for bias in biases], 2 * errors.mean(1), rtol=1e-5)
    # One move stands for the two that the critics' targets make in the meantime.
    moved = [target.qf0[0].bias.item() for target in model.ensemble.targets]
    np.testing.assert_allclose(moved, 0.25 * lagging + 0.75 * np.array([bias.item() for bias in biases]), atol=1e-5)


@pytest.mark.parametrize(("options", "share"), [({}, 0.2), ({"ensemble_hindsight": False}, 1.0)])
def test_every_member_gets_the_same_share_of_pursued_goals(options, share):
    batch = linear_vds(**options)._make_sources()["ensemble"].draw(2000)
    is_pursued = th.isin(batch.observations["desired_goal"], th.tensor(GOALS)).view(3, 2000)
    np.testing.assert_allclose(is_pursued.double().mean(1), share, atol=0.03)


@pytest.mark.slow
def test_the_ensemble_learns_the_return_of_the_pursued_goals():
    # Every pursued step earns -1, where hindsight would mostly give 0, and the temperature must add nothing.
    env = Line(rewards=(-1.0, 0.0))
    env.sample_goals = lambda n: np.full((n, 1), 8.0)
    settings = dict(gamma=0.5, tau=0.2, learning_rate=0.01, learning_starts=1000, ent_coef=5.0)
    model = tiny_vds(env, ensemble_hindsight=False, **settings).learn(150)
    for _ in range(250):
        update_ensemble(model, 32)
    np.testing.assert_allclose(model.ensemble_values(START, [[8.0]]), -2, atol=0.1)


def test_fourier_features():
    extractor = FourierExtractor(Line().observation_space, n_octaves=2, keys=["desired_goal"])
    features = extractor({"observation": th.ones(1, 1), "desired_goal": th.full((1, 1), 0.25)})
    assert extractor.features_dim == 5
    np.testing.assert_allclose(features, [[0.25, 0.5**0.5, 1, 0.5**0.5, 0]], atol=1e-6)
    with pytest.raises(ValueError, match="Did you mean 'desired_goal'"):
        FourierExtractor(Line().observation_space, keys=["desired"])
