"""Actions with a choice and a continuous part, against the nested soft optimum."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_maxent import SAC, SQL
from sb3_maxent.learning.batch import Batch
from sb3_maxent.networks.actors import ImplicitActor
from tests.oracles.fitting import falling, learn, take_step
from tests.tasks import SpacesEnv, box

BONUSES, MEANS, WIDTHS = np.array([0, 0.5]), np.array([-0.3, 0.3]), np.array([0.2, 0.1])
# (α_d, α) -> π(k = 0), V
DUE = {(1, 1): (0.548, -0.089), (0.5, 1): (0.595, -0.431), (1, 0.25): (0.419, 0.524)}


class Choose(gym.Env):
    """Any action leads from START to CHOICE, where (k, x) pays b_k - (x - m_k)² / (2 s_k²), and the episode ends."""

    START, CHOICE = np.eye(2, dtype=np.float32)
    observation_space = box(2)
    action_space = spaces.Tuple([box(1), spaces.Discrete(2)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.has_started = False
        return self.START, {}

    def step(self, action):
        (x,), k = action
        is_last, self.has_started = self.has_started, True
        return self.CHOICE, is_last * (BONUSES[k] - (x - MEANS[k]) ** 2 / (2 * WIDTHS[k] ** 2)), is_last, False, {}


def true_q(coded):
    choice, x = coded[..., :2], coded[..., 2:]
    bonuses, means, widths = (th.tensor(array).float() for array in (BONUSES, MEANS, WIDTHS))
    return (choice * (bonuses - (x - means) ** 2 / (2 * widths**2))).sum(-1)


def fit(algorithm, env, q, obs, steps=500, policy="MlpPolicy", policy_kwargs=(), rate=5e-3, **kwargs):
    """Update only the actor and the temperatures, against a Q in closed form."""
    policy_kwargs = {"net_arch": [32, 32], **dict(policy_kwargs)}
    model = algorithm(policy, env, falling(rate), buffer_size=1, policy_kwargs=policy_kwargs, **kwargs)
    for critic in (model.critic, model.critic_target):
        # SQL's pools ask the critic with the choice among the features.
        critic.outputs = lambda features, actions: q(joined(features, actions, len(obs)))[None, ..., None]
    return refit(model, obs, steps)


def refit(model, obs, steps):
    model.history = []
    for step in range(steps):
        model._current_progress_remaining = min(1, 3 * (1 - step / steps))
        model._update_learning_rate(model._optimizers())
        model.history.append(take_step(model, "actor", Batch(th.as_tensor(obs).expand(64, -1))))
    return model


def joined(features, actions, n_observed):
    return th.cat([features[:, None, n_observed:].expand(-1, actions.shape[1], -1), actions], dim=2)


def choices_and_xs(model, obs=Choose.CHOICE):
    xs, choices = zip(*model.sample_actions(obs, 8000), strict=True)
    return np.array(choices), np.ravel(xs)


def assert_optimal(model, temperatures, tolerance=1):
    (share, value), (choices, xs) = DUE[temperatures], choices_and_xs(model)
    assert np.mean(choices == 0) == pytest.approx(share, abs=0.025 * tolerance)
    for k in (0, 1):
        assert xs[choices == k].mean() == pytest.approx(MEANS[k], abs=0.02 * tolerance)
        assert xs[choices == k].std() == pytest.approx(WIDTHS[k] * temperatures[1] ** 0.5, rel=0.1 * tolerance)
    assert model.soft_value(np.tile(Choose.CHOICE, (100, 1))).mean() == pytest.approx(value, abs=0.04 * tolerance)


@pytest.mark.parametrize(("seed", "temperatures"), list(enumerate(DUE)))
@pytest.mark.parametrize("algorithm", [SAC, pytest.param(SQL, marks=pytest.mark.slow)])
def test_the_actor_reaches_the_nested_optimum(algorithm, temperatures, seed):
    settings = dict(discrete_ent_coef=temperatures[0], ent_coef=temperatures[1], seed=seed)
    assert_optimal(fit(algorithm, Choose(), true_q, Choose.CHOICE, **settings), temperatures)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "policy", "policy_kwargs"),
    [(SAC, "GMMPolicy", {}), (SAC, "LatentSpacePolicy", {}), (SQL, "MlpPolicy", dict(actor_class=ImplicitActor))],
)
def test_other_continuous_actors_reach_it_too(algorithm, policy, policy_kwargs):
    steps = 1500 if algorithm is SQL else 600  # SVGD is slow to draw in the implicit sampler's outliers.
    model = fit(
        algorithm, Choose(), true_q, Choose.CHOICE, steps, policy, policy_kwargs, discrete_ent_coef=0.5, ent_coef=1, seed=0
    )
    assert_optimal(model, (0.5, 1), tolerance=2)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "temperatures"), list(enumerate(DUE)))
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_the_whole_loop_learns_it_and_backs_its_value_up(algorithm, temperatures, seed):
    settings = dict(discrete_ent_coef=temperatures[0], ent_coef=temperatures[1], gamma=0.9, seed=seed)
    model = learn(algorithm, Choose(), 4000, net_arch=(64, 64), rate=0.01, **settings)
    assert_optimal(model, temperatures, tolerance=2)
    q_values = model.q_values(Choose.START, model.sample_actions(Choose.START, 100))
    assert q_values.mean() == pytest.approx(0.9 * DUE[temperatures][1], abs=0.08)


@pytest.mark.parametrize("algorithm", [SAC, pytest.param(SQL, marks=pytest.mark.slow)])
def test_each_temperature_meets_its_own_target(algorithm):
    targets = dict(target_entropy=-1.0, discrete_target_entropy=0.45)
    model = fit(algorithm, Choose(), true_q, Choose.CHOICE, 900, rate=0.02, ent_coef="auto_0.3", seed=0, **targets)
    choices, xs = choices_and_xs(model)
    shares = np.bincount(choices) / len(choices)
    entropies = [np.log(xs[choices == k].std() * np.sqrt(2 * np.pi * np.e)) for k in (0, 1)]
    # The two values of W are only 0.1 apart here, so SQL's noise swings the entropy. A temperature steers its mean.
    assert np.mean([metrics["discrete_entropy"] for metrics in model.history[-500:]]) == pytest.approx(0.45, abs=0.04)
    assert model.history[-1]["discrete_entropy"] == pytest.approx(-shares @ np.log(shares), abs=0.02)
    assert shares @ entropies == pytest.approx(-1.0, abs=0.1)


def test_choices_that_are_never_taken_do_not_count_towards_the_entropy():
    """Three poor choices ignore x, so their own entropy is the largest there is."""

    def q(coded):
        return -coded[..., 0] * coded[..., 4] ** 2 - 3 * (1 - coded[..., 0])

    env, obs = SpacesEnv(box(1), spaces.Tuple([box(1), spaces.Discrete(4)])), np.float32([1])
    model = fit(SAC, env, q, obs, 500, rate=0.02, ent_coef="auto_0.03", discrete_ent_coef=0.1, target_entropy=-1, seed=0)
    choices, xs = choices_and_xs(model, obs)
    assert not choices.any() and np.log(xs.std() * np.sqrt(2 * np.pi * np.e)) == pytest.approx(-1, abs=0.1)


def test_a_choice_that_was_given_up_comes_back():
    model = fit(SAC, Choose(), true_q, Choose.CHOICE, 300, ent_coef=1, seed=0)
    model.actor.network.output_bias[1] -= 60
    assert_optimal(refit(model, Choose.CHOICE, 400), (1, 1))


def test_many_switches_are_summed_one_at_a_time():
    """With 9 switches that each pay their own bonus, the optimum is a product, and V is a sum of soft maxima."""
    bonuses = th.linspace(-1, 1, 9)
    env = SpacesEnv(box(1), spaces.Tuple([box(1), spaces.MultiBinary(9)]))

    def q(coded):
        return coded[..., 1:18:2] @ bonuses - coded[..., 18] ** 2 / (2 * 0.2**2)

    model = fit(SAC, env, q, np.float32([1]), 300, ent_coef=1, discrete_ent_coef=0.5, seed=0)
    switches, _ = choices_and_xs(model, np.float32([1]))
    value = 0.5 * th.nn.functional.softplus(bonuses / 0.5).sum().item() + np.log(0.2 * np.sqrt(2 * np.pi))
    assert switches.mean(0) == pytest.approx(th.sigmoid(bonuses / 0.5).numpy(), abs=0.03)
    assert model.soft_value(np.ones((20, 1), np.float32)).mean() == pytest.approx(value, abs=0.08)
