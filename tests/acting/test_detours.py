"""Detours, and the setting that they come with."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_maxent import SQL, compose
from sb3_maxent.acting import detours
from sb3_maxent.learning.actor_losses import NoLoss
from sb3_maxent.networks.actors import ImplicitActor
from tests.algorithms.small_models import tiny
from tests.masked_task import MaskedEnv
from tests.oracles.fitting import use_q
from tests.tasks import Bandit, box, flat

HYBRID = spaces.Tuple([spaces.Discrete(2), box(1)])


def collected(q, stake, n_steps=400, algorithm=SQL, **kwargs):
    """The actions of three envs under a Q in closed form, and which of them are marked, both (steps, envs)."""
    env = DummyVecEnv(3 * [lambda: TimeLimit(Bandit(flat, box(1), loops=True), 10)])
    settings = {"learning_starts": 0, "gradient_steps": 0, "buffer_size": 3 * n_steps, "ent_coef": "auto_0.001"} | kwargs
    model = use_q(tiny(algorithm, env, policy_kwargs={"n_atoms": None}, n_steps=2, **settings), q)
    model.actor.margin.q_range.fill_(stake)
    buffer = model.learn(3 * n_steps).replay_buffer
    return buffer.actions[..., 0], buffer.off_policy


def slope(actions):
    return actions[..., 0]


def test_a_detour_holds_one_action_that_the_policy_would_not_take():
    actions, is_marked = collected(slope, stake=100)
    is_held = actions[1:] == actions[:-1]
    assert is_marked[1:][is_held].all() and is_marked[:-1][is_held].all() and is_held.sum() > 0.6 * is_marked.sum()
    assert not is_held[9::10].any(), "An episode's end ends its detour."
    assert is_marked[::10].mean() == pytest.approx(detours.RATE, abs=0.12)
    assert actions[~is_marked].mean() > 0.8 > 0.2 > actions[is_marked].mean()


def test_a_detour_ends_before_it_loses_its_stake():
    actions, is_marked = collected(slope, stake=0.3)
    assert is_marked.any() and actions[is_marked].min() > 0.2


def test_detours_become_rarer(monkeypatch):
    monkeypatch.setattr(detours, "N_AT_FULL_RATE", 5)
    _, is_marked = collected(slope, stake=100)
    assert 0 < is_marked[200::10].mean() < detours.RATE / 3


def test_there_are_none_without_a_tolerance_or_past_a_predict_of_the_users():
    class Filtered(SQL):
        def predict(self, *args, **kwargs):
            actions, state = super().predict(*args, **kwargs)
            return actions.clip(0.9), state

    assert not collected(slope, 100, 50, route_tolerance=0)[1].any()
    assert collected(slope, 100, 50, Filtered)[0].min() >= 0.899


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("actions", [spaces.Discrete(5, start=-2), spaces.MultiDiscrete([20, 20])], ids=str)
def test_detours_obey_masks(actions, policy):
    model = tiny(SQL, DummyVecEnv(2 * [lambda: MaskedEnv(box(2), actions)]), policy, train_freq=10).learn(200)
    assert model.owners.controller.n_detours > 10


def test_returns_stop_in_front_of_marked_actions_also_in_a_converted_or_resumed_buffer(tmp_path):
    model = tiny(SQL, n_steps=3, train_freq=5).learn(150)
    marks = model.replay_buffer.off_policy[:150, 0].copy()
    assert marks[:10].all() and marks[10:].any() and not marks[10:].all()
    expected = [1 if marks[row + 1] else 2 if marks[row + 2] else 3 for row in range(140)]
    model.save_checkpoint(tmp_path)
    resumed, model.buffer_size = SQL.load_checkpoint(tmp_path, "Pendulum-v1"), 400
    model.owners.replay.follow_settings()
    for buffer in (model.replay_buffer, resumed.replay_buffer):
        last_rows, _, _ = buffer.n_step_returns(np.arange(140), np.zeros(140, int), None)
        assert (last_rows - np.arange(140) + 1).tolist() == expected


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 0.1),
        ({"route_tolerance": 0}, 0),
        ({"ent_coef": 0.1}, 0),
        ({"ent_coef": 0.1, "route_tolerance": 0.2}, 0.2),
        ({"recipe": False}, 0),
        ({"value_estimator": "uniform"}, 0),
        ({"env": MaskedEnv(box(1), HYBRID)}, 0),
    ],
)
def test_who_gets_a_tolerance(settings, tolerance):
    assert tiny(SQL, **settings).learn(14).route_tolerance == tolerance


def test_the_recipes_tolerance_gives_way_to_a_temperature_that_is_fixed_later():
    chosen, given = tiny(SQL, "CartPole-v1").learn(30), tiny(SQL, "CartPole-v1", route_tolerance=0.1).learn(30)
    chosen.ent_coef = given.ent_coef = 0.001
    obs = np.zeros(4)
    softmax = th.tensor(chosen.q_values(obs, [0, 1]) / 0.001).log_softmax(0).numpy()
    assert chosen.log_prob(obs, [0, 1]) == pytest.approx(softmax, abs=0.01)
    given.predict(obs)
    assert (chosen.route_tolerance, given.route_tolerance) == (0, 0.1)


def test_a_tolerance_that_is_given_later_stays_even_if_it_equals_the_recipes(tmp_path):
    (model := tiny(SQL, "CartPole-v1").learn(30)).save(tmp_path / "model")
    model.ent_coef = 0.1
    assert not model.actor.margin.is_on
    model.route_tolerance = 0.1
    for each in (model, SQL.load(tmp_path / "model", ent_coef=0.1, route_tolerance=0.1)):
        each.predict(np.zeros(4))
        assert each.actor.margin.is_on and each.route_tolerance == 0.1


def test_borrowed_weights_bring_no_tolerance_and_no_sampler_that_lacks_it():
    (plain := tiny(SQL, route_tolerance=0)).set_parameters(tiny(SQL).learn(20).get_parameters())
    assert not plain.actor.margin.is_on
    model, implicit = tiny(SQL, route_tolerance=0.2), tiny(SQL, policy_kwargs={"actor_class": ImplicitActor})
    with pytest.raises(ValueError, match="route_tolerance needs"):
        model.set_parameters(implicit.get_parameters())
    assert model.learn(20).actor.margin() > 0


def test_the_margins_of_a_composition_add_up_in_any_order():
    parents = [tiny(SQL, "CartPole-v1", route_tolerance=tolerance).learn(30) for tolerance in (0, 0.5)]
    one, other = (compose(each) for each in (parents, parents[::-1]))
    assert one.actor.margin().item() * one.reward_unit == pytest.approx(
        other.actor.margin().item() * other.reward_unit, rel=1e-4
    )
    assert one.actor.margin() > 0


def test_components_that_choose_apart_lose_no_more_than_the_margin_together():
    model = tiny(SQL, MaskedEnv(box(2), spaces.MultiDiscrete([5] * 8), masked=False), route_tolerance=0.5).learn(30)
    model.ent_coef, obs = 1e-6, np.zeros(2, np.float32)
    best = model.q_values(obs, model.predict(obs, deterministic=True)[0])
    losses = (best - model.q_values(obs, model.sample_actions(obs, 500))) / model.reward_unit
    assert 0.1 * model.actor.margin() < losses.max() < model.actor.margin()


def test_a_loss_of_the_users_need_not_measure_the_routes():
    class Own(SQL):
        def _make_actor_loss(self):
            return NoLoss(self.actor)

    assert tiny(Own, "CartPole-v1").learn(30).actor.margin() == 0


def test_states_nearby_stay_out_of_the_actors_batch_norm():
    model = tiny(SQL, policy_kwargs={"batch_norm": True, "normalize_actor": True}).learn(30)
    counts = {int(value) for name, value in model.actor.state_dict().items() if name.endswith("num_batches_tracked")}
    assert counts == {model._n_updates}


def test_the_margin_travels_with_the_model_and_with_its_policy(tmp_path):
    model = tiny(SQL).learn(30)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    actors = [SQL.load(tmp_path / "model").actor, type(model.policy).load(tmp_path / "policy").actor]
    assert [(actor.margin(), actor.margin.is_on) for actor in actors] == 2 * [(model.actor.margin(), True)]
    assert SQL.load(tmp_path / "model", route_tolerance=0).actor.margin() == 0 < model.actor.margin()


@pytest.mark.parametrize("tolerance", [-0.1, 1.5, float("nan"), "much", True])
def test_a_meaningless_tolerance_is_refused(tolerance):
    with pytest.raises(ValueError, match="route_tolerance"):
        tiny(SQL, route_tolerance=tolerance)
    with pytest.raises(ValueError, match="route_tolerance"):
        tiny(SQL).route_tolerance = tolerance


def test_a_sampler_that_cannot_keep_routes_is_refused():
    with pytest.raises(ValueError, match=r"route_tolerance needs .* ImplicitActor"):
        tiny(SQL, route_tolerance=0.1, policy_kwargs={"actor_class": ImplicitActor})
    with pytest.raises(ValueError, match=r"route_tolerance needs .* HybridActor"):
        tiny(SQL, MaskedEnv(box(1), HYBRID)).route_tolerance = 0.1
