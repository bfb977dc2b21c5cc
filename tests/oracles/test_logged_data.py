"""Learning from logged data, on bandits whose fixed points are known."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_maxent import CQL, SAC, SQIL, SQL
from sb3_maxent.learning.batch import Scalars
from sb3_maxent.networks.actors import CategoricalActor
from tests.compiling.twins import slow_unless
from tests.oracles.fitting import falling, use_q
from tests.tasks import Bandit, SpacesEnv, box, gaussian

TWO_ARMS = spaces.Discrete(2)
pytestmark = pytest.mark.parametrize("seed", slow_unless([0, 1, 2], quick=[0]))


def pulls(actions, rewards, terminations=1):
    """A dataset of the one-state bandit."""
    obs, flags = np.ones((len(actions), 1)), np.zeros(len(actions))
    columns = dict(actions=actions, rewards=rewards + flags, terminations=terminations + flags, truncations=flags)
    return dict(observations=obs, next_observations=obs, **columns)


def make(algorithm, dataset, seed, action_space=TWO_ARMS, policy="MlpPolicy", policy_kwargs=(), **kwargs):
    settings = (
        dict(ent_coef=1.0, buffer_size=2000, policy_kwargs={"net_arch": [32], **dict(policy_kwargs)}, seed=seed) | kwargs
    )
    return algorithm(policy, Bandit(lambda action: 0, action_space), falling(0.01), dataset=dataset, **settings)


def beside_replay(model, actions, n_updates=300):
    """Update on the dataset and on a replay buffer of these actions, which all paid nothing."""
    for action in actions:
        model.replay_buffer.add(Bandit.OBS, Bandit.OBS, np.array([action]), 0, True, [{}])
    for update in range(n_updates):
        model._current_progress_remaining = 1 - update / n_updates
        model.train(1, 256)
    return model


@pytest.mark.parametrize(("algorithm", "share"), [(SAC, 0.5), (SQL, 0.25)])
def test_rlpd_weighs_the_data_by_its_share_and_not_by_its_size(algorithm, share, seed):
    """One pool of all rows would give 0.0099."""
    model = beside_replay(make(algorithm, pulls(np.zeros(10), 1), seed, dataset_share=share), np.zeros(1000))
    assert model.q_values(Bandit.OBS, 0) == pytest.approx(share, abs=0.01)


def test_cql_makes_the_rare_better_arm_lose(seed):
    actions = np.repeat([0, 1], [80, 20])
    model = make(CQL, pulls(actions, actions), seed, conservative_weight=1).learn_offline(300)
    assert model.q_values(Bandit.OBS, [0, 1]) == pytest.approx([0.2687, -0.0748], abs=0.03)


def test_cal_ql_lowers_no_value_below_the_logged_return(seed):
    actions = np.repeat([0, 1], [80, 20])
    model = make(CQL, pulls(actions, actions), seed, conservative_weight=1, calibrated=True)
    model.owners.replay.dataset.returns = lambda gamma: np.full(100, 0.5, np.float32)
    assert model.learn_offline(300).q_values(Bandit.OBS, [0, 1]) == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize("calibrated", [False, True])
def test_the_sampled_penalty_is_the_log_integral_less_the_logged_value(calibrated, seed):
    """The floor is the return times ``reward_scale``, -1. It holds for the policy's draws, which are two in three."""
    dataset = pulls(np.full((10, 2), 0.4), -0.5)
    model = make(CQL, dataset, seed, box(2), n_action_samples=500, calibrated=calibrated, conservative_weight=3)
    use_q(model, q := gaussian(0.1, 0.3))
    # A narrower actor hardly reaches the edges, where the floor holds up the integrand, and the log of its estimate is low.
    model.actor.log_std.bias.detach().fill_(0.5)
    term, _ = model.assemble_learner().critic_penalty(model._make_sources()["critic"].draw(64), Scalars(2, 0, 0))
    grid = th.cartesian_prod(*[th.linspace(-0.995, 0.995, 200)] * 2)
    plain, floored = (4 * values.exp().mean().item() for values in (q(grid), q(grid).clamp(min=-1)))
    integral = plain / 3 + floored * 2 / 3 if calibrated else plain
    assert term.item() / 3 == pytest.approx(np.log(integral) + 1, abs=0.03)


@pytest.mark.parametrize("space", [spaces.MultiBinary(9), spaces.Tuple([spaces.Discrete(5), box(1)])])
def test_the_sampled_penalty_counts_discrete_actions_too(space, seed):
    actions = np.zeros((4, 9)) if isinstance(space, spaces.MultiBinary) else (np.zeros(4), np.zeros((4, 1)))
    model = CQL(
        "MlpPolicy", SpacesEnv(box(1), space), dataset=pulls(np.zeros(4), 0) | dict(actions=actions), n_action_samples=300
    )
    use_q(model, lambda coded: 0 * coded.sum(-1)).set_random_seed(seed)
    _, metrics = model.assemble_learner().critic_penalty(model._make_sources()["critic"].draw(32), Scalars(1, 0, 0))
    assert metrics["conservative_gap"].item() == pytest.approx(model.policy.codec.max_entropy, abs=0.05)


@pytest.mark.parametrize("policy_kwargs", [{}, dict(actor_class=CategoricalActor)])
def test_sqil_values_an_action_by_how_likely_it_is_the_experts(policy_kwargs, seed):
    model = make(SQIL, pulls(np.repeat([0, 1], [75, 25]), -7), seed, policy_kwargs=policy_kwargs)
    assert beside_replay(model, [0, 1] * 50).q_values(Bandit.OBS, [0, 1]) == pytest.approx([0.6, 0.3333], abs=0.015)


def test_cloning_fits_the_logged_actions_whatever_they_paid(seed):
    actions = np.random.default_rng(seed).normal(0.3, 0.1, (2000, 1))
    model = make(SAC, pulls(actions, -100 * actions[:, 0]), seed, box(1), bc_updates=300, ent_coef="auto").learn_offline(300)
    drawn = model.sample_actions(Bandit.OBS, 5000)
    assert (drawn.mean(), drawn.std()) == pytest.approx((0.3, 0.1), abs=0.012) and float(model.owners.temperature()) == 1


def test_the_cloning_term_pulls_against_the_values(seed):
    """With rewards (0, 1), logged shares (0.8, 0.2) and weight 2, against the loss's minimum on a grid."""
    actions = np.repeat([0, 1], [80, 20])
    model = make(SAC, pulls(actions, actions), seed, bc_weight=2).learn_offline(300)
    p = np.linspace(0.01, 0.99, 981)
    loss = p * np.log(p) + (1 - p) * np.log(1 - p) - p - 2 * (0.2 * np.log(p) + 0.8 * np.log(1 - p))
    assert np.exp(model.log_prob(Bandit.OBS, 1)) == pytest.approx(p[loss.argmin()], abs=0.015)


@pytest.mark.parametrize(("backup_entropy", "value"), [(True, 2 + np.log(2)), (False, 2)])
@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_the_entropy_can_be_left_out_of_the_targets(algorithm, backup_entropy, value, seed):
    dataset = pulls(np.arange(100) % 2, 1, terminations=0)
    model = make(algorithm, dataset, seed, gamma=0.5, tau=0.5, batch_size=32, backup_entropy=backup_entropy).learn_offline(200)
    assert model.q_values(Bandit.OBS, [0, 1]) == pytest.approx([value] * 2, abs=0.02)
