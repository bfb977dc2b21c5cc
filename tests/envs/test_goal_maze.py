import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import ndimage
from stable_baselines3.common.env_checker import check_env as check_sb3_env

from sb3_maxent.envs.goal_maze import GoalMazeEnv, to_cells, to_positions


def square_outline():
    return {(row, column) for row in range(3, 10) for column in range(3, 10) if {row, column} & {3, 9}}


WALLS_OF_A = {
    *((row, 3) for row in (1, 2, 3, 6, 7, 8, 9)),
    *((row, 6) for row in (3, 4, 5, 6, 9, 10, 11)),
    *((row, 9) for row in (6, 7, 8, 9)),
    *((3, column) for column in (7, 8, 9)),
}
# Start, interior walls, free cells and reachable cells, as in the paper's code
MAZES = {
    "A": ((1, 1), WALLS_OF_A, 100, 100),
    "B": ((1, 11), square_outline() - {(4, 3), (5, 3)}, 99, 99),
    "C": ((11, 1), square_outline(), 97, 72),
}


def maze_at(position, goal=(0.5, 0.5), **kwargs):
    env = GoalMazeEnv("C", **kwargs)
    env.reset(seed=0)
    env.position = np.array(position)
    env.set_goal(goal)
    return env


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", [*MAZES, "Large"])
def test_passes_the_checkers(layout):
    env = gym.make(f"MaxEnt/Maze{layout}-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    check_sb3_env(env)


@pytest.mark.parametrize("layout", MAZES)
def test_layout(layout):
    start, walls, n_free, n_reachable = MAZES[layout]
    env = gym.make(f"MaxEnt/Maze{layout}-v0").unwrapped
    assert {tuple(cell) for cell in np.argwhere(env.walls[1:-1, 1:-1]) + 1} == walls
    assert ((~env.walls).sum(), env.reachable.sum()) == (n_free, n_reachable)
    rooms, _ = ndimage.label(~env.walls)
    np.testing.assert_array_equal(env.reachable, rooms == rooms[start])
    np.testing.assert_allclose(env.reset()[0]["observation"], (np.array(start) + 0.5) * 2 / 13 - 1, atol=1e-7)


def test_goals_are_uniform_over_the_free_area():
    env = GoalMazeEnv("C")
    env.reset(seed=0)
    goals = env.sample_goals(97_000)
    counts = np.zeros((13, 13))
    np.add.at(counts, to_cells(goals), 1)
    assert counts[env.walls].sum() == 0
    np.testing.assert_allclose(counts[~env.walls], 1000, atol=130)
    assert ((goals + 1) * 6.5 % 1).std() == pytest.approx(12**-0.5, abs=0.003)


def test_the_action_is_clipped_and_moves_a_tenth_of_itself():
    obs, *_ = maze_at([-0.8, -0.8]).step(np.array([3.0, 0.5]))
    np.testing.assert_allclose(obs["observation"], [-0.7, -0.75], atol=1e-7)
    np.testing.assert_array_equal(obs["achieved_goal"], obs["observation"])


def test_a_wall_stops_the_point_without_sliding():
    # The outer wall begins at -11/13 = -0.846, so the fifth sub-move is the first to be discarded.
    obs, *_ = maze_at([-0.8, 0.0]).step(np.array([-1.0, 1.0]))
    np.testing.assert_allclose(obs["observation"], [-0.84, 0.04], atol=1e-7)


@pytest.mark.parametrize(("distance", "reward"), [(0.099, 0.0), (0.101, -1.0)])
def test_reward_and_success(distance, reward):
    goal = (-0.7 + 0.6 * distance, 0.8 * distance)
    _, sparse, terminated, truncated, info = maze_at([-0.8, 0.0], goal).step(np.array([1.0, 0.0]))
    assert (sparse, info["is_success"], terminated, truncated) == (reward, reward == 0, False, False)
    assert maze_at([-0.8, 0.0], goal, dense_reward=True).step(np.array([1.0, 0.0]))[1] == pytest.approx(-distance, abs=1e-6)


def test_the_large_maze_is_connected_and_shrinks_moves_and_goals_with_its_cells():
    env = GoalMazeEnv("Large", render_mode="rgb_array")
    assert ndimage.label(~env.walls)[1] == 1
    env.reset(seed=0)
    assert not env.walls[to_cells(env.sample_goals(1000), 19)].any()
    np.testing.assert_array_equal((env.render()[8::16, 8::16] == 64).all(-1), env.walls)
    # In cells, a step and the goal's radius are 0.65, as in the paper's mazes. The wall begins at column 3.
    env.set_goal(to_positions(np.array([1.5, 2.85]), 19))
    steps = [env.step(np.array([0.0, 1.0])) for _ in range(3)]
    np.testing.assert_allclose([(obs["observation"][1] + 1) * 9.5 for obs, *_ in steps], [2.15, 2.8, 2.995], atol=1e-5)
    assert [(reward, info["is_success"]) for _, reward, *_, info in steps] == [(-1, False), (0, True), (0, True)]


def test_episodes_last_50_steps():
    env = gym.make("MaxEnt/MazeA-v0")
    env.reset(seed=0)
    assert [env.step(env.action_space.sample())[3] for _ in range(50)] == [False] * 49 + [True]


def test_a_frame_shows_rows_downwards():
    env = maze_at(to_positions(np.array([11.5, 1.5])), to_positions(np.array([1.5, 5.5])), render_mode="rgb_array")
    cells = env.render()[8::16, 8::16]
    assert (cells[11, 1].tolist(), cells[1, 5].tolist()) == ([213, 94, 0], [0, 158, 115])
    np.testing.assert_array_equal((cells == 64).all(-1), env.walls)


def test_layouts_are_checked():
    np.testing.assert_array_equal(GoalMazeEnv("b").walls, GoalMazeEnv("B").walls)
    with pytest.raises(ValueError, match="layout cannot be 'D'"):
        GoalMazeEnv("D")
