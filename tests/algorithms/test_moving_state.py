"""However a model's state is moved or changed, the result has the policy, the temperature and the settings that it should."""

import io
import tempfile
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import example, given, settings
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC, compose
from sb3_maxent.buffers import PrioritizedReplayBuffer
from tests.saving.runs import lower_level, short_pendulum, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:.*replay buffer is empty")
KINDS = {"sac": (SAC, short_pendulum), "sql": (SQL, short_pendulum), "discrete": (SQL, lambda: gym.make("CartPole-v1"))}
# With categorical critics, a fixed α would move with the scale of rewards.
PLAIN = dict(learning_rate=0.05, policy_kwargs=dict(net_arch=[8], n_atoms=None))


def as_file(model):
    model.save(file := io.BytesIO())
    return file


def by_checkpoint(model, env, **custom_objects):
    with tempfile.TemporaryDirectory() as folder:
        model.save_checkpoint(folder)
        return type(model).load_checkpoint(folder, env, "cpu", custom_objects)


def into_new_model(move):
    def operation(model, env):
        ent_coef = "auto" if model.ent_coef_optimizer else float(model.ent_coef_tensor) * model.reward_unit
        move(target := tiny_model(env, type(model), ent_coef=ent_coef, seed=1, **PLAIN), model)
        return target

    return operation


def in_place(change):
    return lambda model, env: (change(model, env), model)[1]


def freeze(model, _env):
    model.ent_coef_optimizer, model.ent_coef_tensor = None, th.tensor(0.3)


# Each takes a model and a new env, and gives a model. The number is the temperature that it sets, if any.
OPERATIONS = {
    "load": (lambda model, env: type(model).load(as_file(model), env), None),
    "load as learned": (lambda model, env: type(model).load(as_file(model), env, ent_coef="auto"), None),
    "load as fixed": (lambda model, env: type(model).load(as_file(model), env, ent_coef=0.02), 0.02),
    "custom_objects": (lambda model, env: type(model).load(as_file(model), env, custom_objects={"ent_coef": 0.7}), 0.7),
    "checkpoint": (by_checkpoint, None),
    "checkpoint as fixed": (lambda model, env: by_checkpoint(model, env, ent_coef=0.4), 0.4),
    "parameters": (into_new_model(lambda target, model: target.set_parameters(model.get_parameters())), None),
    "parameters of a zip": (into_new_model(lambda target, model: target.set_parameters(as_file(model))), None),
    "set_env": (in_place(lambda model, env: model.set_env(env)), None),
    "assign a number": (in_place(lambda model, _: setattr(model, "ent_coef", 0.05)), 0.05),
    "assign auto": (in_place(lambda model, _: setattr(model, "ent_coef", "auto")), None),
    "drop the optimizer": (in_place(lambda model, _: setattr(model, "ent_coef_optimizer", None)), None),
    "freeze": (in_place(freeze), 0.3),
}


def behaviour(model):
    """Random actions for fixed noise, which for SQL depend on the temperature, and their values."""
    obs = np.random.default_rng(0).normal(size=(32, *model.observation_space.shape)).astype(np.float32)
    th.manual_seed(0)
    actions, _ = model.predict(obs)
    return np.append(actions, model.q_values(obs, actions))


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.sampled_from(sorted(KINDS)), st.lists(st.sampled_from(sorted(OPERATIONS)), min_size=1, max_size=4))
@example("sac", ["parameters", "parameters of a zip", "drop the optimizer", "checkpoint", "load as learned"])
@example("discrete", ["load as fixed", "freeze", "load", "assign auto", "checkpoint as fixed"])
def test_any_sequence_keeps_the_policy_and_the_temperature(kind, names):
    algorithm, make_env = KINDS[kind]
    model = tiny_model(make_env(), algorithm, **PLAIN).learn(20)
    for name in names:
        operation, ent_coef = OPERATIONS[name]
        before, expected = behaviour(model), ent_coef or float(model.owners.temperature())
        model = operation(model, make_env())
        expected /= model.reward_unit if ent_coef and operation is not OPERATIONS["freeze"][0] else 1
        assert float(model.owners.temperature()) == pytest.approx(expected, rel=1e-5)
        if ent_coef is None or kind == "sac":
            assert behaviour(model) == pytest.approx(before, abs=1e-4)
        model.learning_starts = 0
        model.learn(1)
        assert float(model.logger.name_to_value["train/ent_coef"]) == pytest.approx(expected, rel=1e-5)
        assert (float(model.owners.temperature()) == pytest.approx(expected, rel=1e-5)) == (model.ent_coef_optimizer is None)


