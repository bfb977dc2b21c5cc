"""The mathematics of weighted pools and scouts, against closed forms."""

import math

import pytest
import torch as th

from sb3_maxent.functional.resampling import Weighing, gumbel
from sb3_maxent.functional.transport import climb, even_homes, is_spare, relocation_loss, shortage, width_loss
from sb3_maxent.networks.actors import ParticleActor
from sb3_maxent.networks.actors.particles import Particles
from sb3_maxent.policies import MlpPolicy
from tests.tasks import box, flat, gaussian


@pytest.mark.parametrize("dim", [1, 3])
@pytest.mark.parametrize(("q", "log_partition"), [(flat, math.log(2)), (gaussian(0.3, 0.2), -0.69073)], ids=["flat", "peak"])
def test_the_mean_weight_is_the_integral_however_wrong_the_sampler_is(q, log_partition, dim):
    actor = MlpPolicy(box(1), box(dim), lambda _: 0, [], actor_class=ParticleActor, n_components=3, n_uniform=2).actor
    particles = Particles(*(part.expand(200_000, -1, -1) for part in (th.randn(1, 3, dim), th.randn(1, 3, dim) - 1)))
    weighing = actor.weigh(actor.pool(particles), q, th.tensor(1.0))
    assert weighing.log_partition().exp().mean().log() == pytest.approx(dim * log_partition, abs=0.03)


def test_what_two_weighed_actions_say():
    """Two cells of volume 1, with exp(Q / α) of 1 and 3. The sampler draws only from the first."""
    energies = th.tensor([[1.0, 3.0]]).log()
    weighing = Weighing(energies, energies - math.log(0.5))
    assert weighing.shares()[0].tolist() == pytest.approx([0.25, 0.75])
    assert weighing.log_partition().item() == pytest.approx(math.log(4))
    assert weighing.entropy().item() == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))
    assert weighing.sampler_kl(th.zeros(1, 1)).item() == pytest.approx(-math.log(0.25))
    assert weighing.effective_sample_size().item() == pytest.approx(1.6)


def test_gumbel_noise_draws_from_the_softmax_and_is_finite():
    shares = th.tensor([0.1, 0.2, 0.7])
    choices = (shares.log() + gumbel(th.randn(100_000, 3))).argmax(1)
    assert (choices.bincount() / len(choices)).tolist() == pytest.approx(shares.tolist(), abs=0.01)
    assert gumbel(th.tensor([-50.0, 50.0])).isfinite().all()


@pytest.mark.parametrize("std", [0.25, 0.5, 1.0])
def test_widths_follow_the_gradient_of_the_kl(std):
    """d KL(N(0, σ²) ‖ N(0, τ²)) / d log σ = σ² / τ² - 1, here with τ = 0.5."""
    log_std, offsets = th.tensor(math.log(std), requires_grad=True), std * th.randn(1, 400_000, 1)
    width_loss(-offsets / 0.5**2, offsets, log_std.expand_as(offsets)).backward()
    assert log_std.grad == pytest.approx(std**2 / 0.5**2 - 1, abs=0.04)


@pytest.mark.parametrize("dim", [1, 6, 17])
def test_scouts_reach_a_peak_in_any_dimension(dim):
    q = gaussian(0.2, 0.05)
    scouts, q_values = climb(2 * th.rand(1000, 1, dim) - 1, q)
    assert th.allclose(q_values, q(scouts))
    assert (scouts - 0.2).square().mean(-1).sqrt().amin(1).median() < 0.1


def test_homes_split_the_box_evenly():
    nearest = th.cdist(2 * th.rand(50_000, 6) - 1, even_homes(16, 6)).argmin(1)
    assert (16 * nearest.bincount() / len(nearest)).tolist() == pytest.approx([1] * 16, abs=0.35)


def test_only_a_gaussian_that_the_policy_needs_is_not_spare():
    """Three crowd one mode, one covers a mode alone, and one draws where Q is low."""
    particles = Particles(th.tensor([0.0, 0.0, 0.0, 1.0, 2.0]).view(1, 5, 1), th.full((1, 5, 1), -3.0))
    spare = is_spare(th.tensor([[0.25, 0.25, 0.25, 0.24, 0.01]]), particles.log_probs(particles.means))
    assert spare[0].tolist() == [True, True, True, False, True]


@pytest.mark.parametrize(("spare", "moved"), [([1, 1, 1], [0, 0, 1]), ([1, 1, 0], [0, 1, 0]), ([0, 0, 0], [0, 0, 0])])
def test_a_scout_pulls_and_narrows_the_spare_gaussian_whose_home_is_nearest(spare, moved):
    means, log_stds = th.zeros(1, 3, 1, requires_grad=True), th.zeros(1, 3, 1, requires_grad=True)
    homes, scouts = th.tensor([[-0.6], [0.0], [0.6]]), th.tensor([[[0.5], [-0.5]]])
    # The second scout is where the pool has as many draws as it should.
    shortages = shortage(th.tensor([[12.0, 3.0]]), log_partition=th.tensor([3.0]))
    relocation_loss(means, log_stds, homes, th.tensor([spare]).bool(), scouts, shortages).backward()
    assert (-means.grad).sign().flatten().tolist() == log_stds.grad.sign().flatten().tolist() == moved
