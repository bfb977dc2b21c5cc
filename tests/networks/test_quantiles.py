import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy.special import logsumexp

from sb3_maxent import CQL, DIAYN, SAC, SQL, ValueSAC, compose
from sb3_maxent.learning.batch import Batch
from sb3_maxent.networks.critics import NextActions, Target
from tests.masked_task import MaskedEnv
from tests.saving.runs import tiny_model
from tests.tasks import SpacesEnv, box

BOX, THREE = box(1), spaces.Discrete(3)


def make(algorithm=SAC, action_space=BOX, networks=(), **kwargs):
    policy_kwargs = {"net_arch": [8], "n_quantiles": 3, **dict(networks)}
    return tiny_model(SpacesEnv(box(2), action_space), algorithm, policy_kwargs=policy_kwargs, **kwargs)


def use_quantiles(model, function):
    """Put quantiles in closed form, from actions (B, N, 1) to (E, B, N, K), in place of the critics and their targets."""
    model.critic.outputs = model.critic_target.outputs = lambda features, actions: function(actions)


@pytest.mark.parametrize(("n_quantiles", "n_dropped"), [(2, 1), (25, 2), (100, 8)])
def test_the_default_truncation_grows_with_the_quantiles(n_quantiles, n_dropped):
    assert make(networks=dict(n_quantiles=n_quantiles)).critic.n_dropped == n_dropped


def test_the_target_is_tqcs_and_the_actor_climbs_the_mean():
    model, obs = make(), th.zeros(2, 2)
    use_quantiles(model, lambda actions: th.tensor([[1.0, 2, 3], [4, 8, 9]])[:, None, None] + 0 * actions)
    learner, batch = model.assemble_learner(), Batch(obs, th.zeros(2, 1, 1), obs, th.ones(2), th.tensor([0.5, 0.0]))
    value = learner.value(batch, th.tensor(0.3))
    returns, probs = model.critic.target_returns(Target(batch.backup(value.values, 1), batch.discounts, value.outputs))
    bonus = -0.3 * model.actor.log_prob(obs, value.actions)[0]
    th.testing.assert_close(returns.sort().values, th.stack([1 + 0.5 * (th.arange(1, 5) + bonus), th.ones(4)]))
    assert (probs == 0.25).all()
    assert (learner.actor_q(obs, batch.actions) == 4.5).all()
    assert model.q_values(np.zeros(2), [0.0]) == 2.5


def test_sql_acts_by_the_q_whose_soft_maximum_is_its_value():
    """The truncated mean falls with the action, while the mean of all quantiles rises."""
    model, obs = make(SQL, ent_coef=1.0), np.zeros(2, np.float32)
    use_quantiles(model, lambda actions: th.cat([-2 * actions, -2 * actions, 20 + 10 * actions], -1).expand(2, -1, -1, -1))
    assert model.soft_value(obs, 4000) == pytest.approx(np.log(np.sinh(2)), abs=0.05)
    assert model.sample_actions(obs, 2000).mean() == pytest.approx(1 / 2 - 1 / np.tanh(2), abs=0.06)


def test_the_discrete_target_mixes_each_actions_lowest_critic():
    quantiles = th.tensor([[[0.0, 2], [9, 9]], [[3, 3], [4, 6]]]).unsqueeze(1)  # (E, 1, A, K)
    outputs, actions = th.cat([quantiles, th.rand(2).expand_as(quantiles)], -1), th.tensor([[[0.75, 0.25]], [[1, 3]]])
    critic = make(SQL, spaces.Discrete(2), dict(n_quantiles=2)).critic
    # V = 0.75 (1 + 1) + 0.25 (5 + 3), r = 1 and γ = 0.5.
    returns, probs = critic.target_returns(Target(th.tensor([2.75]), th.tensor([0.5]), outputs, NextActions(*actions)))
    assert (returns.tolist(), probs.tolist()) == ([[1.5, 2.5, 4.5, 5.5]], [[0.375, 0.375, 0.125, 0.125]])


def with_varied_quantiles(critic):
    for head in critic.heads:
        th.nn.init.normal_(head.embedding.weight, std=0.2)
    return critic


