"""Given Q in closed form, each policy update must reach exp(Q / ent_coef), normalized on the box."""

import math

import numpy as np
import pytest
import torch as th

from sb3_maxent import SAC, SQL, ValueSAC
from sb3_maxent.networks.actors import ActionSample, GaussianActor, ImplicitActor
from tests.oracles.fitting import draws, fit_actor, mean_soft_value
from tests.tasks import Bandit, flat, gaussian, peaks, shares

TWO_PEAKS = [[-0.5], [0.5]]


@pytest.mark.parametrize("algorithm", [SQL, SAC])
@pytest.mark.parametrize("dim", [1, 2])
def test_flat_q_gives_the_uniform_law(algorithm, dim):
    """With the tanh correction in the wrong space the variance is 1/5."""
    model = fit_actor(algorithm, flat, dim, steps=300, ent_coef=0.5)
    assert draws(model).var(0) == pytest.approx(1 / 3, abs=0.03)
    assert mean_soft_value(model, Bandit.OBS) == pytest.approx(0.5 * dim * math.log(2), abs=0.03)


@pytest.mark.parametrize("algorithm", [SQL, SAC])
def test_linear_q_puts_mass_at_the_bound(algorithm):
    model = fit_actor(algorithm, lambda actions: 0.2 * actions.sum(-1), 1, ent_coef=0.1)
    assert draws(model).mean() == pytest.approx(0.53731, abs=0.03)
    assert mean_soft_value(model, Bandit.OBS) / 0.1 == pytest.approx(1.28837, abs=0.05)


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [
        (SQL, {}),
        (SQL, {"policy_kwargs": {"actor_class": ImplicitActor}}),
        (SQL, {"policy_kwargs": {"actor_class": GaussianActor}}),
        (SQL, {"sampler_update": "ras", "rate": 1e-3, "steps": 800, "batch_size": 16}),
        (SAC, {}),
        (SAC, {"use_sde": True}),
        (SAC, {"policy": "GMMPolicy"}),
        (SAC, {"policy": "LatentSpacePolicy", "batch_size": 128}),
    ],
    ids=["sql", "sql-implicit", "sql-gaussian", "sql-ras", "sac", "sac-sde", "sac-gmm", "sac-lsp"],
)
@pytest.mark.parametrize("dim", [1, 6, pytest.param(17, marks=pytest.mark.slow)])
def test_gaussian_q(algorithm, kwargs, dim):
    model = fit_actor(algorithm, gaussian(0.3, 0.2), dim, **kwargs)
    actions = draws(model)
    assert actions.mean(0) == pytest.approx(0.29983, abs=0.03)
    assert actions.std(0) == pytest.approx(0.19969, rel=0.15)
    assert mean_soft_value(model, Bandit.OBS) / dim == pytest.approx(-0.69073, abs=0.05)


@pytest.mark.parametrize("actor", [{}, {"actor_class": ImplicitActor}], ids=["default", "implicit"])
def test_svgd_keeps_both_peaks_and_the_deterministic_action_is_on_the_higher(actor):
    model = fit_actor(SQL, peaks(TWO_PEAKS, [0.3, 0.7]), 1, policy_kwargs=actor)
    found = shares(draws(model), TWO_PEAKS)
    assert found.min() > 0.1 and found.sum() > 0.93
    actions = [model.predict(Bandit.OBS, deterministic=True)[0].item() for _ in range(2)]
    assert actions[0] == actions[1] == pytest.approx(0.5, abs=0.05)
    assert abs(model.actor.predict(Bandit.OBS, deterministic=True)[0].item()) == pytest.approx(0.5, abs=0.1)


def test_mixture_recovers_the_weights_where_one_gaussian_cannot():
    q_function = peaks(TWO_PEAKS, [0.3, 0.7])
    model = fit_actor(SAC, q_function, 1, policy="GMMPolicy")
    actions = draws(model)
    assert shares(actions, TWO_PEAKS) == pytest.approx([0.3, 0.7], abs=0.05)
    assert actions.std() == pytest.approx(0.46904, abs=0.02)
    assert -model.log_prob(Bandit.OBS, actions).mean() == pytest.approx(-0.2728, abs=0.05)
    assert mean_soft_value(model, Bandit.OBS) == pytest.approx(0, abs=0.03)
    assert model.predict(Bandit.OBS, deterministic=True)[0].item() == pytest.approx(0.5, abs=0.05)
    assert mean_soft_value(fit_actor(SAC, q_function, 1), Bandit.OBS) < -0.3


@pytest.mark.parametrize("reparameterize", [True, False])
def test_value_sac_recovers_the_weights_and_the_value(reparameterize):
    q_function = peaks(TWO_PEAKS, [0.3, 0.7])
    model = fit_actor(
        ValueSAC, lambda actions: q_function(actions) + 3, 1, policy="GMMPolicy", reparameterize=reparameterize, batch_size=256
    )
    assert shares(draws(model), TWO_PEAKS) == pytest.approx([0.3, 0.7], abs=0.05)
    assert model.soft_value(Bandit.OBS) == pytest.approx(3, abs=0.03)


def test_flow_keeps_both_peaks():
    centers = [[-0.5, 0.0], [0.5, 0.0]]
    model = fit_actor(SAC, peaks(centers, [0.3, 0.7]), 2, steps=700, policy="LatentSpacePolicy", rate=1e-3, batch_size=256)
    found = shares(draws(model), centers)
    assert found.min() > 0.1 and found.sum() > 0.9
    assert model.predict(Bandit.OBS, deterministic=True)[0] == pytest.approx(centers[1], abs=0.1)


class UnsquashedActor(GaussianActor):
    def draw(self, features, n=1):
        return ActionSample(*self.transform(features, self.noise(features, n)))


def test_normal_prior_pulls_the_policy_towards_it():
    """With the prior left out of the actor's loss, the mean is 1.5 and the precision 4."""
    curvature, peak, ent_coef = 2.0, 1.5, 0.5
    q_function = gaussian(peak, curvature**-0.5)
    settings = {"ent_coef": ent_coef, "action_prior": "normal", "policy_kwargs": {"actor_class": UnsquashedActor}}
    model = fit_actor(ValueSAC, q_function, 1, batch_size=256, **settings)
    mean, log_std, _ = model.actor.get_action_dist_params(th.ones(1, 1))
    assert mean.item() == pytest.approx(peak * curvature / (ent_coef + curvature), abs=0.02)
    assert math.exp(-2 * log_std.item()) == pytest.approx(1 + curvature / ent_coef, rel=0.05)
    value = -0.5 * ent_coef * (math.log(1 + curvature / ent_coef) + peak**2 * curvature / (ent_coef + curvature))
    assert model.soft_value(Bandit.OBS) == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(("algorithm", "steps"), [(SQL, 2400), (SAC, 1200)])
def test_temperature_settles_where_the_entropy_meets_its_target(algorithm, steps):
    """SVGD is slow to pull in its tails."""
    curvature = 50
    model = fit_actor(algorithm, gaussian(0, curvature**-0.5), 2, steps=steps, ent_coef="auto")
    assert np.exp(model.log_ent_coef.item()) == pytest.approx(0.007924 * curvature, rel=0.15)
    assert draws(model).std(0) == pytest.approx(0.0890, rel=0.06)
