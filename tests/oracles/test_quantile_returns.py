"""Quantile critics, on a chain of two steps whose distributions of returns are known."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from sb3_maxent import SAC, SQL
from tests.oracles.fitting import learn, mean_soft_value
from tests.tasks import box

GAMMA, SPAN, SURE = 0.8, 20.0, 8.0
FIRST, SECOND = np.eye(2, dtype=np.float32)
GAMBLE = SPAN * np.linspace(0.001, 0.999, 500)
pytestmark = [pytest.mark.slow, pytest.mark.parametrize(("algorithm", "seed"), [(SAC, 0), (SAC, 1), (SQL, 2)])]


class LateGamble(gym.Env):
    """The first step pays nothing. The second pays evenly from 0 to ``SPAN``, but the discrete action 1 pays ``SURE``."""

    def __init__(self, action_space):
        self.action_space, self.observation_space, self.share = action_space, box(2), 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.has_moved = False
        return FIRST, {}

    def step(self, action):
        if not self.has_moved:
            self.has_moved = True
            return SECOND, 0.0, False, False, {}
        if isinstance(self.action_space, spaces.Discrete) and action == 1:
            return SECOND, SURE, True, False, {}
        # Steps of the golden ratio cover the interval far more evenly than draws would.
        self.share = (self.share + 0.6180339887) % 1
        return SECOND, SPAN * self.share, True, False, {}


def huber_quantiles(returns, fractions, probs=1.0):
    """Where the expected quantile Huber loss is lowest. That is within 1 of the quantile."""

    def slope(quantile, fraction):
        return np.sum(probs * np.abs(fraction - (returns < quantile)) * np.clip(returns - quantile, -1, 1))

    return np.array([brentq(slope, -100, 100, args=(fraction,)) for fraction in fractions])


def test_the_first_step_gets_the_truncated_return_of_the_second(algorithm, seed):
    """Q ignores the action, so the policy is uniform and the bonus is α log 2. The gamble's quantiles are ½ + τ (SPAN - 1)."""
    ent_coef, fractions = 3.0, np.linspace(0.1, 0.9, 5)
    policy_kwargs = dict(n_quantiles=5, top_quantiles_to_drop_per_net=2)
    settings = dict(gamma=GAMMA, ent_coef=ent_coef, reward_scale=1, learning_starts=2000, policy_delay=2, seed=seed)
    model = learn(algorithm, LateGamble(box(1)), 800, rate=2e-2, net_arch=[64], policy_kwargs=policy_kwargs, **settings)
    with th.no_grad():
        features = model.critic.features(th.eye(2))
        first, second = model.critic.outputs(features, th.linspace(-0.9, 0.9, 9).expand(2, 9)[..., None]).mean((0, 2))
    gamble = 0.5 + fractions * (SPAN - 1)
    soft_returns = gamble[:3] + ent_coef * np.log(2)
    assert second.numpy() == pytest.approx(gamble, abs=0.4)
    assert mean_soft_value(model, SECOND) == pytest.approx(soft_returns.mean(), abs=0.3)
    assert first.numpy() == pytest.approx(huber_quantiles(GAMMA * soft_returns, fractions), abs=0.5)


def test_the_first_step_gets_the_mixture_over_the_second_steps_actions(algorithm, seed):
    ent_coef, q_values, fractions = 4.0, np.array([SPAN / 2, SURE]), [0.1, 0.25, 0.55, 0.8, 0.9]
    settings = dict(gamma=GAMMA, ent_coef=ent_coef, reward_scale=1, learning_starts=1000, seed=seed)
    model = learn(
        algorithm,
        LateGamble(spaces.Discrete(2)),
        2000,
        rate=2e-2,
        net_arch=[64],
        policy_kwargs=dict(n_quantiles=8),
        **settings,
    )
    value, policy = ent_coef * logsumexp(q_values / ent_coef), softmax(q_values / ent_coef)
    assert model.q_values(SECOND, [0, 1]) == pytest.approx(q_values, abs=0.3)
    assert model.soft_value(SECOND) == pytest.approx(value, abs=0.3)
    assert model.q_values(FIRST, [0, 1]) == pytest.approx(GAMMA * value, abs=0.3)

    with th.no_grad():
        first, second = model.critic.quantiles(model.critic.features(th.eye(2)), th.tensor(fractions)).mean(0).numpy()
    soft_returns = np.stack([GAMBLE, np.full_like(GAMBLE, SURE)]) - ent_coef * np.log(policy)[:, None]
    assert second[0] == pytest.approx(huber_quantiles(GAMBLE, fractions), abs=0.7)
    assert second[1] == pytest.approx(SURE, abs=0.3)
    assert first.mean(0) == pytest.approx(huber_quantiles(GAMMA * soft_returns, fractions, policy[:, None]), abs=0.7)
