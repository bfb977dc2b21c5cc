import matplotlib as mpl
import numpy as np
import pytest
import torch as th
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from sb3_maxent import SAC, SQL
from sb3_maxent.plots import goal_shares, plot_multigoal, plot_q_function

ENV_ID = "MaxEnt/MultiGoal-v0"
TINY = dict(policy_kwargs=dict(net_arch=[16]), buffer_size=100, seed=0, device="cpu")


def scripted(rule):
    model = SQL("MlpPolicy", ENV_ID, **TINY)
    model.sample_actions = lambda obs, n: rule(obs)[:, None]
    return model


@pytest.mark.parametrize(
    ("action", "shares"),
    [((1, 0), [1, 0, 0, 0]), ((-1, 0), [0, 1, 0, 0]), ((0, 1), [0, 0, 1, 0]), ((0, -1), [0, 0, 0, 1]), ((1, 1), [0, 0, 0, 0])],
)
def test_shares_of_a_straight_walk(action, shares):
    assert goal_shares(scripted(lambda obs: np.tile(action, (len(obs), 1))), n_rollouts=10).tolist() == shares


def test_shares_of_a_policy_that_follows_its_start():
    shares = goal_shares(scripted(lambda obs: np.sign(obs) * [1, 0]))
    np.testing.assert_allclose(shares, [0.5, 0.5, 0, 0], atol=0.1)
    assert shares.sum() == 1


def test_the_panel_shows_the_peak_and_the_samples_where_they_are():
    model = SQL("MlpPolicy", ENV_ID, **TINY)
    model.q_values = lambda obs, actions: -np.square(actions - obs).sum(axis=-1)
    model.sample_actions = lambda obs, n: np.tile(obs, (n, 1))
    ax = Figure().subplots()
    top_band = plot_q_function(ax, model, [0.5, -0.25], n_samples=7).get_paths()[-1]
    assert top_band.contains_point((0.5, -0.25))
    assert not top_band.contains_point((-0.25, 0.5))
    assert ax.collections[-1].get_offsets().tolist() == [[0.5, -0.25]] * 7


@pytest.mark.parametrize("algorithm", [SQL, SAC])
def test_the_picture_depends_on_its_seed_and_leaves_no_trace(algorithm):
    def points(seed):
        arena, panel = plot_multigoal(model, states=[(1, 2)], n_rollouts=3, seed=seed).axes
        return arena.lines[0].get_xydata().tolist(), panel.collections[-1].get_offsets().tolist()

    untouched = algorithm("MlpPolicy", ENV_ID, **TINY).sample_actions(np.zeros(2), 3)
    model = algorithm("MlpPolicy", ENV_ID, **TINY)
    rng_state, settings, figures = th.get_rng_state(), mpl.rcParams.copy(), plt.get_fignums()
    first, other = points(seed=0), points(seed=1)
    assert th.equal(th.get_rng_state(), rng_state)
    assert (mpl.rcParams.copy(), plt.get_fignums()) == (settings, figures)
    assert np.array_equal(model.sample_actions(np.zeros(2), 3), untouched)
    assert points(seed=0) == first
    assert first[0] != other[0]
    assert first[1] != other[1]


def test_another_task_is_refused():
    model = SQL("MlpPolicy", "Pendulum-v1", **TINY)
    with pytest.raises(ValueError, match="trained on MaxEnt/MultiGoal-v0"):
        plot_multigoal(model)
    with pytest.raises(ValueError, match="Box of two actions"):
        plot_q_function(Figure().subplots(), model, [0, 0, 0])
