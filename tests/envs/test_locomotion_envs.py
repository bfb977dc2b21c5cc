import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_maxent.envs.cross_maze import GOALS, WALLS, is_free
from tests.saving.runs import run_python

BODIES = ("Swimmer", "Ant", "Humanoid")
MAZES = ("CrossMazePoint", "CrossMazeAnt")
NAMES = (*(f"MultiDirection{body}" for body in ("Point", *BODIES)), *MAZES)


def make(name, **kwargs):
    env = gym.make(f"MaxEnt/{name}-v0", **kwargs).unwrapped
    env.reset(seed=0)
    return env


@pytest.mark.filterwarnings("ignore:.*infinity", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", NAMES)
def test_env_passes_the_checker_and_pickles_with_its_arguments(name):
    env = make(name, **({"goal": "random"} if name in MAZES else {"observe_position": True}))
    check_env(env, skip_render_check=True)
    assert pickle.loads(pickle.dumps(env)).observation_space == env.observation_space != make(name).observation_space


@pytest.mark.parametrize("body", ["Point", "Ant"])
def test_maze_observation_extends_the_open_fields(body):
    field, maze = make(f"MultiDirection{body}"), make(f"CrossMaze{body}", goal="random")
    if body == "Ant":
        maze.set_state(field.data.qpos, field.data.qvel)
    action = np.full(field.action_space.shape, 0.3, np.float32)
    inner, (outer, *_, info) = field.step(action)[0], maze.step(action)
    np.testing.assert_allclose(outer[: len(inner)], inner, atol=1e-6)
    np.testing.assert_allclose(outer[len(inner) :], [info["x_position"], info["y_position"], *maze.goal], atol=0.02)
    assert {tuple(maze.reset()[0][-2:]) for _ in range(30)} == set(GOALS.values())


@pytest.mark.parametrize(("body", "survival"), [("Swimmer", 0.0), ("Ant", 0.05), ("Humanoid", 0.2)])
@pytest.mark.parametrize("velocity", [(3.0, 4.0), (-3.0, -4.0)])
def test_reward_is_the_speed_in_any_direction(body, survival, velocity):
    env = make(f"MultiDirection{body}", reset_noise_scale=0.0)
    # Gliding in empty space.
    env.model.opt.gravity[:] = env.model.opt.density = env.model.opt.viscosity = 0
    env.set_state(env.data.qpos, np.concatenate([velocity, np.zeros(env.model.nv - 2)]))
    speed = -5 if body == "Swimmer" and velocity[0] < 0 else 5
    assert env.step(np.zeros(env.action_space.shape))[1] == pytest.approx(speed + survival, abs=0.02)


def test_point_has_momentum_and_a_top_speed_of_one():
    env = make("MultiDirectionPoint")
    speeds = [env.step(np.array([-1.0, 1.0]))[1] for _ in range(3)] + [env.step(np.zeros(2))[1]]
    np.testing.assert_allclose(speeds, [0.2, 0.36, 0.488, 0.3904])


def test_walls_enclose_exactly_the_free_space():
    def in_wall(points):
        return (np.abs(points[:, None] - WALLS[:, :2]) <= WALLS[:, 2:]).all(-1).any(-1)

    points = np.random.default_rng(0).uniform(-10, 15, (20_000, 2))
    free = points[is_free(points)]
    assert not in_wall(free).any()
    for offset in ([0.4, 0], [-0.4, 0], [0, 0.4], [0, -0.4]):
        assert (is_free(free + offset) | in_wall(free + offset)).all()


@pytest.mark.parametrize(("goal", "force"), [("top", (0.5, 1)), ("bottom", (0.5, -1)), ("right", (1, 0))])
def test_point_slides_along_the_walls_to_its_goal(goal, force):
    env, rewards = make("CrossMazePoint", goal=goal), []
    for _ in range(150):
        _, reward, terminated, _, info = env.step(np.array(force))
        rewards.append(reward)
        assert is_free(env.position)
        if terminated:
            break
    assert info["is_success"] and info["distance_to_goal"] < 2
    assert rewards == [0] * (len(rewards) - 1) + [1000]


def test_ant_is_stopped_by_walls_and_paid_at_its_goal():
    env, rest = make("CrossMazeAnt", goal="top"), np.zeros(8)
    env.set_state(env.data.qpos, np.array([0, 8, *np.zeros(12)]))
    steps = [env.step(rest) for _ in range(20)]
    assert 0.5 < max(step[4]["y_position"] for step in steps) < 2
    assert {step[1] for step in steps} == {0}
    env.set_state(np.array([6, 5, *env.init_qpos[2:]]), env.init_qvel)
    assert env.step(rest)[1:3] == (1000, True)


def test_unknown_goal_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'right'"):
        make("CrossMazeAnt", goal="rigth")


RENDER = """
import gymnasium as gym, sys
from sb3_maxent.plots.model_env import prepare_rendering
for name in sys.argv[1:]:
    env = gym.make(f"MaxEnt/{name}-v0", render_mode="rgb_array")
    prepare_rendering(env)
    env.reset(seed=0)
    first = env.render().copy()
    for _ in range(5):
        env.step(env.action_space.high)
    print(first.shape[-1] == 3 and (first != env.render()).any())
    env.close()
"""


@pytest.mark.slow
def test_frames_show_movement():
    assert run_python("-c", RENDER, *NAMES).split() == ["True"] * len(NAMES)
