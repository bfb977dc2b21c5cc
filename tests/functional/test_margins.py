"""The weights of modes under a margin, and which of a few actions share a mode."""

import pytest
import torch as th

from sb3_maxent.functional.routes import best_elsewhere, count_modes, lifts, mode_lifts, nearest_peaks

each_seed = pytest.mark.parametrize("seed", range(3))
DEPTH = th.tensor(0.01)


def test_a_mode_weighs_one_less_the_square_of_its_loss_or_else_what_it_did():
    energies = 1000 - th.tensor([0.0, 25, 50, 99, 100, 130])
    weights = (energies + lifts(energies, th.tensor(100.0)) - 1000).double().exp()
    assert weights[:4].tolist() == pytest.approx([1, 1 - 0.25**2, 1 - 0.5**2, 1 - 0.99**2], rel=1e-3)
    assert weights[4:].log().tolist() == [-100, -130]


@pytest.mark.parametrize("margin", [0.0, 0.5])
def test_a_margin_below_the_temperature_lifts_nothing_that_loses_as_much(margin):
    assert lifts(th.tensor([0.0, -0.4, -3, -1e30]), th.tensor(margin)).tolist() == [0, 0, 0, 0]


def test_a_mode_counts_by_its_whole_mass_however_many_actions_it_has():
    peaks, log_weights = th.tensor([[0, 0, 0, 3]]), th.tensor([[0.0, -1, -2, -30]])
    shares = (log_weights + mode_lifts(peaks, log_weights, th.tensor(1e4))).softmax(1)
    assert shares[0].tolist() == pytest.approx([*(log_weights[0, :3].softmax(0) / 2).tolist(), 0.5], abs=1e-4)
    assert count_modes(peaks, shares).item() == pytest.approx(2)
    assert count_modes(peaks, log_weights.softmax(1)).item() == pytest.approx(1)


@each_seed
@pytest.mark.parametrize("dim", [1, 3, 17])
def test_a_single_peak_is_one_mode_with_any_number_of_axes(dim, seed):
    th.manual_seed(seed)
    actions, stretch = 2 * th.rand(200, 20, dim) - 1, th.randn(dim, dim)

    def q(actions):
        return -((actions - 0.3) @ stretch).norm(dim=-1).sqrt()

    assert (nearest_peaks(actions, q(actions), q, DEPTH) == q(actions).argmax(1, keepdim=True)).all()


def test_equal_actions_and_a_flat_q_are_one_mode():
    def q(actions):
        return 0 * actions.sum(-1)

    for actions in (th.zeros(2, 20, 3), th.rand(2, 20, 3)):
        assert (nearest_peaks(actions, q(actions), q, DEPTH) == 0).all()


@each_seed
@pytest.mark.parametrize("dim", [1, 8])
def test_actions_join_the_best_of_their_own_peak(dim, seed):
    th.manual_seed(seed)
    centers, heights = th.tensor([-0.7, 0.0, 0.7])[:, None].expand(-1, dim), th.tensor([0.0, -0.2, -0.1])
    homes = th.arange(21) % 3
    actions = centers[homes] + 0.03 * th.randn(50, 21, dim)

    def q(actions):
        return (heights - 5 * (actions.unsqueeze(2) - centers).square().sum(-1)).amax(-1)

    best = q(actions).unsqueeze(1).masked_fill(homes != homes.unsqueeze(1), -th.inf).argmax(2)
    assert (nearest_peaks(actions, q(actions), q, DEPTH) == best).all()
    assert (nearest_peaks(actions, q(actions), q, th.tensor(100.0)) == q(actions).argmax(1, keepdim=True)).all()


def test_a_detour_is_the_best_action_that_is_as_far_from_the_usual_ones_as_the_first():
    candidates, q_values = th.tensor([[[0.0], [0.8], [-0.5], [-0.9]]]), th.tensor([[0.0, 9, 2, 1]])
    assert best_elsewhere(candidates, q_values, usual=th.tensor([[[0.9]]])).item() == 2
    assert best_elsewhere(candidates, q_values, usual=th.tensor([[[0.9], [-0.5]]])).item() == 0


def test_any_unusual_discrete_action_can_be_a_detour():
    th.manual_seed(0)
    actions = th.randint(4, (2000, 32))
    chosen = best_elsewhere(th.eye(4)[actions], -actions.float(), usual=th.eye(4)[:1].expand(2000, 1, 4))
    assert (actions[range(2000), chosen].bincount() > 100).tolist() == [True] * 4
