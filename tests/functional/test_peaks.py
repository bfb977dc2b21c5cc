"""Draws are sorted by the peak of Q that they lie on."""

import pytest
import torch as th

from sb3_maxent.functional.modes import find_peaks
from tests.tasks import flat, gaussian, peaks

each_seed = pytest.mark.parametrize("seed", range(3))


def n_modes(draws, q, depth=1.0):
    return len(find_peaks(draws.unsqueeze(0), q, depth)[0].unique())


@each_seed
@pytest.mark.parametrize("dim", [1, 2, 8])
def test_each_draw_gets_the_best_draw_of_its_own_component(dim, seed):
    th.manual_seed(seed)
    centers = th.tensor([-0.7, 0.0, 0.7]).unsqueeze(1).expand(3, dim)
    q, components = peaks(centers.tolist(), [0.1, 0.3, 0.6], 0.05), th.randint(3, (2, 300))
    draws = centers[components] + 0.05 * th.randn(2, 300, dim)
    found, values = find_peaks(draws, q, 1.0)
    assert th.equal(values, q(draws))
    is_together = components.unsqueeze(1) == components.unsqueeze(2)
    assert th.equal(values.gather(1, found), values.unsqueeze(1).masked_fill(~is_together, -th.inf).amax(2))


@each_seed
@pytest.mark.parametrize(("depth", "expected"), [(0.55, 2), (0.65, 1)])
def test_a_valley_is_measured_from_the_lower_peak(depth, expected, seed):
    """Q has peaks of 0 and -1, and falls to -1.6 between them."""
    th.manual_seed(seed)

    def q(actions):
        return th.maximum(-2.6 * (actions + 0.5).abs(), -1 - 1.56 * (actions - 0.5).abs()).squeeze(-1)

    assert n_modes(2 * th.rand(1000, 1) - 1, q, depth) == expected


@each_seed
def test_a_ring_a_plain_and_clumps_on_one_hill_are_one_mode_each(seed):
    th.manual_seed(seed)
    ring = th.nn.functional.normalize(th.randn(1000, 2)) * (0.7 + 0.05 * th.randn(1000, 1))
    assert n_modes(ring, lambda actions: -((actions.norm(dim=-1) - 0.7) ** 2) / (2 * 0.05**2)) == 1
    assert n_modes(th.rand(300, 3), flat) == 1
    clumps = 0.3 * th.randn(16, 1, 8) + 0.001 * th.randn(16, 20, 8)
    assert n_modes(clumps.flatten(0, 1), gaussian(0.0, 0.1)) == 1


@each_seed
@pytest.mark.parametrize(("dim", "spread"), [(6, 3), (17, 1)])
def test_a_curved_ridge_in_many_axes_is_one_mode(dim, spread, seed):
    def q(actions):
        x, others = actions[..., :1], actions[..., 1:]
        return gaussian(0.0, 0.4)(x) + gaussian(x**2 - 0.3, 0.03)(others)

    th.manual_seed(seed)
    x = th.nn.init.trunc_normal_(th.empty(1000, 1), std=0.4, a=-1, b=1)
    draws = th.cat([x, x**2 - 0.3 + spread * 0.03 * th.randn(1000, dim - 1)], dim=1)
    assert find_peaks(draws.unsqueeze(0), q, 1.0)[0][0].bincount().max() > 990


@pytest.mark.parametrize("n_continuous", [0, 2])
def test_discrete_choices_share_no_mode_though_q_is_flat(n_continuous):
    choices = th.tensor([2, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 2])
    draws = th.cat([th.eye(3)[choices], th.rand(len(choices), n_continuous)], dim=1)
    (found,), _ = find_peaks(draws.unsqueeze(0), flat, 1.0, n_discrete=3)
    assert th.equal(choices[found], choices) and len(found.unique()) == 3


def test_one_draw_is_its_own_peak():
    assert n_modes(th.zeros(1, 2), flat) == 1
