"""With its defaults, SQL takes the routes within its margin, in the shares of the manual's equations, and Q stays true."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_maxent import SQL, compose
from sb3_maxent.learning.batch import Batch
from sb3_maxent.learning.routes import MarginStep
from sb3_maxent.networks.actors.particles import Particles
from sb3_maxent.networks.margin import Margin
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import draws, fit_actor, mean_soft_value, refit_actor
from tests.tasks import Bandit, box, shares

each_seed = pytest.mark.parametrize("seed", slow_unless(range(3), [0]))
# Three peaks, of which the second loses half of the margin, and the third more than all of it.
ALPHA, MARGIN, HEIGHTS, WIDTH = 0.01, 0.5, th.tensor([0.0, -0.25, -0.8]), 0.05
SHARES = np.array([1, 0.75, 0]) / 1.75


def three_peaks(dim):
    centers = th.tensor([[0.6], [-0.6], [0.0]]).expand(-1, dim)

    def q(actions):
        return (HEIGHTS - ALPHA * (actions.unsqueeze(-2) - centers).square().sum(-1) / (2 * WIDTH**2)).amax(-1)

    return q, centers.tolist()


@each_seed
@pytest.mark.parametrize("dim", slow_unless([1, 6], [6]))
def test_shares_and_values_of_continuous_modes(dim, seed):
    q, centers = three_peaks(dim)
    model = fit_actor(SQL, q, dim, steps=0, ent_coef=ALPHA, route_tolerance=0.5, seed=seed)
    model.actor.margin.q_range.fill_(MARGIN / 0.5)
    actions = draws(refit_actor(model, q, 800), 5000)
    assert shares(actions, centers, 0.3) == pytest.approx(SHARES, abs=0.04)
    assert actions[actions[:, 0] < -0.3].std(0) == pytest.approx(WIDTH, rel=0.2)
    assert [mode.share for mode in model.modes(Bandit.OBS)] == pytest.approx(SHARES[:2], abs=0.06)

    best_value = ALPHA * dim * np.log(WIDTH * np.sqrt(2 * np.pi))
    own_value = best_value + SHARES[:2] @ (HEIGHTS[:2].numpy() - ALPHA * np.log(SHARES[:2]))
    assert mean_soft_value(model, Bandit.OBS) == pytest.approx(own_value, abs=ALPHA)
    obs = th.ones(50_000, 1)
    with th.no_grad():
        target = model._make_value()(Batch(obs, next_observations=obs), model.owners.temperature())
    assert target.values.mean() == pytest.approx(best_value, abs=2 * ALPHA)

    model.route_tolerance = 0
    assert shares(draws(model, 1000), centers, 0.3)[0] > 0.99


@each_seed
def test_at_a_fork_the_policy_takes_the_mode_that_the_sampler_has_only_in_states_nearby(seed):
    """The sampler goes to the side of the state's sign. At 0.01 it always goes right, though Q rates both sides alike."""

    def q(actions):
        return -(actions.abs() - 0.6).square().sum(-1)

    model = fit_actor(SQL, q, 1, steps=0, ent_coef=ALPHA, route_tolerance=0.5, seed=seed, policy_kwargs={"n_uniform": 1})
    model.actor.margin.q_range.fill_(1)

    def particles(features):
        means = np.arctanh(0.6) * features.sign().unsqueeze(1).expand(-1, 16, 1)
        return Particles(means, th.full_like(means, -2.2))

    model.actor.particles = particles
    assert (model.sample_actions(np.float32([0.01]), 4000) < 0).mean() == pytest.approx(0.5, abs=0.03)


class Doors(gym.Env):
    """Two steps. In the first only action 0 goes on, and in the second there are four doors."""

    REWARDS = np.array([1.0, 1.0, 0.95, 0.0])
    STATES = np.eye(2, dtype=np.float32)
    observation_space, action_space = box(2), spaces.Discrete(4)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        self.is_inside = False
        return self.STATES[0], {}

    def step(self, action):
        if self.is_inside:
            return self.STATES[1], self.scale * self.REWARDS[action], True, False, {}
        self.is_inside = action == 0
        return self.STATES[1], 0.0, not self.is_inside, False, {}


def trained_on_doors(scale=1.0, **kwargs):
    """The entropy's target is below that of two equal doors, so that α falls and does not mix them by itself."""
    return SQL("MlpPolicy", Doors(scale), ent_coef="auto_0.02", target_entropy=0.05, **kwargs).learn(2500)


def door_shares(model):
    return np.exp(model.log_prob(Doors.STATES[1], np.arange(4)))


@each_seed
@pytest.mark.parametrize("scale", slow_unless([0.01, 1000], [1000]))
def test_the_whole_loop_keeps_the_near_best_doors_and_detours_do_not_bias_q(scale, seed):
    model = trained_on_doors(scale, seed=seed)
    assert model.route_tolerance == 0.1
    assert door_shares(model) == pytest.approx(np.array([1, 1, 0.75, 0]) / 2.75, abs=0.03)
    assert model.logger.name_to_value["train/n_modes"] == pytest.approx(2, abs=0.6)
    assert model.replay_buffer.off_policy[1000:2500].mean() > 0.2
    # A return counts the policy's own door, or stops in front of a detour's, which may pay nothing, and counts the best.
    own_mean, way_in = door_shares(model) @ Doors.REWARDS, model.q_values(Doors.STATES[0], 0) / scale / model.gamma
    assert own_mean - 0.006 < way_in < 1 + 0.006


def test_a_composition_of_one_model_with_itself_is_that_policy():
    parent = trained_on_doors(seed=0)
    assert door_shares(compose([parent, parent])) == pytest.approx(door_shares(parent), abs=1e-3)
    assert door_shares(parent)[2] > 0.2 > 0.01 > door_shares(compose([parent, parent], route_tolerance=0))[2]


@pytest.mark.parametrize(("discount", "n_steps", "turnover"), [(0.0, 2, 1.0), (0.99, 1, 0.01), (0.9**3, 3, 0.1)])
def test_the_margin_narrows_until_an_episode_loses_a_quarter_of_it(discount, n_steps, turnover):
    """Here every step loses an eighth of the margin, and the range of Q is 20."""
    (margin := Margin()).follow(0.1)
    for _ in range(3000):
        MarginStep(margin, n_steps)({"q_range": th.tensor(20.0), "route_regret": margin() / 8}, th.full((4,), discount))
    assert margin().item() == pytest.approx(2 * min(1, 0.25 * turnover * 8), rel=0.01)
