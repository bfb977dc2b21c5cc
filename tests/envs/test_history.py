import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3 import DQN
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_maxent.envs.history import History
from sb3_maxent.saving.env_state import capture_env, restore_env
from sb3_maxent.saving.plain_data import from_bytes, to_bytes
from sb3_maxent.spaces import check_observation_space

VECTOR, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


class Noise(gym.Env):
    """Observes samples of its space, and keeps them in ``seen``."""

    def __init__(self, observation_space=VECTOR, action_space=CHOICE):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen = [self.observation_space.sample()]
        return self.seen[-1], {"options": options}

    def step(self, action):
        self.seen.append(self.observation_space.sample())
        return self.seen[-1], 1.0, False, False, {}


class InPlace(Noise):
    """Returns one array throughout, and overwrites the action."""

    def step(self, action):
        self.seen[0] += 1
        action[:] = 0
        return self.seen[0], 1.0, False, False, {}


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def gripper_action(force):
    return {"arm": np.array([force], np.float32), "grip": 0}


def test_shows_the_last_values_oldest_first_and_forgets_them_on_reset():
    task = Noise()
    env = History(task, length=3)
    for seed in range(2):
        obs, info = env.reset(seed=seed, options={"level": 1})
        assert info == {"options": {"level": 1}}
        assert obs["observation"].tolist() == task.seen[0].tolist() * 3 and not obs["last_actions"].any()
        assert env.step(2)[0]["last_actions"].tolist() == [0, 0, 0, 0, 0, 0, 0, 0, 1]
        obs, *_ = [env.step(action) for action in (1, 0, 1)][-1]
        assert obs["observation"].tolist() == np.ravel(task.seen[-3:]).tolist()
        assert obs["last_actions"].tolist() == [0, 1, 0, 1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("space", "action", "encoded"),
    [
        (spaces.Box(0, 4, (2, 2)), np.array([[0, 1], [4, 9]]), [-1, -0.5, 1, 1]),
        (spaces.Box(np.float32([2, 1, -np.inf]), np.float32([2, np.inf, np.inf])), np.array([2, 5, -7]), [0, 5, -7]),
        (spaces.Box(0, 200, (), np.uint8), np.array(150), [0.5]),
        (spaces.Discrete(3, start=-1), np.array(-1), [1, 0, 0]),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), np.array([2, 0]), [0, 1, 1, 0, 0]),
        (spaces.MultiBinary(3), np.array([1, 0, 1]), [1, 0, 1]),
        (spaces.Dict(arm=spaces.Box(0, 4, (1,)), grip=CHOICE), {"grip": 1, "arm": np.array([3.0])}, [0.5, 0, 1, 0]),
        (spaces.Tuple([CHOICE, spaces.Dict(arm=VECTOR)]), (2, {"arm": np.array([0.5, -1])}), [0, 0, 1, 0.5, -1]),
    ],
)
def test_action_spaces(space, action, encoded):
    env = History(Noise(action_space=space), length=2)
    assert env.reset(seed=0)[0] in env.observation_space
    obs, *_ = env.step(action)
    assert obs in env.observation_space and obs["last_actions"].tolist() == [0] * len(encoded) + encoded


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("space", "stacked"),
    [
        (VECTOR, spaces.Box(-1, 1, (4,))),
        (spaces.Box(0, 1, ()), spaces.Box(0, 1, (2,))),
        (spaces.Box(0, 1, (2, 3), np.float64), spaces.Box(0, 1, (2, 6), np.float64)),
        (image(36, 40, 3), image(36, 40, 6)),
        (image(1, 36, 40), image(2, 36, 40)),
        (spaces.Discrete(3, start=5), spaces.MultiDiscrete([3, 3])),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), spaces.MultiDiscrete([2, 3, 4, 5] * 2)),
        (spaces.MultiBinary(3), spaces.MultiBinary(6)),
        (spaces.MultiBinary([2, 3]), spaces.MultiBinary([2, 6])),
        (spaces.Tuple([CHOICE, spaces.MultiBinary(1)]), spaces.Box(0, 1, (8,), np.int64)),
    ],
)
@pytest.mark.parametrize("in_dict", [False, True])
def test_observation_spaces_work_in_a_multi_input_policy(space, stacked, in_dict):
    env = History(Noise(spaces.Dict(observation=space) if in_dict else space), length=2)
    assert env.observation_space["observation"] == stacked
    check_observation_space(env.observation_space)
    model = DQN("MultiInputPolicy", env, buffer_size=1, policy_kwargs=dict(net_arch=[]))
    extractor = model.q_net.features_extractor.extractors["observation"]
    assert isinstance(extractor, th.nn.Flatten) != is_image_space(space)
    obs, _ = env.reset(seed=0)
    for _ in range(3):
        assert obs in env.observation_space
        obs, *_ = env.step(model.predict(obs, deterministic=True)[0])


