"""The pure mathematics against closed forms."""

import math

import pytest
import torch as th

from sb3_maxent.functional.densities import normal_log_prob, sample_entropy, tanh_log_det
from sb3_maxent.functional.resampling import Weighing, fitted_proposal, uniform_proposal
from sb3_maxent.functional.stein import adaptive_rbf_kernel, multiscale_rbf_kernel, pre_squash_score, stein_direction
from tests.tasks import flat, gaussian, peaks

CPU = th.device("cpu")
UNIT_GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


def test_one_svgd_step():
    fixed, updated = th.tensor([[[-1.0], [1.0]]]), th.tensor([[[0.5]]])
    kernel = adaptive_rbf_kernel(fixed, updated)
    assert kernel.bandwidth.item() == pytest.approx(0.25 / math.log(2))
    assert kernel.value.flatten().tolist() == pytest.approx([2**-9, 2**-1], rel=1e-5)
    assert stein_direction(-fixed, kernel).item() == pytest.approx(-0.934048, abs=1e-5)


def test_coincident_particles_meet_the_bandwidth_floor():
    kernel = adaptive_rbf_kernel(th.zeros(1, 4, 2), th.zeros(1, 4, 2))
    assert kernel.bandwidth.item() == pytest.approx(1e-3)
    assert kernel.gradient.isfinite().all()


@pytest.mark.parametrize("n_updated", [1, 4])
def test_multiscale_kernels_gradient_is_that_of_its_value(n_updated):
    fixed, updated = th.randn(1, 5 + n_updated, 2, generator=th.Generator().manual_seed(0)).split([5, n_updated], dim=1)
    kernel = multiscale_rbf_kernel(fixed.requires_grad_(), updated, min_bandwidth=20.0)
    assert th.allclose(th.autograd.grad(kernel.value.sum(), fixed)[0], kernel.gradient.sum(2), atol=1e-5)


@pytest.mark.parametrize("dim", [1, 6])
def test_exact_samples_are_a_fixed_point_under_the_multiscale_kernel(dim):
    """Stein's identity: the mean outward push is zero, to within 1% of the spread."""

    def outward_push(spread):
        fixed, updated = spread * th.randn(2, 40_000, 8, dim, generator=th.Generator().manual_seed(0))
        return (stein_direction(-fixed, multiscale_rbf_kernel(fixed, updated)) * updated).mean()

    assert outward_push(0.99) > 0 > outward_push(1.01)


def test_pre_squash_score_is_the_gradient_of_the_pulled_back_density():
    pre_squash, q_function = th.randn(5, 3, requires_grad=True), gaussian(0.3, 0.5)
    (expected,) = th.autograd.grad((q_function(pre_squash.tanh()) / 0.7 + tanh_log_det(pre_squash)).sum(), pre_squash)
    actions = pre_squash.detach().tanh()
    th.testing.assert_close(pre_squash_score(actions, -(actions - 0.3) / 0.25, 0.7), expected)


def test_tanh_correction_is_exact_where_tanh_saturates():
    pre_squash = th.tensor([[-40.0], [-20.0], [-1.0], [0.0], [0.3], [20.0], [40.0]], requires_grad=True)
    log_det = tanh_log_det(pre_squash)
    th.testing.assert_close(log_det, -2 * pre_squash.double().cosh().log().float().squeeze(1))
    th.testing.assert_close(th.autograd.grad(log_det.sum(), pre_squash)[0], -2 * pre_squash.detach().tanh())


def test_normal_density():
    value, mean, log_std = th.randn(3, 4, 5)
    expected = th.distributions.Normal(mean, log_std.exp()).log_prob(value).sum(-1)
    th.testing.assert_close(normal_log_prob(value, mean, log_std), expected)


def importance_soft_value(q_values, log_prob, ent_coef):
    return ent_coef * Weighing.of(q_values, log_prob, ent_coef).log_partition()


@pytest.mark.parametrize("n", [1, 16])
def test_uniform_soft_value_of_a_flat_q_is_exact(n):
    actions, log_prob = uniform_proposal((2, n, 3), CPU)
    th.testing.assert_close(importance_soft_value(flat(actions), log_prob, 0.5), th.full((2,), 0.5 * 3 * math.log(2)))
    th.testing.assert_close(Weighing.of(flat(actions), log_prob, 0.5).effective_sample_size(), th.full((2,), float(n)))


@pytest.mark.parametrize("proposal", ["uniform", "fitted"])
@pytest.mark.parametrize(
    ("q_function", "value"),
    [(lambda a: 2 * a.sum(-1), 1.28837), (gaussian(0.3, 0.2), -0.69073), (peaks([[-0.5], [0.5]], [0.3, 0.7]), 0.0)],
    ids=["linear", "gaussian", "mixture"],
)
def test_importance_sampling_converges_to_the_soft_value(proposal, q_function, value):
    n = 200_000
    sample = uniform_proposal((1, n, 1), CPU) if proposal == "uniform" else fitted_proposal(0.2 + 0.3 * th.randn(1, 8, 1), n)
    assert importance_soft_value(0.1 * q_function(sample[0]), sample[1], 0.1).item() == pytest.approx(0.1 * value, abs=1e-3)


@pytest.mark.parametrize(("dim", "uniform_error"), [(1, -0.24), (6, -31), (17, -146)])
def test_only_the_fitted_proposal_survives_many_dimensions(dim, uniform_error):
    q_function, value = gaussian(0, 0.1), dim * math.log(0.1 * math.sqrt(2 * math.pi))
    uniform, fitted = uniform_proposal((4000, 16, dim), CPU), fitted_proposal(0.1 * th.randn(4000, 16, dim), 16)
    errors = [importance_soft_value(q_function(a), log_prob, 1.0).mean().item() - value for a, log_prob in (uniform, fitted)]
    assert errors[0] == pytest.approx(uniform_error, rel=0.15)
    assert -0.2 * dim < errors[1] < 0


@pytest.mark.parametrize("dim", [1, 6, 17])
@pytest.mark.parametrize("n", [2, 4, 16])
def test_sample_entropy_is_unbiased_for_gaussians(dim, n):
    stds = th.logspace(-2, 0, dim)
    estimate = sample_entropy(3 + stds * th.randn(20_000 // n * 4, n, dim)).mean().item()
    assert estimate == pytest.approx(dim * UNIT_GAUSSIAN_ENTROPY + stds.log().sum().item(), abs=0.06)


def test_sample_entropy_sees_clusters():
    """A fitted Gaussian would give 0.73."""
    samples = th.randint(2, (4000, 16, 1)) - 0.5 + 0.02 * th.randn(4000, 16, 1)
    assert sample_entropy(samples).mean().item() == pytest.approx(UNIT_GAUSSIAN_ENTROPY + math.log(2 * 0.02), abs=0.1)


def test_sample_entropy_of_coincident_samples_is_finite():
    assert sample_entropy(th.ones(2, 4, 3)).isfinite().all()
