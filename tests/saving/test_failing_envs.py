"""What is saved when an error ends training."""

import json
from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import SAC
from sb3_maxent.callbacks import ExactCheckpointCallback
from sb3_maxent.errors import NonFiniteError
from sb3_maxent.saving.checkpoints import checkpoint_paths
from tests.saving.runs import AtStep, short_pendulum, tiny_model, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*new episode", "ignore:.*Monitor")


class Link(gym.Wrapper):
    """A simulator's connection, which breaks in one of its steps or in the reset after it, and then answers nothing."""

    def __init__(self, how=None, at=26):
        super().__init__(short_pendulum())
        self.how, self.at, self.n_steps, self.n_late_calls = how, at, 0, -1

    def answer(self, how):
        if self.n_late_calls >= 0 or (how == self.how and self.n_steps == self.at):
            self.n_late_calls += 1
            raise ConnectionError("no answer")

    def step(self, action):
        self.n_steps += 1
        self.answer("step")
        obs, reward, *others = super().step(action)
        factors = [np.nan if (self.how, self.n_steps) == (name, self.at) else 1 for name in ("observation", "reward")]
        return obs * factors[0], reward * factors[1], *others

    def reset(self, **kwargs):
        self.answer("reset")
        return super().reset(**kwargs)

    def get_checkpoint_state(self):
        self.answer("state")

    def set_checkpoint_state(self, state):
        pass


def saved_steps(folder):
    return [json.loads((path / "manifest.json").read_text())["num_timesteps"] for path in checkpoint_paths(folder)]


@pytest.mark.parametrize(("how", "at", "n_saved"), [("step", 26, 25), ("reset", 26, 25), ("state", 24, 24)])
def test_the_transitions_are_saved_beside_the_last_exact_checkpoint(tmp_path, how, at, n_saved):
    env = Link(how, at)
    model = tiny_model(env, train_freq=4, n_steps=2)
    with pytest.raises(ConnectionError, match="no answer"):
        model.learn(40, ExactCheckpointCallback(12, tmp_path, keep=1))
    assert env.n_late_calls == 0
    assert saved_steps(tmp_path) == [n_saved, 24 if n_saved > 24 else 12]

    with pytest.warns(UserWarning, match="new episode.*an error"):
        resumed = SAC.load_checkpoint(tmp_path, Link(), "cpu")
    assert weights(resumed) == weights(model) and resumed.replay_buffer.size() == n_saved
    assert np.array_equal(resumed.replay_buffer.next_observations, model.replay_buffer.next_observations)
    resumed.learn(16, ExactCheckpointCallback(100, tmp_path, keep=1), reset_num_timesteps=False)
    assert not resumed.replay_buffer.continues[n_saved] and resumed.replay_buffer.dones[n_saved + 12]
    assert saved_steps(tmp_path) == [n_saved + 16]


def test_one_failure_after_another_does_not_push_the_exact_checkpoint_out(tmp_path):
    model = tiny_model(Link("step", 13))
    for _ in range(3):
        with pytest.raises(ConnectionError):
            model.learn(40, ExactCheckpointCallback(10, tmp_path, keep=1), reset_num_timesteps=False)
        model = SAC.load_checkpoint(tmp_path, Link("step", 3))
    assert saved_steps(tmp_path) == [16, 10]


@pytest.mark.parametrize("how", ["observation", "reward"])
@pytest.mark.parametrize("normalize", [lambda env: env, VecNormalize], ids=["raw", "normalized"])
def test_a_nan_reading_costs_only_its_own_step(tmp_path, how, normalize):
    with pytest.raises(NonFiniteError, match=how):
        tiny_model(normalize(make_vec_env(lambda: Link(how, 20)))).learn(40, ExactCheckpointCallback(100, tmp_path))
    model = SAC.load_checkpoint(tmp_path, normalize(make_vec_env(Link)))
    assert model.replay_buffer.size() == 19
    model.learn(3, reset_num_timesteps=False)


def test_an_evaluation_env_that_fails_does_not_cost_the_training_steps(tmp_path):
    with pytest.raises(ConnectionError):
        tiny_model().learn(40, [ExactCheckpointCallback(100, tmp_path), EvalCallback(Link("step", 3), eval_freq=20)])
    assert SAC.load_checkpoint(tmp_path, short_pendulum()).replay_buffer.size() == 19


@pytest.mark.parametrize("stop", [lambda model: 1 / 0, lambda model: False], ids=["error", "stop"])
@pytest.mark.parametrize(("is_simulated", "expected"), [(True, [10]), (False, [15, 10])])
def test_after_a_callback_ends_training_only_steps_that_cannot_be_repeated_are_saved(tmp_path, stop, is_simulated, expected):
    env = short_pendulum()
    env.restore_from_checkpoint = is_simulated
    with suppress(ZeroDivisionError):
        tiny_model(env).learn(40, [ExactCheckpointCallback(10, tmp_path), AtStep(15, stop)])
    assert saved_steps(tmp_path) == expected


def test_half_an_update_is_not_saved(tmp_path):
    def break_the_actors_step(model):
        model.actor.optimizer.register_step_pre_hook(lambda *args: 1 / 0)

    env = short_pendulum()
    env.restore_from_checkpoint = False
    with pytest.raises(ZeroDivisionError):
        tiny_model(env).learn(40, [ExactCheckpointCallback(10, tmp_path), AtStep(25, break_the_actors_step)])
    assert saved_steps(tmp_path) == [20, 10]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_refusal_to_save_does_not_hide_the_envs_error(tmp_path, capsys):
    spoil = AtStep(12, lambda model: next(model.critic.parameters()).data.fill_(np.nan))
    with pytest.raises(ConnectionError):
        tiny_model(Link("step", 13)).learn(40, [ExactCheckpointCallback(10, tmp_path), spoil])
    assert saved_steps(tmp_path) == [10]
    assert "after step 10 could not be saved: Non-finite" in capsys.readouterr().err


def test_a_program_can_save_for_itself_after_the_error(tmp_path):
    model = tiny_model(Link("step", 5))
    with pytest.raises(ConnectionError):
        model.learn(40)
    model.save_checkpoint(tmp_path)
    assert saved_steps(tmp_path) == [4]
