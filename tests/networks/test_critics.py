import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_maxent import SAC, SQL
from sb3_maxent.functional.values import project
from sb3_maxent.networks.critics import CategoricalCritic, Critic, DuelingCritic, Target
from tests.tasks import SpacesEnv, box

XQC = {"batch_norm": True, "weight_projection": True, "n_atoms": 21}


def make(critic_class, action_space, **kwargs):
    return critic_class(box(3), action_space, [16], FlattenExtractor(box(3)), **kwargs)


def test_projection_shares_mass_between_neighbours_and_clips():
    positions, probs = th.tensor([[0.25, 1.0, -7.0, 2.0]]), th.tensor([[0.4, 0.3, 0.2, 0.1]])
    th.testing.assert_close(project(positions, probs, th.linspace(-2, 2, 5)), th.tensor([[0.2, 0.0, 0.3, 0.4, 0.1]]))


def test_categorical_target_moves_the_lower_critics_atoms():
    critic = make(CategoricalCritic, box(1), n_atoms=11)
    lower, higher = th.zeros(2, 11)
    lower[[3, 7]], higher[9] = 0.5, 1.0  # -2 or 2; 4
    next_outputs = th.stack([higher, lower]).log()[:, None, None].expand(2, 2, 1, 11)
    # r = 1 and γ = 0.5 take -2 and 2 to 0 and 2. After a termination only r is left.
    probs = critic.target_probs(Target(values=th.ones(2), discounts=th.tensor([0.5, 0.0]), next_outputs=next_outputs))
    expected = th.zeros(2, 11)
    expected[0, [5, 7]], expected[1, 6] = 0.5, 1.0
    th.testing.assert_close(probs, expected)


def test_batch_norm_sees_both_ends_of_a_transition_and_nothing_else():
    critic = make(Critic, box(1), batch_norm=True).train()
    here, there = (th.randn(8, 3), th.randn(8, 1, 1)), (th.randn(8, 3) + 4, th.randn(8, 1, 1))
    critic.values(*here)
    input_norm = critic.qf0[0]
    assert not input_norm.running_mean.any()
    ours = critic.td_outputs(*here, *there)
    th.testing.assert_close(input_norm.running_mean[:3], 0.01 * th.cat([here[0], there[0]]).mean(0))
    # A row that stands at both ends is normalized alike at both.
    there[0][0], there[1][0] = here[0][0], here[1][0]
    th.testing.assert_close(critic.td_outputs(*here, *there)[:, 0], critic.td_outputs(*there, *here)[:, 0])
    assert not th.allclose(ours, critic.td_outputs(*here, *there))


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_weights_stay_at_unit_length(algorithm):
    policy_kwargs = {"net_arch": [16], **XQC}
    model = algorithm("MlpPolicy", "Pendulum-v1", 0.01, 200, batch_size=8, policy_kwargs=policy_kwargs, reward_scale="auto")
    before = model.critic.qf0[1].weight.clone()
    model.learn(model.learning_starts + 10)
    lengths = th.cat([layer.weight.norm(dim=1) for layer in model.critic.modules() if isinstance(layer, nn.Linear)])
    th.testing.assert_close(lengths, th.ones_like(lengths))
    assert not th.allclose(before, model.critic.qf0[1].weight)


def test_dueling_value_is_the_mean_over_actions():
    critic, features = make(DuelingCritic, spaces.Discrete(4)), th.randn(5, 3)
    th.testing.assert_close(critic.table(features)[0].mean(-1), critic.qf0(features)[:, 0])


def test_dropout_acts_in_training_and_its_targets_but_not_in_predictions():
    model = SAC("MlpPolicy", SpacesEnv(box(3), box(1)), buffer_size=1, policy_kwargs={"dropout_rate": 0.5}, device="cpu")
    inputs = th.ones(1, 3), th.ones(1, 1, 1)
    for is_training in (True, False):
        model.policy.set_training_mode(is_training)
        for critic in (model.critic, model.critic_target):
            assert th.equal(critic.values(*inputs), critic.values(*inputs)) != is_training


def test_redq_target_is_the_minimum_of_a_random_subset():
    policy_kwargs = {"n_critics": 4, "net_arch": []}
    env = SpacesEnv(box(3), box(1))
    model = SAC("MlpPolicy", env, buffer_size=9, gamma=1, n_target_critics=2, policy_kwargs=policy_kwargs, device="cpu").learn(
        5
    )
    for critic in (model.critic, model.critic_target):
        for value, network in enumerate(critic.q_networks):
            nn.init.zeros_(network[0].weight)
            nn.init.constant_(network[0].bias, value)
    batch = model._as_batch(model.replay_buffer.sample(1))
    minima = th.cat([model._make_value()(batch, th.zeros(())).values for _ in range(1000)]).round().long()
    assert (th.bincount(minima, minlength=4) / 1000).tolist() == pytest.approx([3 / 6, 2 / 6, 1 / 6, 0], abs=0.05)
    assert model._actor_q(batch.observations, batch.actions).item() == 1.5