@pytest.mark.parametrize(("n_actions", "dueling"), [(3, True), (300, False)])
def test_discrete_values_are_the_mean_over_the_midpoints(n_actions, dueling):
    model = make(SAC, spaces.Discrete(n_actions), dict(n_quantiles=2, dueling=dueling))
    critic, features = with_varied_quantiles(model.critic), th.randn(4, 2)
    actions = model.actor.sample(features).actions
    expected = critic.quantiles(features, th.tensor([0.25, 0.75])).mean(-1) @ actions[0].T
    th.testing.assert_close(critic.values(features, actions), expected)
    drawn, fractions = critic.outputs(features, actions).chunk(2, -1)
    th.testing.assert_close(drawn, actions @ critic.quantiles(features, fractions[0, 0, 0]))
    assert not th.equal(drawn, critic.outputs(features, actions)[..., :2])


def test_a_hook_on_the_output_layer_takes_effect():
    critic, inputs = with_varied_quantiles(make(SAC, THREE).critic), (th.randn(4, 2), th.rand(5))
    expected = critic.quantiles(*inputs) + th.tensor([1.0, 0.0]).view(2, 1, 1, 1)
    critic.heads[0].output.register_forward_hook(lambda _layer, _inputs, outputs: outputs + 1)
    th.testing.assert_close(critic.quantiles(*inputs), expected)


def test_forbidden_actions_do_not_count():
    policy_kwargs = dict(net_arch=[8], n_quantiles=3, dueling=True)
    model = tiny_model(MaskedEnv(box(2), THREE), SQL, policy_kwargs=policy_kwargs, action_masking=True, ent_coef=1.0).learn(30)
    obs, masks = np.zeros(2, np.float32), np.array([True, False, True])
    q_values = model.q_values(obs, [0, 2], action_masks=masks)
    assert model.soft_value(obs, action_masks=masks) == pytest.approx(logsumexp(q_values), abs=1e-5)
    # A forbidden action's bonus is 1e30.
    assert model.logger.name_to_value["train/critic_loss"] < 10


@pytest.mark.parametrize("action_space", [BOX, THREE])
def test_a_skill_keeps_its_quantiles(action_space):
    model, obs = make(DIAYN, action_space, n_skills=2).learn(20), np.ones(2, np.float32)
    skill, action = model.extract_skill(1, SpacesEnv(box(2), action_space)), action_space.sample()
    model.skill = 1
    assert skill.q_values(obs, action) == pytest.approx(model.q_values(obs, action), abs=1e-5)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (dict(networks=dict(n_quantiles=1)), "n_quantiles must be a whole number of at least 2"),
        (dict(networks=dict(n_quantiles=257)), "n_quantiles must be a whole number from 2 to 256"),
        (dict(networks=dict(top_quantiles_to_drop_per_net=3)), "top_quantiles_to_drop_per_net must be .* from 0 to 2"),
        (dict(networks=dict(top_quantiles_to_drop_per_net=1, n_quantiles=None)), "needs n_quantiles"),
        (dict(networks=dict(n_atoms=5), reward_scale=1), "two kinds of critic"),
        (dict(action_space=THREE, networks=dict(top_quantiles_to_drop_per_net=1)), "and continuous actions"),
        (dict(action_space=THREE, networks=dict(weight_projection=True)), "weight_projection cannot hold"),
        (dict(action_space=THREE, networks=dict(net_arch=[])), "needs a hidden layer"),
        (dict(action_space=spaces.Discrete(200_000)), "The square of n_quantiles"),
        (dict(action_space=spaces.MultiBinary(9)), "n_quantiles needs continuous"),
        (dict(action_space=spaces.Tuple([THREE, BOX])), "n_quantiles needs continuous"),
        (dict(algorithm=SQL, value_estimator="uniform"), "n_quantiles needs a distribution"),
        (dict(algorithm=SQL, value_estimator="Fitted"), "n_quantiles needs a distribution"),
        (dict(algorithm=ValueSAC), "ValueSAC learns only its value"),
        (dict(algorithm=CQL), "CQL's penalty"),
    ],
)
def test_what_cannot_work_is_refused(kwargs, message):
    with pytest.raises(ValueError, match=message):
        make(**kwargs)


def test_a_composed_model_has_no_quantiles_of_its_own():
    with pytest.raises(ValueError, match="cannot use n_quantiles"):
        compose([make().learn(20) for _ in range(2)], policy_kwargs=dict(n_quantiles=3))
