import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_maxent import SAC
from sb3_maxent.envs.pusher import PusherEnv
from tests.saving.runs import run_python, tiny_model, weights

ENV_ID = "MaxEnt/Pusher-v0"


def at_rest(puck, **kwargs):
    env = PusherEnv(**kwargs)
    env.reset(seed=0)
    env.set_state(np.array([0, 0, 0, *puck], float), np.zeros(5))
    return env


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_env_passes_the_checker_and_pickles_with_its_arguments():
    env = gym.make(ENV_ID, goal=(-1, "any"), reach_cost=2.0).unwrapped
    check_env(env, skip_render_check=True)
    copy = pickle.loads(pickle.dumps(env))
    assert (copy.goal_axes.tolist(), copy.reach_cost) == ([True, False], 2.0)


def test_arm_rests_where_the_papers_does_and_touches_nothing():
    env = at_rest((0.7, -0.7))
    for _ in range(20):
        obs, *_ = env.step(np.zeros(3))
    np.testing.assert_allclose(obs, [0, 0, 0, 0, 0, 0, 0.683, -0.117, -0.075, 0.7, -0.7, -0.1], atol=1e-3)
    assert env.data.ncon == 0


def test_fork_carries_the_puck_and_does_not_pass_through_it():
    env = at_rest((0.683, -0.3))
    for _ in range(36):
        obs, *_, info = env.step(np.array([-0.6, 0, 0]))
    assert np.linalg.norm(info["puck"] - (0.683, -0.3)) > 0.4
    assert 0.13 < np.linalg.norm(obs[6:8] - obs[9:11]) < 0.25
    np.testing.assert_array_equal(obs[9:11], info["puck"])


@pytest.mark.parametrize(
    ("goal", "distance"), [((1, -1), 0.5), ((1, "any"), 0.3), (["ANY ", -1], 0.4), (np.array([0.7, -0.5]), 0.1)]
)
def test_reward_counts_the_goals_axes_the_torques_and_the_reach(goal, distance):
    env = at_rest((0.7, -0.6), goal=goal, torque_cost=0.1, reach_cost=0.5)
    _, reward, terminated, _, info = env.step(np.array([0.0, 0.5, 7.0]))
    reach = np.linalg.norm([0.7 - 0.683, -0.6 + 0.117, 0.025])
    assert reward == pytest.approx(-distance - 0.9 * (0.5**2 + 1) - 0.5 * reach, abs=1e-3)
    assert (info["goal_distance"], info["is_success"], terminated) == (pytest.approx(distance), distance < 0.17, False)


def test_puck_starts_in_its_box_and_not_in_the_far_corner():
    env = PusherEnv()
    pucks = np.array([env.reset(seed=seed)[0][9:11] for seed in range(300)])
    np.testing.assert_allclose([pucks.min(0), pucks.max(0)], [[0.3, -1.0], [1.0, -0.4]], atol=0.03)
    assert np.linalg.norm(pucks - (1, -1), axis=1).min() >= 0.45


def test_start_turn_turns_arm_and_puck_together():
    plain, turned = PusherEnv(), PusherEnv(start_turn=1.5)
    starts = np.array([[env.reset(seed=seed)[0] for seed in range(100)] for env in (plain, turned)])
    turns = starts[0, :, 0] - starts[1, :, 0]
    np.testing.assert_allclose([turns.min(), turns.max()], [0, 1.5], atol=0.1)
    points = starts[..., [6, 9]] + 1j * starts[..., [7, 10]]
    np.testing.assert_allclose(points[1], points[0] * np.exp(-1j * turns)[:, None], atol=1e-9)


@pytest.mark.parametrize("goal", ["any", "xy", 1, (1, 2, 3), ("any", "any"), (0, "all"), (0, np.nan), (None, 1)])
def test_a_bad_goal_is_named(goal):
    with pytest.raises(ValueError, match="goal"):
        PusherEnv(goal)


@pytest.mark.filterwarnings("error")
def test_run_resumes_exactly(tmp_path):
    def make():
        return gym.make(ENV_ID, goal=("any", -1), max_episode_steps=25)

    tiny_model(make()).learn(20).save_checkpoint(tmp_path)
    resumed = SAC.load_checkpoint(tmp_path, make()).learn(10, reset_num_timesteps=False)
    assert weights(resumed) == weights(tiny_model(make()).learn(30))


RENDER = """
from sb3_maxent.plots.model_env import prepare_rendering
from sb3_maxent.envs.pusher import PusherEnv
for goal in [(-1, "any"), ("any", -1), (-1, -1)]:
    env = PusherEnv(goal, render_mode="rgb_array", width=200, height=200)
    prepare_rendering(env)
    env.reset(seed=0)
    red, green, blue = env.render().astype(int).transpose(2, 0, 1)
    print(*(index.mean() for index in ((green > red + 50) & (green > blue + 20)).nonzero()))
    env.close()
"""


@pytest.mark.slow
def test_frames_show_the_goal_where_it_is():
    rows_and_columns = np.array(run_python("-c", RENDER).split(), float).reshape(3, 2)
    np.testing.assert_allclose(rows_and_columns, [[100, 30], [145, 100], [145, 30]], atol=3)