def test_an_assigned_policy_brings_its_temperature():
    source, model = (tiny_model(algorithm=SQL, ent_coef=f"auto_{start}", seed=start) for start in (5, 1))
    expected, model.policy = behaviour(source), source.policy
    assert behaviour(model) == pytest.approx(expected, abs=1e-4) and model.log_ent_coef.exp().item() == pytest.approx(5)


def test_a_shared_policy_leaves_the_sources_temperature_and_saves_its_own():
    source, fixed, learned = (tiny_model(algorithm=SQL, ent_coef=each) for each in ("auto_0.01", 5.0, "auto"))
    learned.policy = source.policy
    assert float(SQL.load(as_file(learned)).owners.temperature()) == pytest.approx(0.01)
    with pytest.warns(UserWarning, match="keeps its own 5"):
        fixed.policy = source.policy
    behaviour(fixed), behaviour(source)
    assert float(source.owners.temperature()) == pytest.approx(0.01)


def test_a_second_freeze_holds_the_value_of_that_time():
    model = tiny_model(learning_rate=0.05)
    optimizer, model.ent_coef_optimizer = model.ent_coef_optimizer, None
    model.ent_coef_optimizer = optimizer
    learned, model.ent_coef_optimizer = float(model.learn(20).owners.temperature()), None
    assert float(model.owners.temperature()) == learned != 1


def test_models_that_took_the_same_parameters_share_no_moments():
    source, model = tiny_model().learn(20), tiny_model()
    model.set_parameters(source.get_parameters())
    model.learn(20)
    assert next(iter(source.critic.optimizer.state.values()))["step"] == 4


def test_a_learned_temperature_goes_on_from_a_fixed_one_only_if_the_source_tells_it():
    source, model = tiny_model(ent_coef=0.2), tiny_model()
    with pytest.raises(ValueError, match="ent_coef_optimizer"):
        model.set_parameters(source.get_parameters())
    model.set_parameters(as_file(source))
    assert model.log_ent_coef.exp().item() == pytest.approx(0.2)


def test_a_custom_object_that_the_file_lacks_takes_effect():
    tiny_model().save(file := io.BytesIO(), exclude=["max_grad_norm"])
    assert SAC.load(file, custom_objects={"max_grad_norm": 2.0}).max_grad_norm == 2.0


@pytest.mark.parametrize("route", ["load", "set_parameters", "weights alone", "compose"])
def test_a_trained_policy_acts_from_the_first_step(route):
    source = tiny_model().learn(20)
    if route == "set_parameters":
        (model := tiny_model()).set_parameters(source.get_parameters())
    elif route == "weights alone":
        (model := tiny_model()).set_parameters({"policy": source.policy.state_dict()}, exact_match=False)
    else:
        model = SAC.load(as_file(source)) if route == "load" else compose([source], gradient_steps=0)
        model.set_env(short_pendulum())
    model.actor.mu.bias.data.fill_(50)
    assert (model.learn(10).replay_buffer.actions[:10] > 0.99).all()


def normalized():
    return VecNormalize(make_vec_env(short_pendulum))


@pytest.mark.parametrize("route", ["load", "set_env"])
def test_a_new_vec_normalize_gets_the_models_statistics(route):
    model = tiny_model(normalized()).learn(30)
    expected = behaviour(model)
    if route == "load":
        model = SAC.load(as_file(model), normalized())
    else:
        model.set_env(normalized())
    assert behaviour(model) == pytest.approx(expected) and model.env.obs_rms.count > 30


@pytest.mark.parametrize("n_envs", [1, 3])
def test_action_noise_follows_the_number_of_envs(n_envs):
    source = tiny_model(make_vec_env(short_pendulum, 2), action_noise=NormalActionNoise(np.zeros(1), np.ones(1))).learn(4)
    model = SAC.load(as_file(source), make_vec_env(short_pendulum, n_envs)).learn(45)
    assert model.action_noise().size == n_envs


REPLAY_SETTINGS = st.fixed_dictionaries(
    dict(
        buffer_size=st.sampled_from([24, 60]),
        n_steps=st.sampled_from([1, 3]),
        gamma=st.sampled_from([0.5, 0.9]),
        prioritized_replay=st.booleans(),
        optimize_memory_usage=st.booleans(),
    )
)


