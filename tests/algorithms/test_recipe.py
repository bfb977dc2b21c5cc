"""The recipe fills in what the user has left open, and never changes what a given setting means."""

import io
from copy import deepcopy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import SAC, SQL, compose, from_preset
from sb3_maxent.errors import ParameterMismatchError
from tests.saving.runs import short_pendulum, tiny_model
from tests.tasks import SpacesEnv, box

OBS = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
ACTIONS = np.linspace(-2, 2, 16)[:, None]


def build(env="Pendulum-v1", algorithm=SQL, policy="MlpPolicy", **kwargs):
    return algorithm(policy, env, buffer_size=100, device="cpu", **kwargs)


def zipped(model):
    model.save(file := io.BytesIO())
    return file


def trained(**kwargs):
    return tiny_model(algorithm=SQL, **kwargs).learn(40)


def test_sql_and_the_default_entries_have_one_recipe_and_sac_has_sb3s_defaults():
    env = "InvertedPendulum-v5"
    others = [build(env, SAC, recipe=True), *(from_preset(name, env, buffer_size=100) for name in ("sql", "sac_maxent"))]
    sac, sql, sac_maxent = (model.chosen for model in others)
    assert sac == sac_maxent != {} and sql == build(env).chosen == sac | {"route_tolerance": 0.1}
    for model in (build(algorithm=SAC), build(recipe=False)):
        assert (model.learning_rate, model.batch_size, model.gamma, model.reward_scale, model.chosen) == (
            3e-4,
            256,
            0.99,
            1,
            {},
        )
        assert model.policy.net_arch == [256, 256] and model.policy.standardizer is None


def test_a_value_that_equals_sb3s_default_counts_as_given():
    model = SQL("MlpPolicy", "Pendulum-v1", 3e-4, 100, gamma=0.99, n_steps=1, policy_kwargs=dict(layer_norm=False))
    assert (model.learning_rate, model.gamma, model.n_steps, model.policy.arguments["layer_norm"]) == (3e-4, 0.99, 1, False)
    assert model.policy.net_arch == model.chosen["policy_kwargs.net_arch"]
    # SB3's `load` refuses other policy_kwargs than the saved ones.
    assert SQL.load(zipped(model), policy_kwargs=dict(layer_norm=False, use_sde=False)).chosen == model.chosen


@pytest.mark.parametrize(("limit", "gamma"), [(10, 0.95), (100, 0.95), (200, 0.975), (10_000, 0.99), (None, 0.99)])
def test_the_discount_follows_the_time_limit(limit, gamma):
    env = SpacesEnv(box(2), box(1))
    assert build(gym.wrappers.TimeLimit(env, limit) if limit else env).gamma == gamma


@pytest.mark.parametrize("answer", [lambda *_: ["any"], lambda *_: None])
def test_a_simulator_that_answers_to_every_name_has_no_time_limit(answer):
    env = DummyVecEnv([lambda: SpacesEnv(box(2), box(1))])
    env.get_attr = answer
    assert build(env).gamma == 0.99


