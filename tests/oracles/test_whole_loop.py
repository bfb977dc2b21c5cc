"""With Q learned from experience, values and policies must reach the fixed points of the soft Bellman equation."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_maxent import SAC, SQL, ValueSAC
from tests.oracles.fitting import draws, learn, mean_soft_value
from tests.tasks import Bandit, ScalarLQR, TwoStates, box, peaks, shares

TWO_STATE_VALUES = [16.754785, 17.274991]
TWO_STATE_SWITCH_PROBABILITIES = [0.812781, 0.822272]


def cases(**named):
    return pytest.mark.parametrize(("algorithm", "kwargs"), named.values(), ids=named)


@cases(
    sql=(SQL, {}),
    sql_uniform=(SQL, {"value_estimator": "uniform"}),
    sql_fitted=(SQL, {"value_estimator": "fitted", "n_value_samples": 16}),
    sac=(SAC, {}),
    sac_redq=(SAC, {"n_target_critics": 2, "policy_delay": 2, "policy_kwargs": {"n_critics": 3, "layer_norm": True}}),
    value_sac=(ValueSAC, {}),
)
def test_constant_reward_with_a_time_limit(algorithm, kwargs):
    """Catches a missing log-volume or log N, a time limit taken for an ending, and a reward scale left in the results."""
    env = TimeLimit(Bandit(lambda action: 0.5, box(2), loops=True), 3)
    model = learn(algorithm, env, 600, gamma=0.8, ent_coef=1.0, reward_scale=2.0, **kwargs)
    value = (0.5 + 0.5 * 2 * math.log(2)) / (1 - 0.8)
    assert mean_soft_value(model, Bandit.OBS) == pytest.approx(value, rel=0.03)
    assert model.q_values(Bandit.OBS, draws(model, 100)).mean() == pytest.approx(0.5 + 0.8 * value, rel=0.03)


@pytest.mark.parametrize(
    ("algorithm", "residual"), [(SQL, False), (SAC, False), pytest.param(SAC, True, marks=pytest.mark.slow)]
)
def test_xqcs_critic_with_scaled_rewards_and_a_short_time_limit(algorithm, residual):
    """An episode's return is a third of Q, which must still fit between the atoms."""
    env = TimeLimit(Bandit(lambda action: 40.0, box(1), loops=True), 2)
    critic = {"batch_norm": True, "weight_projection": True, "n_atoms": 21, "residual": residual}
    model = learn(algorithm, env, 600, gamma=0.8, ent_coef=0.001, reward_scale="auto", rate=3e-2, policy_kwargs=critic)
    assert model.q_values(Bandit.OBS, draws(model, 100)).mean() == pytest.approx(40 / (1 - 0.8), rel=0.03)


@pytest.mark.parametrize("reward", [1e-4, 1e4])
def test_scaled_values_have_the_asked_size_whatever_the_rewards(reward):
    """The largest return is scaled to five times that size, and the results are in the env's units."""
    env = TimeLimit(Bandit(lambda action: reward, spaces.Discrete(2), loops=True), 2)
    model = learn(SQL, env, 400, gamma=0.5, ent_coef=0.001, reward_scale="AUTO_10", rate=3e-2)
    assert model.owners.replay.reward_factor * reward / (1 - 0.5) == pytest.approx(50, rel=0.02)
    assert model.q_values(Bandit.OBS, 0) == pytest.approx(reward / (1 - 0.5), rel=0.02)


@cases(
    sql=(SQL, {}),
    sql_double_dueling=(SQL, {"double_q": True, "policy_kwargs": {"dueling": True}}),
    sac=(SAC, {}),
    value_sac=(ValueSAC, {}),
)
def test_two_states_with_discrete_actions(algorithm, kwargs):
    model = learn(algorithm, TimeLimit(TwoStates(spaces.Discrete(2)), 10), 1000, gamma=0.9, ent_coef=1.0, tau=0.3, **kwargs)
    assert model.soft_value(TwoStates.OBSERVATIONS) == pytest.approx(TWO_STATE_VALUES, abs=0.02)
    assert np.exp(model.log_prob(TwoStates.OBSERVATIONS, [1, 0])) == pytest.approx(TWO_STATE_SWITCH_PROBABILITIES, abs=0.005)


@pytest.mark.slow
@cases(uniform=(SQL, {"value_estimator": "uniform", "n_value_samples": 64}), default=(SQL, {}))
def test_two_states_with_continuous_actions(algorithm, kwargs):
    """No network can follow Q's step at zero exactly, so the bounds are wider."""
    model = learn(algorithm, TimeLimit(TwoStates(box(1)), 10), 3000, gamma=0.9, ent_coef=1.0, **kwargs)
    values = [mean_soft_value(model, obs) for obs in TwoStates.OBSERVATIONS]
    assert values == pytest.approx(TWO_STATE_VALUES, rel=0.03)
    positive = (model.sample_actions(TwoStates.OBSERVATIONS, 10_000) >= 0).mean((1, 2))
    assert [positive[0], 1 - positive[1]] == pytest.approx(TWO_STATE_SWITCH_PROBABILITIES, abs=0.07)


