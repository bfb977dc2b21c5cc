import pytest
import torch as th
from torch.nn.functional import huber_loss

from sb3_maxent.functional.quantiles import cosines, even_fractions, quantile_huber_loss, truncate


def test_each_fraction_lies_in_its_own_part():
    assert even_fractions(th.tensor([0.5, 0.5, 0.0, 1.0])).tolist() == [0.125, 0.375, 0.5, 1.0]


def test_cosines_begin_with_the_constant():
    th.testing.assert_close(cosines(th.tensor([1 / 3, 1.0]), 4), th.tensor([[1, 0.5, -0.5, -1], [1, -1, 1, -1]]))


@pytest.mark.parametrize(("n_dropped", "kept"), [(0, [1, 2, 3, 4, 8, 9]), (1, [1, 2, 3, 4]), (2, [1, 2])])
def test_truncation_drops_the_highest_of_the_pool_and_not_of_each_critic(n_dropped, kept):
    first_state = th.tensor([[3.0, 1.0, 2.0], [9.0, 4.0, 8.0]])
    found = truncate(th.stack([first_state, first_state + 10], dim=1), n_dropped)
    assert found.sort().values.tolist() == [kept, [value + 10 for value in kept]]


def test_the_loss_weighs_the_two_sides_of_a_quantile():
    """3 lies above 0, in the linear part, and -0.5 below, in the quadratic one. An impossible return counts for nothing."""
    quantile, returns = th.zeros(1, 1, requires_grad=True), th.tensor([[3.0, -0.5, 1e30]])
    loss = quantile_huber_loss(quantile, th.tensor([0.9]), returns, th.tensor([[0.25, 0.75, 0.0]]))
    loss.backward()
    assert loss.item() == pytest.approx(0.25 * 0.9 * 2.5 + 0.75 * 0.1 * 0.125)
    assert quantile.grad.item() == pytest.approx(-0.25 * 0.9 + 0.75 * 0.1 * 0.5)


def test_the_loss_and_its_gradient_are_those_of_the_plain_formula():
    quantiles, fractions = th.randn(2, 3, 4, requires_grad=True), th.rand(4)
    returns, probs, weights = 2 * th.randn(3, 5), th.randn(3, 5).softmax(1), th.rand(2, 3)
    errors = returns[:, None] - quantiles[..., None]
    pairs = (fractions[:, None] - (errors < 0).float()).abs() * huber_loss(errors, th.zeros_like(errors), reduction="none")
    losses = quantile_huber_loss(quantiles, fractions, returns, probs), (probs[:, None] * pairs).sum(3).mean(2)
    th.testing.assert_close(*losses)
    th.testing.assert_close(*(th.autograd.grad(loss, quantiles, weights) for loss in losses))