@pytest.mark.parametrize("n_envs", [1, 2, 8, 64])
def test_the_updates_per_transition_do_not_depend_on_the_envs(n_envs):
    model = build(make_vec_env(lambda: SpacesEnv(box(2), box(1)), n_envs))
    for each in (model, from_preset("sql", model.env, buffer_size=100)):
        assert each.gradient_steps / (each.train_freq.frequency * n_envs) == 0.5


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (dict(ent_coef=0.2), dict(reward_scale=1, n_steps=1, reward_unit=1, recency=0)),
        (dict(reward_scale=3), dict(ent_coef="auto")),
        (dict(policy_kwargs=dict(n_atoms=11)), dict(reward_scale="auto")),
        (dict(replay_buffer_class=ReplayBuffer), dict(n_steps=1, recency=0)),
        (dict(train_freq=8), dict(gradient_steps=1)),
        (dict(reward_scale=None, policy_kwargs=None), dict(reward_scale="auto", recency=1)),
        (dict(policy_kwargs=dict(n_atoms=None)), dict(reward_scale="auto_10")),
        (dict(prioritized_replay=True), dict(n_steps=2, recency=0)),
    ],
    ids=str,
)
def test_the_recipe_gives_way(given, expected):
    model = build(make_vec_env("Pendulum-v1", 4), **given)
    assert {name: getattr(model, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("actions", "given", "n_atoms"),
    [
        (box(2), {}, 51),
        (spaces.Discrete(2), {}, None),
        (spaces.Dict(k=spaces.Discrete(2), x=box(1)), {}, None),
        (box(2), dict(ent_coef=0.1), None),
        (box(2), dict(reward_scale="auto_10"), None),
        (box(2), dict(replay_buffer_class=ReplayBuffer), None),
        (box(2), dict(value_estimator="uniform"), None),
        (box(2), dict(policy_kwargs=dict(n_quantiles=4)), None),
    ],
    ids=str,
)
def test_critics_are_categorical_where_they_can_be(actions, given, n_atoms):
    assert build(SpacesEnv(box(2), actions), **given).policy.arguments["n_atoms"] == n_atoms


def test_a_cnn_keeps_sb3s_rate():
    assert build(SpacesEnv(spaces.Box(0, 255, (1, 36, 36), np.uint8), box(1)), policy="CnnPolicy").learning_rate == 3e-4


def test_the_choices_are_said_and_logged(capsys, tmp_path):
    model = tiny_model(algorithm=SQL, verbose=1)
    assert "gamma=0.95" in (said := capsys.readouterr().out) and "batch_size" not in said
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(40, log_interval=1)
    logged = pd.read_csv(tmp_path / "progress.csv")
    assert logged["recipe/gamma"][0] == 0.95 and logged["recipe/reward_scale"][0] == "auto"
    assert logged["train/reward_scale"].iloc[-1] == pytest.approx(1 / model.reward_unit, rel=0.1)


def test_a_file_without_the_later_arguments_gets_none_of_the_recipe():
    later = ["recipe", "backup_entropy", "policy_delay", "reward_scale", "n_steps", "recency"]
    build(recipe=False).save(file := io.BytesIO(), exclude=later)
    model = SQL.load(file, env=short_pendulum())
    assert [getattr(model, name) for name in later] == [False, True, 1, 1, 1, 0] and not model.chosen


def assign(model):
    model.ent_coef = 0.7
    return model


def cartpole(**kwargs):
    return tiny_model(gym.make("CartPole-v1"), SQL, **kwargs)


def like(model):
    return cartpole(policy_kwargs=model.policy_kwargs)


def after_state_dict(model):
    (other := like(model)).policy.load_state_dict(model.policy.state_dict())
    return assign(other)


def into_fixed(model):
    # A model that is built with a fixed temperature has no automatic scale, which atoms need.
    other = assign(like(model)) if model.policy.arguments["n_atoms"] else cartpole(ent_coef=0.7)
    with pytest.warns(UserWarning, match="keeps its own"):
        other.set_parameters(zipped(model))
    return other


PLAIN = dict(policy_kwargs=dict(net_arch=[8], n_atoms=None))


@pytest.mark.filterwarnings("ignore:.*replay buffer is empty")
@pytest.mark.parametrize("critics", [dict(policy_kwargs=dict(net_arch=[8], n_atoms=11)), PLAIN], ids=["categorical", "plain"])
@pytest.mark.parametrize(
    "fix", [assign, lambda model: SQL.load(zipped(model), model.env, ent_coef=0.7), into_fixed, after_state_dict]
)
def test_a_temperature_that_is_fixed_later_is_in_the_users_units(fix, critics):
    model, obs = cartpole(**critics).learn(40), np.ones(4, np.float32)
    q_values = model.q_values(obs, [0, 1])
    assert model.reward_unit != pytest.approx(1, rel=0.2)
    model = fix(model)
    assert model.q_values(obs, [0, 1]) == pytest.approx(q_values)
    for each in (model.learn(40), SQL.load(zipped(model))):
        assert (each.ent_coef, each.n_steps, getattr(each.replay_buffer, "n_steps", 1), each.recency) == (0.7, 1, 1, 0)
        assert np.diff(each.log_prob(obs, [0, 1])) == pytest.approx(np.diff(each.q_values(obs, [0, 1])) / 0.7, rel=1e-3)


MOVES = {
    "parameters": lambda model, source: model.set_parameters(source.get_parameters()),
    "zip": lambda model, source: model.set_parameters(zipped(source)),
    "part": lambda model, source: model.set_parameters({"policy": source.policy.state_dict()}, exact_match=False),
    "state dict": lambda model, source: model.policy.load_state_dict(source.policy.state_dict()),
    "policy": lambda model, source: setattr(model, "policy", deepcopy(source.policy)),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("settings", [{}, dict(reward_scale=3), dict(reward_scale="auto"), dict(ent_coef=0.2)], ids=str)
def test_borrowed_critics_keep_their_units(settings, move):
    critics = PLAIN if settings.get("reward_scale", "auto") != "auto" or "ent_coef" in settings else {}
    source, model = trained(**settings), trained(seed=1, **critics)
    MOVES[move](model, source)
    assert model.q_values(OBS, ACTIONS) == pytest.approx(source.q_values(OBS, ACTIONS))


def test_a_scale_of_the_users_stays_with_a_warning():
    model = trained(reward_scale=3)
    with pytest.warns(UserWarning, match="learned at reward_scale"):
        model.set_parameters(trained(**PLAIN).get_parameters())
    assert model.reward_scale == 3


@pytest.mark.parametrize("exact_match", [True, False])
@pytest.mark.parametrize("settings", [dict(recipe=False), dict(ent_coef=0.1)], ids=str)
def test_weights_of_other_critics_are_refused_whole(settings, exact_match):
    model = tiny_model(algorithm=SQL)
    before = th.nn.utils.parameters_to_vector(model.policy.parameters())
    with pytest.raises(ParameterMismatchError, match=r"recipe=False, or .*n_atoms=None"):
        model.set_parameters(tiny_model(algorithm=SQL, seed=1, **settings).get_parameters(), exact_match)
    assert th.nn.utils.parameters_to_vector(model.policy.parameters()).equal(before)


def test_a_temperature_that_is_fixed_before_any_update_turns_the_scale_off():
    model = tiny_model(algorithm=SQL, **PLAIN).learn(2)
    model.ent_coef = 0.1
    assert model.reward_unit == 1 and float(model.owners.temperature()) == pytest.approx(0.1)


def test_a_temperature_that_is_fixed_as_in_sb3_stays_in_the_users_units():
    model = trained()
    model.ent_coef_optimizer, model.ent_coef_tensor = None, th.tensor(0.3)
    expected, unit = 0.3 * model.reward_unit, model.reward_unit
    assert model.learn(40).reward_unit != pytest.approx(unit, rel=0.01)
    assert model.ent_coef == pytest.approx(expected) == float(model.ent_coef_tensor) * model.reward_unit


def test_a_scale_that_is_assigned_later_takes_a_fixed_temperature_as_it_was_given():
    model = assign(trained(**PLAIN))
    model.reward_scale = 2.0
    assert float(model.owners.temperature()) == pytest.approx(0.7)


@pytest.mark.parametrize("fixes_parent", [False, True])
def test_a_compositions_fixed_temperature_is_in_the_users_units(fixes_parent):
    parent = trained()
    model = compose([assign(parent)], gradient_steps=0) if fixes_parent else assign(compose([parent], gradient_steps=0))
    assert model.ent_coef == pytest.approx(0.7) == float(model.owners.temperature()) * model.reward_unit


def test_one_parent_with_a_centered_bonus_needs_no_correction():
    parent, obs = trained(env=gym.make("CartPole-v1"), n_steps=1, ent_coef="auto_1"), np.zeros(4, np.float32)
    model = compose([parent], gradient_steps=100, divergence_correction=True, tau=0.3)
    assert model.q_values(obs, [0, 1]) == pytest.approx(parent.q_values(obs, [0, 1]), abs=0.05 * parent.reward_unit)
    with pytest.raises(ValueError, match="n_steps=1"):
        compose([trained()], divergence_correction=True)


def test_a_buffer_that_comes_later_is_used_as_it_is():
    model = tiny_model(algorithm=SQL)
    buffer = model.replay_buffer = ReplayBuffer(50, model.observation_space, model.action_space, "cpu")
    assert model.learn(20).replay_buffer is buffer and model.n_steps == 1
    assert SQL.load(zipped(trained()), short_pendulum(), replay_buffer_class=ReplayBuffer).n_steps == 1


def test_priorities_that_come_later_replace_the_recipes_recency():
    model = trained()
    model.prioritized_replay = True
    assert model.learn(20).recency == 0


def test_loaded_transitions_get_the_recipes_returns(tmp_path):
    trained(recipe=False).save_replay_buffer(tmp_path / "replay")
    (model := tiny_model(algorithm=SQL)).load_replay_buffer(tmp_path / "replay")
    assert model.learn(20).replay_buffer.n_steps == model.n_steps > 1


def test_a_subclass_that_may_replace_rewards_gets_them_one_by_one_and_unscaled():
    class Shaped(SQL):
        def _make_learner(self):
            return replace(super()._make_learner(), reward=lambda batch: batch.rewards + 1)

    assert ((model := build(algorithm=Shaped)).n_steps, model.reward_scale) == (1, 1)


def test_the_recipe_cannot_be_switched_later():
    model = tiny_model(algorithm=SQL)
    with pytest.raises(ValueError, match="when a model is built"):
        model.recipe = False
    with pytest.raises(ValueError, match="when a model is built"):
        SQL.load(zipped(model), recipe=False)


@pytest.mark.parametrize(
    ("n_readings", "actions", "gain"), [(2, box(2), 1), (8, box(2), 2), (99, box(2), 7), (8, spaces.Discrete(2), 1)]
)
def test_the_gain_grows_with_the_observations_per_action(n_readings, actions, gain):
    assert build(SpacesEnv(box(n_readings), actions)).policy.arguments["action_gain"] == gain


def test_the_gain_multiplies_the_actions_and_moves_with_the_weights():
    plain, source, model = (tiny_model(policy_kwargs=dict(net_arch=[8], action_gain=gain)) for gain in (1, 4, 2))
    assert source.q_values(OBS, ACTIONS / 4) == pytest.approx(plain.q_values(OBS, ACTIONS), abs=1e-6)
    model.set_parameters(zipped(source))
    assert model.q_values(OBS, ACTIONS) == pytest.approx(source.q_values(OBS, ACTIONS))
    with pytest.raises(ValueError, match="action_gain"):
        plain.set_parameters(zipped(source))
    with pytest.raises(ValueError, match="all continuous"):
        build("CartPole-v1", policy_kwargs=dict(action_gain=2))


def test_normalized_rewards_use_as_much_of_the_atoms_as_raw_ones():
    envs = [make_vec_env("Pendulum-v1", seed=0), VecNormalize(make_vec_env("Pendulum-v1", seed=0))]
    raw, normalized = (build(env, learning_starts=2000, seed=0).learn(2000).reward_unit for env in envs)
    assert raw / 2 < normalized < 2 * raw


@pytest.mark.parametrize(
    "change", [dict(reward_scale=1.0), dict(reward_scale="auto_10"), dict(value_estimator="uniform")], ids=str
)
def test_a_later_setting_that_does_not_suit_the_atoms_is_refused(change):
    model, ((name, value),) = trained(), change.items()
    with pytest.raises(ValueError, match="n_atoms"):
        SQL.load(zipped(model), **change)
    with pytest.raises(ValueError, match="n_atoms"):
        setattr(model, name, value)
        model.learn(8)


def test_the_room_for_a_fixed_temperature_is_given_back():
    model = trained()
    unit, model.ent_coef = model.reward_unit, 50.0
    assert model.learn(40).reward_unit > 5 * unit
    model.ent_coef = "auto"
    assert model.learn(40).reward_unit < 2 * unit


def test_a_composition_may_have_priorities():
    assert compose([trained()], gradient_steps=0, prioritized_replay=True).recency == 0