@pytest.mark.parametrize("algorithm", [SQL, SAC])
@pytest.mark.parametrize(
    "space",
    [spaces.MultiDiscrete([3, 2], start=[-1, 4]), spaces.MultiBinary(9)],
    ids=["joint", "component-wise"],
)
def test_looping_state_with_several_discrete_components(algorithm, space):
    slopes = th.linspace(-1, 1, space.shape[0])
    env = TimeLimit(Bandit(lambda action: action.float() @ slopes, space, loops=True), 5)
    model = learn(algorithm, env, 800, gamma=0.5, ent_coef=0.5, tau=0.3, rate=1e-2)
    options = [[-1, 0, 1], [4, 5]] if isinstance(space, spaces.MultiDiscrete) else [[0, 1]] * 9
    logits = [slope * th.tensor(values) / 0.5 for slope, values in zip(slopes, options, strict=True)]
    value = 0.5 * sum(part.logsumexp(0).item() for part in logits) / (1 - 0.5)
    means = [(part.softmax(0) * th.tensor(values)).sum().item() for part, values in zip(logits, options, strict=True)]
    assert model.soft_value(Bandit.OBS) == pytest.approx(value, rel=0.01)
    assert draws(model).mean(0) == pytest.approx(means, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "kwargs", "shortfall"),
    [(SQL, {}, 0.5), (SQL, {"policy_kwargs": {"n_critics": 1}}, 0.25), (SAC, {}, 0.25)],
    ids=["sql", "sql-one-critic", "sac"],
)
def test_soft_lqr(algorithm, kwargs, shortfall):
    """
    An error in each backup adds up 1 / (1 - γ) = 10 times, and V may be off by 0.025 for each. SQL's two critics fit this Q to
    about 0.04, and the lower of them falls short by that much. So its default may be too low by 0.05 for each.
    """
    env = TimeLimit(ScalarLQR(), 3)
    model = learn(algorithm, env, 5000, gamma=0.9, ent_coef=0.5, net_arch=(64, 64), rate=3e-3, learning_starts=0, **kwargs)
    states = np.array([[-1.0], [0.0], [1.0]], np.float32)
    actions = model.sample_actions(states, 10_000)[..., 0]
    assert actions.mean(1) == pytest.approx(-0.588403 * states[:, 0], abs=0.05)
    assert actions.var(1) == pytest.approx(0.102899, rel=0.2)
    value_at_zero = -1.090322 - 0.5 * math.log(ScalarLQR.BOUND) / (1 - 0.9)
    errors = [mean_soft_value(model, state) for state in states] - (value_at_zero - 1.588403 * states[:, 0] ** 2)
    assert -shortfall < errors.min() and errors.max() < 0.25


@pytest.mark.slow
def test_default_sql_keeps_every_peak_of_a_bandit():
    centers = [[-0.6], [0.0], [0.6]]
    density = peaks(centers, [1 / 3] * 3)
    model = SQL("MlpPolicy", Bandit(lambda action: density(action).exp(), box(1)), seed=0, device="cpu").learn(8000)
    found = shares(draws(model), centers, radius=0.15)
    assert found.min() > 0.1 and found.sum() > 0.9
    action = model.predict(Bandit.OBS, deterministic=True)[0]
    assert np.abs(action - np.array(centers)).min() < 0.05


def learn_two_peaks(algorithm, policy, centers, **kwargs):
    """Return the share of actions near each peak. The reward's floor keeps its far tails from swamping the critic's loss."""
    log_density = peaks(centers, [0.3, 0.7])
    env = Bandit(lambda action: log_density(action).clamp(min=-6), box(len(centers[0])))
    model = learn(algorithm, env, 600, policy, 1e-2, (64, 64), gradient_steps=4, ent_coef=1.0, **kwargs)
    return shares(draws(model), centers)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [SAC, ValueSAC])
def test_sixteen_components_with_several_updates_per_step(algorithm):
    found = learn_two_peaks(
        algorithm, "GMMPolicy", [[-0.5], [0.5]], policy_kwargs={"n_components": 16}, batch_size=64, learning_starts=500
    )
    assert found == pytest.approx([0.3, 0.7], abs=0.05)


@pytest.mark.slow
def test_flow_keeps_both_peaks_of_a_learned_q():
    found = learn_two_peaks(SAC, "LatentSpacePolicy", [[-0.5, -0.5], [0.5, 0.5]], batch_size=256, learning_starts=2000)
    assert found.min() > 0.1 and found.sum() > 0.85