def rewards_in(buffer):
    return np.sort(buffer.rewards[: buffer.size()], axis=None)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    REPLAY_SETTINGS, REPLAY_SETTINGS, st.sampled_from(["pickle", "assignment", "checkpoint", "settings"]), st.integers(1, 3)
)
@pytest.mark.filterwarnings("ignore:.*(left out|were copied)")
def test_transitions_take_the_models_settings_by_any_route(saved, wanted, route, n_envs):
    source = tiny_model(learning_starts=100, **saved).learn(36)
    rewards = rewards_in(source.replay_buffer)
    if route == "checkpoint":
        model = by_checkpoint(source, short_pendulum(), **wanted)
    elif route == "settings":
        vars(model := source).update(wanted)
    else:
        model = tiny_model(make_vec_env(short_pendulum, n_envs), **wanted)
        source.save_replay_buffer(file := io.BytesIO())
        file.seek(0)
        model.load_replay_buffer(file) if route == "pickle" else setattr(model, "replay_buffer", source.replay_buffer)
    model.train(1, 8)
    for buffer in (model.replay_buffer, by_checkpoint(model, make_vec_env(short_pendulum, model.n_envs)).replay_buffer):
        assert len(rewards_in(buffer)) == min(len(rewards), wanted["buffer_size"]) and set(rewards_in(buffer)) <= set(rewards)
        assert buffer.buffer_size * model.n_envs == wanted["buffer_size"]
        assert isinstance(buffer, PrioritizedReplayBuffer) == wanted["prioritized_replay"]
        discounts = buffer.sample(200).discounts
        assert discounts is None if wanted["n_steps"] == 1 else discounts.min().item() == pytest.approx(wanted["gamma"] ** 3)


def test_a_hindsight_checkpoint_fills_a_larger_buffer():
    def env():
        return BitFlippingEnv(3, continuous=True, max_steps=3)

    source = tiny_model(env(), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, buffer_size=10).learn(14)
    buffer = by_checkpoint(source, env(), buffer_size=100).replay_buffer
    assert (buffer.buffer_size, buffer.size()) == (100, 10) and (buffer.sample(50).actions != 0).all()


def test_a_chosen_buffer_is_kept_and_its_checkpoint_refused(tmp_path):
    model = tiny_model()
    model.replay_buffer = chosen = ReplayBuffer(77, model.observation_space, model.action_space, "cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert model.learn(20).replay_buffer is chosen
    with pytest.raises(ValueError, match="buffer_size, so a checkpoint could not bring it back"):
        model.save_checkpoint(tmp_path)
    assert not list(tmp_path.iterdir())


def test_transitions_of_another_task_are_refused_and_the_models_own_stay(tmp_path):
    tiny_model(gym.make("CartPole-v1")).learn(5).save_replay_buffer(tmp_path / "replay")
    model = tiny_model().learn(7)
    with pytest.raises(ValueError, match="obs_shape"):
        model.load_replay_buffer(tmp_path / "replay")
    assert model.replay_buffer.size() == 7


@pytest.mark.parametrize(
    ("saved", "wanted"),
    [
        (lambda: lower_level(), lambda: tiny_model(algorithm=HierarchicalSAC, lower_level=lower_level())),
        (lambda: tiny_model(algorithm=DIAYN, n_skills=9).learn(3), lambda: tiny_model(algorithm=DIAYN, n_skills=2)),
    ],
)
def test_actions_that_mean_something_else_are_refused(saved, wanted, tmp_path):
    saved().save_replay_buffer(tmp_path / "replay")
    with pytest.raises(ValueError, match="action_meaning"):
        wanted().load_replay_buffer(tmp_path / "replay")


class Counted(ReplayBuffer):
    n_built = 0

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        Counted.n_built += 1


def test_no_second_buffer_is_built_without_need(tmp_path):
    """A class that keeps its arrays in a file would wipe the first."""
    model = tiny_model(replay_buffer_class=Counted).learn(18)
    before = Counted.n_built
    model.save_replay_buffer(tmp_path / "replay")
    del model.replay_buffer
    model.load_replay_buffer(tmp_path / "replay")
    model.learn(2).save_checkpoint(tmp_path / "checkpoints")
    assert Counted.n_built == before


def test_a_tuned_priority_and_an_assigned_discount_come_back():
    model = tiny_model(prioritized_replay=True, n_steps=2, replay_buffer_kwargs=dict(gamma=0.99)).learn(18)
    model.replay_buffer.priority_exponent, model.gamma = 0.3, 0.5
    buffer = by_checkpoint(model, short_pendulum()).replay_buffer
    assert (buffer.priority_exponent, buffer.gamma, model.replay_buffer.gamma) == (0.3, 0.5, 0.5)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("n_steps", lambda: 3, "n_steps above 1"),
        ("policy", lambda: tiny_model(policy="GMMPolicy").policy, "not as the model's"),
    ],
)
def test_an_assignment_that_loading_would_refuse_stops_the_checkpoint(name, value, message, tmp_path):
    model = tiny_model(algorithm=DIAYN).learn(3)
    setattr(model, name, value())
    with pytest.raises(ValueError, match=message):
        model.save_checkpoint(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_correction_from_n_step_parents_is_called_biased():
    with pytest.warns(UserWarning, match="3-step returns.*biased"):
        compose([tiny_model(n_steps=3).learn(5)], gradient_steps=1, divergence_correction=True)
