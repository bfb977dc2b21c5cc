"""
Default SQL keeps every mode, with the right weights and the right value.

Every Q here is a log density, so the exact soft value is 0. The tolerance for it is 0.15 nats: a pool of 20 actions falls
short by about half the relative variance of its mean weight, which is up to 0.1 where only a few of them carry the weight.
"""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from scipy import linalg

from sb3_maxent import SQL
from sb3_maxent.learning.batch import Batch
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import draws, fit_actor, learn, mean_soft_value, refit_actor, take_step
from tests.tasks import Bandit, box, correlated_gaussian, peaks, shares

CORNERS = (0.45 * linalg.hadamard(8)[:, 1:7]).tolist()
# Name -> centers, weights, widths, and the radius that holds a peak
PEAKS = {
    "1d-3": ([[-0.6], [0.0], [0.6]], [0.1, 0.3, 0.6], [0.08, 0.04, 0.06], 0.3),
    "2d-4": ([[0.6, 0.5], [0.5, -0.6], [-0.5, 0.6], [-0.6, -0.5]], [0.1, 0.2, 0.3, 0.4], [0.1, 0.06, 0.11, 0.08], 0.45),
    "6d-2": (CORNERS[:2], [0.1, 0.9], [0.16, 0.12], 0.7),
    "6d-8": (CORNERS, np.linspace(0.1, 0.15, 8).tolist(), [0.16, 0.12, 0.14, 0.13] * 2, 0.7),
}
each_seed = pytest.mark.parametrize("seed", slow_unless(range(3), [0]))


def assert_values_are_zero(model):
    """Both the value that users ask for, and the one that the critics' targets rest on."""
    assert mean_soft_value(model, Bandit.OBS) == pytest.approx(0, abs=0.15)
    obs = th.ones(50_000, 1)
    with th.no_grad():
        next_value = model._make_value()(Batch(obs, next_observations=obs), model.owners.temperature())
    assert next_value.values.mean() == pytest.approx(0, abs=0.15)


@each_seed
@pytest.mark.parametrize("name", slow_unless(PEAKS, ["1d-3", "6d-8"]))
def test_peaks_of_unequal_weight_and_width(name, seed):
    centers, weights, widths, radius = PEAKS[name]
    model = fit_actor(SQL, peaks(centers, weights, widths), len(centers[0]), seed=seed)
    assert shares(draws(model, 5000), centers, radius) == pytest.approx(weights, abs=0.04)
    assert_values_are_zero(model)
    found, found_shares, values = map(np.array, zip(*model.modes(Bandit.OBS, 4000), strict=True))
    nearest = np.linalg.norm(found[:, None] - centers, axis=-1).argmin(1)
    assert sorted(nearest) == list(range(len(centers)))
    assert found_shares == pytest.approx(np.take(weights, nearest), abs=0.04)
    assert values == pytest.approx(peaks(centers, weights, widths)(th.tensor(centers)).numpy()[nearest], abs=1)


@each_seed
@pytest.mark.parametrize(("dim", "correlation"), [(6, 0.9), pytest.param(17, 0.5, marks=pytest.mark.slow)])
def test_correlated_gaussian(dim, correlation, seed):
    """The more axes, the longer SVGD takes to stretch the particles along the one wide direction."""
    model = fit_actor(SQL, correlated_gaussian(dim, correlation), dim, steps=100 * dim, seed=seed)
    actions = draws(model, 5000)
    assert actions.mean(0) == pytest.approx(0.2, abs=0.04)
    assert actions.std(0) == pytest.approx(0.2, rel=0.1)
    assert np.corrcoef(actions.T)[np.triu_indices(dim, 1)].mean() == pytest.approx(correlation, abs=0.05)
    assert_values_are_zero(model)


@each_seed
@pytest.mark.parametrize("name", slow_unless(["2d-4", "6d-8"], ["6d-8"]))
def test_peaks_that_appear_after_the_sampler_has_narrowed(name, seed):
    """SVGD alone never finds them, and with six axes neither do uniform actions that have not climbed."""
    centers, weights, widths, radius = PEAKS[name]
    model = fit_actor(SQL, peaks(centers[:1], [1.0], widths[:1]), len(centers[0]), steps=300, seed=seed)
    assert shares(draws(model, 1000), centers, radius)[0] > 0.98
    refit_actor(model, peaks(centers, weights, widths), steps=600)
    assert shares(draws(model, 5000), centers, radius) == pytest.approx(weights, abs=0.04)


def test_the_entropy_that_steers_the_temperature_is_that_of_the_policy():
    """Four samples of the sampler would overstate it by about 2 nats."""
    centers, weights, widths, _ = PEAKS["2d-4"]
    density = peaks(centers, weights, widths)
    model = fit_actor(SQL, lambda actions: 0.5 * density(actions), 2, ent_coef=0.5)
    entropy = np.dot(weights, np.log(2 * math.pi * math.e * np.square(widths) / weights))
    logged = [take_step(model, "actor", Batch(th.ones(32, 1)))["entropy"] for _ in range(30)]
    assert np.mean(logged) == pytest.approx(entropy, abs=0.15)


def test_the_logged_divergence_is_that_of_the_sampler():
    """With all particles on the peak of weight 0.2, KL(sampler ‖ π) is -log 0.2. Only uniform actions show that."""
    centers, widths = [[-0.5], [0.5]], [0.12, 0.12]
    model = fit_actor(SQL, peaks(centers[:1], [1.0], widths[:1]), 1, steps=300)
    model.n_pools, model.actor.pool_size = 32, 256
    model.actor.optimizer.param_groups[0]["lr"] = 0.0

    def logged():
        return np.mean([take_step(model, "actor", Batch(th.ones(32, 1)))["sampler_kl"] for _ in range(10)])

    assert logged() == pytest.approx(0, abs=0.05)
    refit_actor(model, peaks(centers, [0.2, 0.8], widths), steps=0)
    assert logged() == pytest.approx(-math.log(0.2), abs=0.1)


class Fork(gym.Env):
    """The sign of the first action leads to a state with one peak, or to one with four. Both have the soft value 0."""

    START, ONE, FOUR = np.eye(3, dtype=np.float32)
    observation_space, action_space = box(3), box(2)
    one_peak, four_peaks = (
        staticmethod(peaks([[0.0, 0.0]], [1.0], 0.2)),
        staticmethod(peaks(PEAKS["2d-4"][0], [0.25] * 4, 0.12)),
    )

    def reset(self, *, seed=None, options=None):
        self.state = self.START
        return self.state, {}

    def step(self, action):
        if self.state is self.START:
            self.state = self.FOUR if action[0] > 0 else self.ONE
            return self.state, 0.0, False, False, {}
        reward = self.four_peaks if self.state is self.FOUR else self.one_peak
        return self.state, float(reward(th.as_tensor(action))), True, False, {}


@pytest.mark.slow
def test_a_state_is_worth_the_same_however_many_peaks_it_has():
    """A lost peak would cost 0.29 nats, and three of them 1.39."""
    model = learn(SQL, Fork(), 1900, net_arch=(64, 64, 64), ent_coef=1.0, learning_starts=3000)
    assert model.q_values(Fork.START, [[-0.6, 0.0], [0.6, 0.0]]) == pytest.approx(0, abs=0.2)
    assert shares(model.sample_actions(Fork.FOUR, 5000), PEAKS["2d-4"][0], 0.45) == pytest.approx(0.25, abs=0.05)
