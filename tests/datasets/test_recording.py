import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_maxent import SAC
from sb3_maxent.datasets import record
from tests.datasets.examples import HYBRID, TORQUE, VECTOR, assert_same, convert
from tests.masked_task import MaskedEnv

SMALL = dict(device="cpu", seed=0)


class Counter(gym.Env):
    """Counts to three in one array, which it hands out at every step."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), TORQUE

    def __init__(self):
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, action.item(), self.count[0] == 3, False, {}


def test_a_controllers_steps_are_kept_with_final_observations_and_clipped_actions():
    data = record(Counter(), lambda obs: 1.5 * obs[0], n_steps=5)
    assert data["observations"].ravel().tolist() == [0, 1, 2, 0, 1]
    assert data["next_observations"].ravel().tolist() == [1, 2, 3, 1, 2]
    assert data["actions"].ravel().tolist() == data["rewards"].tolist() == [0, 1.5, 2, 0, 1.5]
    assert data["terminations"].tolist() == [0, 0, 1, 0, 0]
    assert data["truncations"].tolist() == [0, 0, 0, 0, 1]
    assert data["episode_returns"].tolist() == [3.5]
    assert (data["observation_space"], data["action_space"]) == (Counter.observation_space, TORQUE)


@pytest.mark.parametrize(("limits", "length"), [((None, 2), 6), ((4, 2), 4), ((100, 1), 3), ((2e4, 1), 3)])
def test_the_first_limit_counts(limits, length):
    assert len(record(Counter(), lambda obs: 0, *limits)["rewards"]) == length


@pytest.mark.parametrize(
    "make", [lambda: SAC("MlpPolicy", "CartPole-v1", **SMALL), lambda: sb3.DQN("MlpPolicy", "CartPole-v1")]
)
def test_a_seed_repeats_a_recording_and_leaves_the_generators_alone(make):
    model = make()
    model.exploration_rate, state = 0.5, th.get_rng_state()
    first, again, other = (record("CartPole-v1", model, 30, seed=seed) for seed in (1, 1, 2))
    assert th.equal(th.get_rng_state(), state)
    assert_same(*(convert(data, model.observation_space, model.action_space) for data in (first, again)))
    assert (first["actions"] != other["actions"]).any()


@pytest.mark.parametrize("algorithm", [SAC, RecurrentPPO])
def test_memory_is_threaded_and_cleared(algorithm):
    model = algorithm("MlpLstmPolicy", Counter(), **SMALL)
    actions, state = record(Counter(), model, n_episodes=2, deterministic=True)["actions"], None
    for count in range(3):
        expected, state = model.predict(np.float32([count]), state, deterministic=True)
        assert actions[count] == actions[count + 3] == expected


@pytest.mark.parametrize("algorithm", [SAC, sb3.SAC, sb3.PPO])
def test_gsde_explores_anew_in_each_episode(algorithm):
    model = algorithm("MlpPolicy", Counter(), use_sde=True, **SMALL)
    actions = record(Counter(), model, n_episodes=2, seed=0)["actions"]
    assert (actions[:3] != actions[3:]).any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: SAC("MlpPolicy", MaskedEnv(VECTOR, HYBRID), action_masking=True, **SMALL),
        lambda: MaskablePPO("MlpPolicy", MaskedEnv(VECTOR, spaces.Discrete(4)), **SMALL),
    ],
)
def test_masks_are_obeyed_and_recorded(make):
    model = make()
    env = MaskedEnv(VECTOR, model.action_space)
    data = record(env, model, 25, seed=0)
    np.testing.assert_array_equal(data["action_masks"], [mask for _, mask, _ in env.steps])
    convert(data, VECTOR, model.action_space, needs_masks=True)


@pytest.mark.parametrize(("algorithm", "options"), [(SAC, {"buffer_size": 20}), (sb3.A2C, {})])
def test_a_model_sees_what_it_saw_in_training_and_the_data_stays_raw(algorithm, options):
    normalizer = VecNormalize(make_vec_env(Counter))
    model = algorithm("MlpPolicy", VecFrameStack(normalizer, 2), **options, **SMALL).learn(10)
    count = normalizer.obs_rms.count
    own = record(model.get_env(), model, 6, deterministic=True)
    assert (normalizer.obs_rms.count, normalizer.training) == (count, True)
    assert own["observations"].ravel().tolist() == [0, 1, 2] * 2
    assert own["rewards"].tolist() == own["actions"].ravel().tolist()
    raw = record(VecFrameStack(make_vec_env(Counter), 2), model, 6, deterministic=True)
    np.testing.assert_array_equal(raw["actions"], own["actions"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Counter(), abs), "pass n_steps or n_episodes"),
        ((Counter(), abs, 0), "n_steps to record must be a whole number"),
        ((Counter(), "model.zip", 1), "policy must be a function"),
        ((Counter(), lambda obs: [1, 2], 1), r"At step 0 the policy gave \[1, 2\]"),
        ((Counter(), lambda obs: np.nan if obs[0] else 0, 3), "At step 1 the policy gave nan"),
        (("CartPole-v1", lambda obs: 2, 1), r"no action of Discrete\(2\)"),
        (("CartPole-v1", lambda obs: 0.5, 1), r"no action of Discrete\(2\)"),
        (("CartPole-v1", lambda obs: None, 1), r"gave None"),
        ((make_vec_env(Counter, 2), abs, 1), "plays one env"),
    ],
)
def test_wrong_calls_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        record(*arguments)
