"""Densities, inverses and gradient estimators of the actors, against closed forms and autograd."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_maxent import SAC
from sb3_maxent.functional.densities import standard_normal_log_prob
from sb3_maxent.networks.actors import FlowActor, GaussianActor, MixtureActor, StateDependentNoiseActor
from sb3_maxent.networks.actors.base import squash
from sb3_maxent.networks.actors.mixture import Mixture
from tests.tasks import SpacesEnv, box

WITH_DENSITY = [GaussianActor, StateDependentNoiseActor, MixtureActor, FlowActor]


def random_actor(actor_class, dim, seed=0, **kwargs):
    """Shaken, so that no layer is still the identity."""
    th.manual_seed(seed)
    actor = actor_class(box(3), box(dim), [16], FlattenExtractor(box(3)), **kwargs).requires_grad_(False)
    for parameter in actor.parameters():
        parameter += 0.05 * th.randn_like(parameter)
    return actor


@settings(max_examples=30, deadline=None, derandomize=True)
@given(dim=st.integers(1, 5), n_couplings=st.integers(0, 4), seed=st.integers(0, 1000))
def test_flow_inverts_and_its_density_is_the_jacobians(dim, n_couplings, seed):
    actor = random_actor(FlowActor, dim, seed, n_couplings=n_couplings).double()
    features, latent = th.randn(1, 3).double(), 2 * th.randn(1, 1, dim).double()
    pre_squash, log_prob = actor.transform(features, latent)
    th.testing.assert_close(actor.invert(features, pre_squash), (latent, log_prob))
    jacobian = th.autograd.functional.jacobian(lambda z: actor.transform(features, z)[0], latent).reshape(dim, dim)
    th.testing.assert_close(log_prob, standard_normal_log_prob(latent) - jacobian.slogdet().logabsdet)


@pytest.mark.parametrize("actor_class", WITH_DENSITY)
@pytest.mark.parametrize("dim", [1, 2])
def test_density_integrates_to_one_and_describes_the_draws(actor_class, dim):
    kwargs = {"log_std_init": -1} if actor_class is StateDependentNoiseActor else {}
    actor, features = random_actor(actor_class, dim, **kwargs), th.ones(1, 3)
    edges = th.linspace(-6, 6, 501).tanh()
    grid = th.cartesian_prod(*[(edges[1:] + edges[:-1]) / 2] * dim).view(1, -1, dim)
    masses = actor.log_prob(features, grid).exp()[0] * th.cartesian_prod(*[edges.diff()] * dim).view(-1, dim).prod(1)
    assert masses.sum().item() == pytest.approx(1, abs=0.005)

    sample = actor.draw(features, 50_000)
    for power in (1, 2):
        th.testing.assert_close(sample.actions[0].pow(power).mean(0), masses @ grid[0].pow(power), atol=0.01, rtol=0)
    assert (sample.log_prob - actor.log_prob(features, sample.actions)).abs().median() < 1e-4


@pytest.mark.parametrize("actor_class", WITH_DENSITY)
def test_densities_and_gradients_are_finite_at_the_bounds(actor_class):
    actor, features = random_actor(actor_class, 2).requires_grad_(), th.ones(1, 3)
    far_out = th.tensor([[[20.0, -20.0]]])
    saturated = squash(*actor.transform(features, th.full((1, 1, actor.noise_dim), 400.0)))
    log_probs = [actor.log_prob(features, far_out.tanh()), actor.pre_squash_log_prob(features, far_out), saturated.log_prob]
    assert saturated.pre_squash.abs().max() > 20
    total = sum(log_prob.sum() for log_prob in log_probs)
    assert total.isfinite()
    assert all(gradient.isfinite().all() for gradient in th.autograd.grad(total, list(actor.parameters())))


def test_gsde_noise_is_a_fixed_function_whose_law_is_the_density():
    actor, features = random_actor(StateDependentNoiseActor, 2, log_std_init=-1), th.ones(20_000, 3)
    actor.reset_noise(len(features))
    actions = actor.explore(features)
    assert th.equal(actions, actor.explore(features))
    th.testing.assert_close(actions.std(0), actor.draw(features).actions[:, 0].std(0), rtol=0.03, atol=0)


@pytest.mark.parametrize("offset", [0, 1000])
def test_marginalized_mixture_gradients(offset):
    logits = th.tensor([[0.3, -0.2, 1.0]], dtype=th.float64, requires_grad=True)
    means = th.tensor([[[-1.0], [0.2], [0.9]]], dtype=th.float64, requires_grad=True)
    log_stds = th.tensor([[[-1.0], [-0.5], [-1.5]]], dtype=th.float64, requires_grad=True)
    actor = random_actor(MixtureActor, 1, n_components=3)
    actor.mixture = lambda features: Mixture(logits.log_softmax(-1), means, log_stds)
    sample = actor.sample(th.ones(1, 3), 200_000)
    sample.expect(offset - (sample.pre_squash[..., 0] - 0.5) ** 2).sum().backward()

    weights, distances, variances = logits.softmax(-1)[0], means[0, :, 0] - 0.5, (2 * log_stds[0, :, 0]).exp()
    objectives = -(distances**2) - variances
    expected = weights * (objectives - weights @ objectives), -2 * weights * distances, -2 * weights * variances
    for leaf, gradient in zip((logits, means, log_stds), expected, strict=True):
        th.testing.assert_close(leaf.grad.flatten(), gradient.detach(), atol=2e-3, rtol=0)


def test_decode_and_encode_in_the_environments_units():
    action_space = spaces.Box(np.float32([0, 3, -5]), np.float32([1, 3, 100]))
    settings = dict(learning_starts=5, learning_rate=1e-3, buffer_size=20, seed=0)
    model = SAC("LatentSpacePolicy", SpacesEnv(box(3), action_space), **settings)
    policy = model.learn(15).policy
    # Two medians of this many draws differ by about 0.35 on the last axis, so the bound below is over five standard errors.
    n_draws = 100_000
    obs, latents = np.ones((n_draws, 3), np.float32), np.random.default_rng(0).standard_normal((n_draws, 2))
    actions = policy.decode(obs, latents)
    assert all(map(action_space.contains, actions[:100]))
    assert np.quantile(np.abs(policy.encode(obs, actions) - latents), 0.99) < 1e-3
    assert policy.encode(obs[0], policy.decode(obs[0], [0.3, -0.2])) == pytest.approx([0.3, -0.2], abs=1e-4)
    quantiles = [np.quantile(draws, [0.1, 0.5, 0.9], axis=0) for draws in (actions, model.sample_actions(obs[0], n_draws))]
    assert (np.abs(quantiles[0] - quantiles[1]) <= [0.02, 0, 2]).all()
    with pytest.raises(ValueError, match="latent needs 2 entries"):
        policy.decode(obs[0], [0, 0, 0])
