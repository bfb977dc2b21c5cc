import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import sb3_maxent.envs  # noqa: F401

ENV_ID = "MaxEnt/MultiGoal-v0"


def make_at(position, **kwargs):
    env = gym.make(ENV_ID, **kwargs)
    env.reset(seed=0)
    env.unwrapped.position = np.array(position, dtype=np.float32)
    return env


@pytest.mark.filterwarnings("error")
def test_passes_the_checker():
    check_env(gym.make(ENV_ID, render_mode="rgb_array").unwrapped)


def test_starts_near_the_origin():
    env = gym.make(ENV_ID)
    starts = np.array([env.reset(seed=seed)[0] for seed in range(500)])
    np.testing.assert_allclose(starts.mean(axis=0), 0, atol=0.02)
    np.testing.assert_allclose(starts.std(axis=0), 0.1, atol=0.01)


def test_reward_uses_the_clipped_action_and_the_new_position():
    obs, reward, terminated, _, info = make_at([1, 0]).step(np.array([3.0, 0.5]))
    assert obs.tolist() == [2.0, 0.5]
    assert reward == pytest.approx(-30 * 1.25 - (3**2 + 0.5**2))
    assert not terminated
    assert info == {"is_success": False}


@pytest.mark.parametrize(("goal", "direction"), list(enumerate([(1, 0), (-1, 0), (0, 1), (0, -1)])))
def test_each_goal_ends_the_episode(goal, direction):
    direction = np.array(direction, dtype=np.float32)
    env = make_at(3.5 * direction, action_cost=2, distance_cost=4, goal_reward=7)
    _, reward, terminated, truncated, info = env.step(direction)
    assert (terminated, truncated) == (True, False)
    assert reward == pytest.approx(-2 - 4 * 0.5**2 + 7)
    assert (info["goal"], info["is_success"]) == (goal, True)


def test_walls_hold_until_the_time_limit():
    env = make_at([0, 0])
    steps = [env.step(np.ones(2, dtype=np.float32)) for _ in range(30)]
    assert steps[-1][0].tolist() == [7, 7]
    assert [step[2:4] for step in steps] == [(False, False)] * 29 + [(False, True)]


def test_frame_shows_the_point_with_y_up():
    at_origin, top_right = (make_at(position, render_mode="rgb_array").render() for position in ([0, 0], [6, 6]))
    rows, columns = np.nonzero((at_origin != top_right).any(axis=-1))
    assert rows.min() < 32
    assert columns.max() > 224


@pytest.mark.slow
def test_spawned_workers_find_the_environment():
    env = make_vec_env(
        f"sb3_maxent.envs:{ENV_ID}", n_envs=2, seed=0, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "spawn"}
    )
    try:
        starts = env.reset()
        np.testing.assert_allclose(env.step(np.ones((2, 2)))[0], starts + 1, rtol=1e-6)
    finally:
        env.close()
