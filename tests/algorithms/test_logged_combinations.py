"""Logged data together with normalization, priorities, masks and composition."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import CQL, SAC, SQIL, SQL, compose
from sb3_maxent.learning.batch import RETURNS, Scalars
from tests.oracles.fitting import take_step, use_q
from tests.saving.runs import logs, short_pendulum, tiny_model
from tests.tasks import SpacesEnv, box

SCALARS = Scalars(1, 0, 0)


def normalized():
    return VecNormalize(make_vec_env(short_pendulum))


def draw(model, n=500):
    return model._make_sources()["critic"].draw(n)


def test_a_loaded_model_without_an_env_goes_on_normalizing(tmp_path):
    dataset = logs()
    dataset |= {key: np.array(dataset[key]) + 5 for key in ("observations", "next_observations")}
    tiny_model(normalized(), dataset=dataset).learn_offline(1).save(tmp_path / "model")
    assert draw(SAC.load(tmp_path / "model", dataset=dataset).learn_offline(1)).observations.mean().abs() < 0.3


def test_steady_rewards_are_scaled_as_they_would_be_online():
    """The returns to come are all 100, with no spread. VecNormalize follows the sums of past rewards."""
    env, dataset = normalized(), logs(n_steps=39) | dict(rewards=np.ones(39))
    model = tiny_model(env, CQL, dataset=dataset, reward_scale="auto", calibrated=True).learn_offline(1)
    spread = np.cumsum(0.99 ** np.arange(13)).std()
    assert env.ret_rms.var**0.5 == pytest.approx(spread, rel=1e-3)
    assert draw(model).context[RETURNS].numpy() == pytest.approx(100 / spread, rel=1e-3)
    # The automatic scale then puts the largest return on the last atom.
    assert model.owners.replay.reward_factor * 100 / spread == pytest.approx(5, rel=1e-3)


def test_priorities_change_neither_the_share_nor_the_logged_rows():
    model = tiny_model(dataset=logs(), prioritized_replay=True, dataset_share=0.25).learn(40)
    source, reported = model._make_sources()["critic"], []
    weights = source.draw(16).weights
    assert weights[4:].std() > 0.01
    assert (weights[:4].sum() / weights.sum()).item() == pytest.approx(0.25)
    source.replay.report = reported.append
    source.report(th.arange(16))
    assert reported[0].tolist() == list(range(4, 16))


def test_time_limits_can_count_as_terminations():
    dataset = logs() | dict(truncations=np.ones(40))
    assert draw(tiny_model(dataset=dataset)).discounts.all()
    assert not draw(tiny_model(dataset=dataset, replay_buffer_kwargs=dict(handle_timeout_termination=False))).discounts.any()


def test_a_logged_transition_weighs_as_much_in_the_penalty_as_in_the_bellman_error():
    model = tiny_model(algorithm=CQL, dataset=logs(), dataset_share=0.25, conservative_weight=3).learn(20)
    term, metrics = model.assemble_learner().critic_penalty(draw(model, 16), SCALARS)
    assert term.item() == pytest.approx(2 * 3 * 0.25 * metrics["conservative_gap"].item())


def test_cloning_counts_by_the_share_of_logged_transitions():
    def actor_metrics(bc_weight):
        model = tiny_model(dataset=logs(), dataset_share=0.25, bc_weight=bc_weight).learn(16)
        return take_step(model, "actor", draw(model, 16))

    plain, cloning = actor_metrics(0), actor_metrics(3)
    assert (cloning["actor_loss"] - plain["actor_loss"]).item() == pytest.approx(
        0.75 * cloning["cloning_loss"].item(), abs=1e-5
    )


def test_the_third_proposal_is_the_next_states_policy():
    model, asked = tiny_model(algorithm=CQL, dataset=logs()), []
    model.actor.latent_pi.register_forward_pre_hook(lambda _module, inputs: asked.append(inputs[0]))
    model.assemble_learner().critic_penalty(batch := draw(model, 4), SCALARS)
    th.testing.assert_close(asked, [batch.observations, batch.next_observations])


@pytest.mark.parametrize("is_hybrid", [False, True])
def test_the_penalty_leaves_out_what_the_state_forbids(is_hybrid):
    """The second choice has a value of 10, and is allowed only in the next state."""
    observations = spaces.Dict(x=box(1), action_mask=spaces.MultiBinary(2))
    env = SpacesEnv(observations, spaces.Tuple([spaces.Discrete(2), box(1)]) if is_hybrid else spaces.Discrete(2))
    before, after = (dict(x=np.zeros((4, 1)), action_mask=np.tile(mask, (4, 1))) for mask in ([1, 0], [0, 1]))
    dataset = dict(observations=before, next_observations=after, **dict.fromkeys(["rewards", "terminations"], np.zeros(4)))
    dataset |= dict(actions=(np.zeros(4), np.zeros((4, 1))) if is_hybrid else np.zeros(4), truncations=np.ones(4))
    model = tiny_model(env, CQL, "MultiInputPolicy", dataset=dataset, action_masking=True, n_action_samples=300)
    use_q(model, lambda coded: 10 * coded[..., 1])
    model.critic.table = lambda features: th.tensor([0.0, 10.0]).expand(2, len(features), 2)
    _, metrics = model.assemble_learner().critic_penalty(draw(model, 32), SCALARS)
    assert metrics["conservative_gap"].item() == pytest.approx(np.log(2) if is_hybrid else 0, abs=0.05)


def test_sqil_refuses_normalized_rewards_in_a_later_env():
    with pytest.raises(ValueError, match="which SQIL ignores"):
        tiny_model(algorithm=SQIL, dataset=logs()).set_env(normalized())


def test_a_composition_takes_the_states_of_a_dataset_but_not_its_settings():
    parent = tiny_model(algorithm=CQL, dataset=logs(), bc_weight=1, offline_updates=2).learn(2)
    composed = compose([parent, parent], None, 2)
    assert (composed.dataset, composed.bc_weight, composed.offline_updates) == (None, 0, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiny_model(algorithm=CQL, dataset=logs(), backup_entropy=True),
        lambda: tiny_model(backup_entropy=False),
        lambda: tiny_model(SpacesEnv(box(1), spaces.Discrete(2)), SQL, munchausen=0.5, n_steps=1),
    ],
)
def test_a_q_that_implies_no_reward_cannot_be_corrected(make):
    parent = make().learn(4)
    with pytest.raises(ValueError, match="soft Bellman equation"):
        compose([parent, parent], divergence_correction=True)
