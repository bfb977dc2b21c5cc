"""VDS on gymnasium-robotics' tasks. ``make test-robotics`` runs these tests in an environment that has them."""

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import VDS
from sb3_maxent.envs.goals import sample_goals
from sb3_maxent.zoo.algos import hyperparams_file
from tests.algorithms.goal_runs import HORIZON, in_subprocesses, tiny_vds
from tests.saving.runs import zoo_env_and_hyperparams

pytest.importorskip("gymnasium_robotics")
pytestmark = pytest.mark.filterwarnings("error:.*changed in its first step")

TASKS = [
    *("FetchReach-v4", "FetchPush-v4", "FetchSlide-v4", "FetchPickAndPlace-v4"),
    *("HandReach-v3", "HandManipulateBlock-v1", "PointMaze_UMaze-v3", "AntMaze_UMaze-v5"),
]
ZOO_ENTRIES = [key for key in yaml.safe_load(hyperparams_file("vds").read_text()) if not key.startswith(("default", "MaxEnt"))]


def short(task):
    return gym.make(task, max_episode_steps=HORIZON)


@pytest.mark.parametrize("task", TASKS)
def test_the_task_pursues_the_chosen_goals(task, monkeypatch):
    model, chosen = tiny_vds(short(task)), []
    choose = model._choose_goal
    monkeypatch.setattr(model, "_choose_goal", lambda *args: chosen.append(choose(*args)) or chosen[-1])
    model.learn(4 * HORIZON)
    # The task itself reports each next observation.
    reported = model.replay_buffer.next_observations["desired_goal"][: 4 * HORIZON, 0]
    np.testing.assert_array_equal(reported, np.repeat(chosen[:4], HORIZON, axis=0))
    assert model.ensemble.optimizer.state
    assert len(model.ep_success_buffer) == 4


def test_with_subprocesses_and_normalization():
    model = tiny_vds(VecNormalize(in_subprocesses(lambda: short("FetchReach-v4")))).learn(4 * HORIZON)
    np.testing.assert_array_equal(model.owners.collector.raw_obs["desired_goal"], model.env.get_attr("goal"))
    model.env.close()


def test_maze_candidates_cover_all_cells_but_the_starts():
    env = short("PointMaze_UMaze-v3")
    maze, start = env.unwrapped.maze, env.reset(seed=0)[0]["achieved_goal"]
    cells = {tuple(maze.cell_xy_to_rowcol(goal)) for goal in sample_goals(env, 200)}
    assert len(cells) == len(maze.unique_goal_locations) - 1
    assert tuple(maze.cell_xy_to_rowcol(start)) not in cells
    assert all(len(sample_goals(env, 1)) == 1 for _ in range(50))


def test_a_task_without_a_goal_sampler_is_refused():
    with pytest.raises(ValueError, match=r"sample_goals\(n\).*set_goal\(goal\)"):
        tiny_vds(short("AdroitHandDoor-v1"))


@pytest.mark.parametrize("task", ZOO_ENTRIES)
def test_the_zoos_entry_trains(task):
    env, hyperparams = zoo_env_and_hyperparams("vds", task)
    assert VDS(env=env, **hyperparams).learn(60)._n_updates > 0
