"""Environments in mid-episode, those whose state cannot be captured, and normalization statistics."""

import itertools
import random
import sys
import warnings
from contextlib import closing
from operator import attrgetter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_maxent import SAC
from sb3_maxent.saving.env_state import capture_env, restore_env, training_on
from sb3_maxent.saving.plain_data import from_bytes, to_bytes
from tests.saving.runs import short_pendulum, tiny_model, weights

MUJOCO_TASKS = [env_id for env_id, spec in gym.registry.items() if ".mujoco." in str(spec.entry_point) and spec.version == 5]


class Clock(gym.Env):
    """Observes the episode's step and a random start. Its count lives in an object that cannot be captured."""

    restore_from_checkpoint = True
    observation_space = spaces.Box(0, 1000, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ticks, self.start = itertools.count(1), self.np_random.random()
        return np.array([0, self.start], np.float32), {}

    def step(self, action):
        tick = next(self.ticks)
        return np.array([tick, self.start], np.float32), 1.0, False, tick == 13, {}


class CooperativeClock(Clock):
    def get_checkpoint_state(self):
        tick = next(self.ticks)
        self.ticks = itertools.count(tick)
        return tick, self.start

    def set_checkpoint_state(self, state):
        self.ticks, self.start = itertools.count(state[0]), state[1]


class Drift(Clock):
    """Has plain state only, with two names for one array and two for one generator."""

    restore_from_checkpoint = True

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.clock, self.rng = 0, self.np_random
        self.position = self.observed = np.zeros(2, np.float32)
        return self.observed.copy(), {}

    def step(self, action):
        self.clock += 1
        self.position += self.rng.random()
        return self.observed.copy(), self.clock + self.np_random.random(), False, False, {}


class OpaqueWrapper(gym.Wrapper):
    restore_from_checkpoint = True

    def __init__(self, env):
        super().__init__(env)
        self.handle = object()


class OwnNStepBuffer(NStepReplayBuffer):
    pass


def assert_same_steps(original, twin, n_steps):
    assert restore_env(twin, from_bytes(to_bytes(capture_env(original)))) is None
    for _ in range(n_steps):
        actions = original.action_space.sample()[None]
        for expected, actual in zip(original.step(actions)[:3], twin.step(actions)[:3], strict=True):
            assert np.array_equal(expected.astype(actual.dtype), actual)  # DummyVecEnv rounds rewards to float32


@pytest.mark.parametrize("env_id", MUJOCO_TASKS)
def test_mujoco_tasks_continue_bit_for_bit(env_id):
    original, twin = (make_vec_env(env_id, seed=seed, env_kwargs=dict(max_episode_steps=50)) for seed in (0, 1))
    original.reset()
    for _ in range(43):  # long enough to touch the ground, so that the solver's warm start matters
        original.step(original.action_space.sample()[None])
    assert_same_steps(original, twin, 15)


@pytest.mark.slow
def test_a_worker_that_has_imported_neither_this_package_nor_the_zoo_gives_its_state():
    original = make_vec_env("Pendulum-v1", seed=0, vec_env_cls=SubprocVecEnv, vec_env_kwargs=dict(start_method="spawn"))
    original.reset()
    assert_same_steps(original, make_vec_env("Pendulum-v1"), 5)
    original.close()


def test_plain_attributes_travel_whatever_their_names_and_stay_one_object():
    original = make_vec_env(Drift, seed=0)
    with training_on(original):
        original.reset()
        original.step(np.ones((1, 1)))
    assert_same_steps(original, make_vec_env(Drift), 3)


def test_an_env_hidden_inside_another_is_not_taken_for_captured():
    env = Drift()
    env.env = short_pendulum()
    assert "Drift.env holds" in capture_env(make_vec_env(lambda: env))["obstacle"]


def test_a_rendered_env_is_captured(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    original = make_vec_env("Pendulum-v1", seed=0)
    original.reset()
    original.render()
    assert_same_steps(original, make_vec_env("Pendulum-v1"), 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *{"dof_damping": 2.0, "opt.gravity": -3.0, "opt.timestep": 0.003, "opt.viscosity": 0.5, "opt.integrator": 0}.items(),
        *{"qpos0": 0.1, "geom_contype": 0, "jnt_limited": False, "mat_rgba": 0.5, "vis.headlight.ambient": 0.7}.items(),
    ],
)
def test_a_randomized_mujoco_model_travels(name, value):
    original, twin = make_vec_env("Hopper-v5", seed=0), make_vec_env("Hopper-v5")
    original.reset()
    owner, _, last = f"unwrapped.model.{name}".rpartition(".")
    with training_on(original):
        setattr(attrgetter(owner)(original.envs[0]), last, value)
    assert_same_steps(original, twin, 25)
    assert np.allclose(getattr(attrgetter(owner)(twin.envs[0]), last), value)


@pytest.mark.parametrize(("name", "release"), [("tex_data", None), ("geom_contype", "1.0")])
def test_a_part_of_the_simulation_that_cannot_come_back_is_named(name, release):
    original = make_vec_env("Hopper-v5", seed=0)
    original.reset()
    with training_on(original):
        getattr(original.envs[0].unwrapped.model, name)[:] = 7
    state = from_bytes(to_bytes(capture_env(original)))
    if release:
        state["episodes"]["envs"][0]["layers"][-1]["physics"]["version"] = release
    assert f"`{name}`" in restore_env(make_vec_env("Hopper-v5"), state)


class Randomizer(gym.Wrapper):
    """Changes the masses through a view and the start through the task's own array. It also compensates gravity."""

    restore_from_checkpoint = True

    def __init__(self, env):
        super().__init__(env)
        self.data = env.unwrapped.data
        self.masses, self.start = env.unwrapped.model.body_mass[1:], env.unwrapped.init_qpos

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self.masses[:] = self.np_random.uniform(1, 5, self.masses.shape)
        self.start[0] = self.np_random.random()
        return result

    def step(self, action):
        obs, reward, *others = super().step(action + self.data.qfrc_bias[3:] / 200)
        return obs, reward + float(self.data.qpos[0]), *others


def test_a_wrapper_goes_on_randomizing_through_what_it_shares_with_the_task():
    kwargs = dict(wrapper_class=Randomizer, env_kwargs=dict(max_episode_steps=5))
    original, twin = (make_vec_env("Hopper-v5", seed=seed, **kwargs) for seed in (0, 1))
    with training_on(original):
        original.reset()
        original.step(np.ones((1, 3)))
    assert_same_steps(original, twin, 12)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_workers_global_generators_travel():
    def noisy():
        return gym.wrappers.TransformReward(short_pendulum(), lambda reward: np.random.random() + random.random())

    original, twin = (SubprocVecEnv([noisy], start_method="fork") for _ in range(2))
    with closing(original), closing(twin):
        original.reset()
        original.step(np.ones((1, 1)))
        assert_same_steps(original, twin, 3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_env_with_the_two_methods_resumes_exactly(tmp_path):
    tiny_model(CooperativeClock()).learn(20).save_checkpoint(tmp_path)
    model = SAC.load_checkpoint(tmp_path, env=CooperativeClock(), device="cpu").learn(20, reset_num_timesteps=False)
    assert weights(model) == weights(tiny_model(CooperativeClock()).learn(40))


@pytest.mark.parametrize("buffer_class", [None, OwnNStepBuffer])
def test_an_opaque_env_starts_a_new_episode_that_n_step_returns_do_not_join(tmp_path, buffer_class):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        tiny_model(Clock(), n_steps=3, gamma=1.0, replay_buffer_class=buffer_class).learn(20).save_checkpoint(tmp_path)
        model = SAC.load_checkpoint(tmp_path, env=Clock(), device="cpu")
        model.learn(6, reset_num_timesteps=False).save_checkpoint(tmp_path)
    [message] = [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert "new episode" in message and "Clock.ticks" in message and "get_checkpoint_state" in message

    ticks, starts = model.replay_buffer.observations[:26, 0].T
    assert ticks[19:22].tolist() == [6, 0, 1]
    assert starts[20] not in starts[:20]
    samples = model.replay_buffer._get_samples(np.array([17, 18, 19]))
    assert samples.rewards.flatten().tolist() == [3, 2, 1]
    assert not samples.dones.any()


def test_hindsight_does_not_join_the_cut_episode_to_the_next(tmp_path):
    def make_env():
        return OpaqueWrapper(BitFlippingEnv(n_bits=20, continuous=True, max_steps=8))

    tiny_model(make_env(), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(19).save_checkpoint(tmp_path)
    with pytest.warns(UserWarning, match="OpaqueWrapper.handle") as caught:
        model = SAC.load_checkpoint(tmp_path, env=make_env(), device="cpu").learn(8, reset_num_timesteps=False)
    assert len(caught) == 1
    assert model.replay_buffer.ep_length[16:27, 0].tolist() == [3] * 3 + [8] * 8


def test_an_env_with_other_settings_keeps_them(tmp_path):
    tiny_model().learn(20).save_checkpoint(tmp_path)
    env = short_pendulum(g=3.0)
    with pytest.warns(UserWarning, match="new episode.*settings"):
        SAC.load_checkpoint(tmp_path, env=env)
    assert env.unwrapped.g == 3.0


def test_another_number_of_envs_is_refused(tmp_path):
    tiny_model().learn(5).save_checkpoint(tmp_path)
    with pytest.raises(ValueError, match="1 envs at once, not 2"):
        SAC.load_checkpoint(tmp_path, env=make_vec_env(short_pendulum, 2))


def test_normalization_travels_with_the_checkpoint(tmp_path):
    normalizer = VecNormalize(make_vec_env(short_pendulum), clip_obs=3.0)
    model = tiny_model(normalizer).learn(20)
    model.save_checkpoint(tmp_path)
    obs = np.array([[0.5, -0.5, 7.0]], np.float32)

    frozen = VecNormalize(make_vec_env(short_pendulum), training=False)
    for env in (frozen, short_pendulum(), None):
        loaded = SAC.load_checkpoint(tmp_path, env=env, device="cpu")
        assert np.array_equal(loaded.get_vec_normalize_env().normalize_obs(obs), normalizer.normalize_obs(obs))
        loaded.save(tmp_path / "model")
        assert SAC.load(tmp_path / "model", device="cpu").q_values(obs, [[1.0]]) == model.q_values(obs, [[1.0]])
    assert not frozen.training


def test_gymnasiums_statistics_outlast_an_episode_that_cannot_go_on(tmp_path):
    def make_env():
        robot = type("Robot", (gym.Wrapper,), {})(gym.make("Pendulum-v1"))
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(robot))

    tiny_model(first := make_env()).learn(9).save_checkpoint(tmp_path)
    with pytest.warns(UserWarning, match="new episode"):
        SAC.load_checkpoint(tmp_path, second := make_env())
    for name in ("obs_rms", "return_rms"):
        np.testing.assert_equal(vars(second.get_wrapper_attr(name)), vars(first.get_wrapper_attr(name)))


def test_a_nan_from_the_first_reset_never_enters_replay():
    readings = iter([np.nan])
    model = tiny_model(gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda obs: obs + next(readings, 0), None))
    with pytest.raises(ValueError, match="Non-finite observation at step 0"):
        model.learn(3)
    assert model.replay_buffer.size() == 0