@pytest.mark.parametrize(("shape", "axis"), [((8, 8, 3), -1), ((3, 8, 8), 0)])
def test_images_are_joined_along_their_channels(shape, axis):
    task = Noise(image(*shape))
    env = History(task, length=2)
    env.reset(seed=0)
    np.testing.assert_array_equal(env.step(0)[0]["observation"], np.concatenate(task.seen, axis))


@pytest.mark.parametrize(("keys", "stacked"), [(None, {"a", "nested"}), ("a", {"a"}), (["a", "a"], {"a"}), ([], set())])
def test_only_the_chosen_keys_are_stacked(keys, stacked):
    entries = dict.fromkeys(("a", "achieved_goal", "desired_goal"), VECTOR)
    env = History(Noise(spaces.Dict(**entries, action_mask=spaces.MultiBinary(2), nested=spaces.Dict(b=VECTOR))), 3, keys)
    obs, _ = env.reset(seed=0)
    assert obs in env.observation_space
    del obs["last_actions"]
    assert {key: len(value) for key, value in obs.items()} == {
        key: 6 if key in stacked else 2 for key in env.unwrapped.observation_space
    }


def test_an_env_that_works_in_place_does_not_change_the_past():
    env = History(InPlace(action_space=VECTOR), length=2)
    first, _ = env.reset(seed=0)
    obs, *_ = env.step(np.ones(2, np.float32))
    np.testing.assert_allclose(obs["observation"] - first["observation"], [0, 0, 1, 1], atol=1e-6)
    assert obs["last_actions"].tolist() == [0, 0, 1, 1]


def test_hindsight_rewards_can_be_computed():
    env = History(gym.make("MaxEnt/MazeA-v0"))
    env.reset(seed=0)
    obs, reward, _, _, info = env.step(np.zeros(2, np.float32))
    assert env.get_wrapper_attr("compute_reward")(obs["achieved_goal"], obs["desired_goal"], info) == reward


def test_masks_are_reachable_and_a_refused_action_is_not_recorded():
    env = History(gym.make("MaxEnt/Gripper-v0"), length=2)
    env.reset(seed=0)
    vars(env.unwrapped).update(position=0.0)
    assert env.get_wrapper_attr("action_masks")().tolist() == [True, False]
    with pytest.raises(ValueError, match="forbidden"):
        env.step(gripper_action(1.0) | {"grip": 1})
    assert env.step(gripper_action(0.5))[0]["last_actions"].tolist() == [0, 0, 0, 0.5, 1, 0]


def test_a_checkpoint_continues_exactly():
    venv, other = (DummyVecEnv([lambda: History(gym.make("MaxEnt/Gripper-v0", max_episode_steps=7))]) for _ in range(2))
    venv.seed(0)
    venv.reset()
    for force in (0.3, -0.8, 0.5):
        venv.step([gripper_action(force)])
    assert restore_env(other, from_bytes(to_bytes(capture_env(venv)))) is None
    for force in np.linspace(-1, 1, 10):
        assert data_equivalence(venv.step([gripper_action(force)]), other.step([gripper_action(force)]), exact=True)


def test_works_as_the_zoos_env_wrapper_and_is_remade_from_its_spec():
    wrap = get_wrapper_class({"env_wrapper": [{"sb3_maxent.envs.history.History": {"length": 3, "keys": ["sensors"]}}]})
    env = wrap(gym.make("MaxEnt/Gripper-v0"))
    shapes = {key: space.shape for key, space in env.observation_space.items()}
    assert shapes == {"sensors": (12,), "simulator": (3,), "last_actions": (9,)}
    assert gym.make(env.spec).observation_space == env.observation_space


@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        *[(Noise(), dict(length=length), "length must be a whole number from 1 to 1000") for length in (0, 1001, 2.5, "4")],
        (Noise(), dict(keys=["observations"]), "'observations', which the observation lacks. Did you mean 'observation'"),
        (Noise(), dict(keys=3), "keys names 3"),
        (History(Noise()), {}, "already has the key 'last_actions'"),
        (Noise(image(8, 8, 3)), dict(length=3), r"image 'observation' the shape \(8, 8, 9\)"),
        (Noise(image(3, 8, 8)), dict(length=3), r"image 'observation' the shape \(9, 8, 8\)"),
        (Noise(spaces.Sequence(CHOICE)), {}, "fixed size, but 'observation' is Sequence"),
        (Noise(action_space=spaces.Dict(say=spaces.Text(3))), {}, "cannot record actions from Text"),
    ],
)
def test_bad_arguments(task, kwargs, message):
    with pytest.raises(ValueError, match=message):
        History(task, **kwargs)


def test_a_step_needs_a_reset():
    with pytest.raises(gym.error.ResetNeeded):
        History(Noise()).step(0)
