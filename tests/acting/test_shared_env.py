"""Whoever else plays in the training env, between or during calls of ``learn``, leaves no false transition in replay."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_maxent import DIAYN, SAC, VDS, HierarchicalSAC
from sb3_maxent.datasets import record
from tests.algorithms.test_action_masking import Masked
from tests.saving.runs import AtStep, lower_level, short_pendulum, tiny_model, weights


def n_false(model):
    """A pendulum's angle moves by its new speed times the step's length."""
    buffer = model.replay_buffer
    before, after = (obs[: buffer.size()].reshape(-1, 3) for obs in (buffer.observations, buffer.next_observations))
    turned = np.angle((after[:, 0] + 1j * after[:, 1]) / (before[:, 0] + 1j * before[:, 1]))
    return int((np.abs(turned - 0.05 * after[:, 2]) > 1e-3).sum())


USES = {
    "record": lambda model, env: record(model.get_env(), lambda obs: [1.0], n_steps=3),
    "evaluate_policy": lambda model, env: evaluate_policy(model, env, 1, warn=False),
    "reset": lambda model, env: env.reset(),
    "step": lambda model, env: env.step([2.0]),
    "vec step": lambda model, env: model.get_env().step(np.ones((1, 1))),
}


@pytest.mark.parametrize("name", USES)
def test_between_calls_and_across_a_checkpoint(name, tmp_path):
    model = tiny_model(env := short_pendulum(), learning_starts=99).learn(5)
    USES[name](model, env)
    assert n_false(model.learn(5, reset_num_timesteps=False)) == 0 and model.replay_buffer.size() == 10
    USES[name](model, env)
    model.save_checkpoint(tmp_path)
    with pytest.warns(UserWarning, match="new episode"):
        model = SAC.load_checkpoint(tmp_path, short_pendulum())
    assert n_false(model.learn(5, reset_num_timesteps=False)) == 0


def test_workers_that_were_reset_between_calls():
    env = make_vec_env(short_pendulum, 2, vec_env_cls=SubprocVecEnv)
    model = tiny_model(env, learning_starts=99).learn(6)
    env.reset()
    assert n_false(model.learn(6, reset_num_timesteps=False)) == 0
    env.close()


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiny_model(),
        lambda: tiny_model(VecNormalize(make_vec_env(short_pendulum, 2))),
        lambda: tiny_model(policy="MlpLstmPolicy"),
        lambda: tiny_model(algorithm=DIAYN),
        lambda: tiny_model(algorithm=HierarchicalSAC, lower_level=lower_level()),
    ],
)
def test_evaluations_during_a_call_lose_no_step(make):
    model = make()
    model.learn(18 * model.n_envs, EvalCallback(model.get_env(), eval_freq=5, n_eval_episodes=1, verbose=0))
    assert n_false(model) == 0 and model.replay_buffer.size() == 18


@pytest.mark.parametrize("name", USES)
def test_any_use_from_a_callback(name):
    model = tiny_model(env := short_pendulum(), learning_starts=99)
    model.learn(10, AtStep(5, lambda model: USES[name](model, env)))
    assert n_false(model) == 0 and model.replay_buffer.size() == 10


def test_an_env_that_counts_nothing_is_known_by_the_evaluation():
    model = tiny_model(gym.wrappers.TimeLimit(env := PendulumEnv(), 13), learning_starts=99)
    model.learn(10, AtStep(5, lambda model: evaluate_policy(model, gym.wrappers.TimeLimit(env, 3), 1, warn=False)))
    assert n_false(model) == 0


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: env])
def test_the_step_before_an_evaluation_is_stored_as_without_it(wrap):
    """With masks and stacked frames, in the middle of an episode and at its end."""

    def stored(step, callback):
        env = VecFrameStack(wrap(make_vec_env(Masked, seed=1)), 2)
        buffer = tiny_model(env).learn(step, AtStep(step, callback)).replay_buffer
        return buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards, buffer.dones

    for step in range(1, 7):
        expected = stored(step, lambda model: None)
        np.testing.assert_equal(stored(step, lambda model: evaluate_policy(model, model.get_env(), 3)), expected)
    assert 0 < expected[-1].sum() < 4


def test_hindsight_goals_stop_at_an_evaluation():
    model = tiny_model(gym.make("MaxEnt/MazeA-v0", max_episode_steps=6), VDS, "MultiInputPolicy", n_candidates=4)
    model.learn(11, AtStep(5, lambda model: evaluate_policy(model, model.get_env(), 1)))
    assert model.replay_buffer.ep_length[:11, 0].tolist() == [5] * 5 + [6] * 6


def test_a_callback_may_draw_from_the_envs_generator_and_sees_itself_in_its_locals():
    env = short_pendulum()
    callback = AtStep(3, lambda model: env.np_random.random())
    buffer = tiny_model(env).learn(6, callback).replay_buffer
    np.testing.assert_array_equal(buffer.observations[1:6], buffer.next_observations[:5])
    assert callback.locals["callback"] is callback


def test_an_evaluation_elsewhere_leaves_the_episode_alone():
    model = tiny_model().learn(5)
    evaluate_policy(model, short_pendulum(), 1, warn=False)
    assert weights(model.learn(15, reset_num_timesteps=False)) == weights(tiny_model().learn(20))
