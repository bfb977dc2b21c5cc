"""Which envs get their episode back, and that none loses a setting."""

import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import PendulumEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecMonitor

from sb3_maxent import SAC
from sb3_maxent.saving.env_state import capture_env, restore_env, training_on
from sb3_maxent.saving.plain_data import from_bytes, to_bytes
from tests.saving.runs import AtStep, short_pendulum, tiny_model, weights
from tests.saving.scenarios import bit_flipping, gym_wrappers
from tests.saving.test_env_state import CooperativeClock

pytestmark = pytest.mark.filterwarnings("error:.*new episode")
OWN_TASKS = [env_id for env_id in gym.registry if env_id.startswith("MaxEnt/") and "Humanoid" not in env_id]
SMALL_TASKS = [env_id for env_id, spec in gym.registry.items() if "classic_control" in str(spec.entry_point)]


class Course(PendulumEnv):
    """Gets harder with each episode."""

    restore_from_checkpoint = True
    friction = 0.0

    def __init__(self, level=0, max_force=2.0, shaping=None):
        super().__init__()
        self.level, self.max_torque, self.shaping = level, max_force, shaping

    def reset(self, **kwargs):
        self.level += 1
        self.m = 1 + self.level * np.random.random()
        return super().reset(**kwargs)


class Rig(PendulumEnv):
    pass


class RealCourse(Course):
    pass


class RealClock(CooperativeClock):
    pass


class Mirror(gym.Wrapper):
    pass


class VecMirror(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def course(time_limit=7, **kwargs):
    return wrappers.TimeLimit(Course(**kwargs), time_limit)


def assigned(env, **attributes):
    vars(env.unwrapped).update(attributes)
    return env


def hopper(mass=None):
    env = gym.make("Hopper-v5")
    if mass:
        env.unwrapped.model.body_mass[1] = mass
    return env


def trained_state(venv, n_steps=9, is_old=False):
    """The env's state after some steps. Old checkpoints do not say what the env was given."""
    with training_on(venv):
        venv.reset()
        for _ in range(n_steps):
            action = venv.action_space.sample()
            venv.step([action | {"grip": 0} if isinstance(action, dict) else action])
    state = from_bytes(to_bytes(capture_env(venv)))
    if is_old:
        episodes = state["episodes"]
        for layer in [*episodes["envs"][0]["layers"], *dict(episodes["vec_layers"]).values()]:
            del layer["initial"]
    return state


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (Rig, "Rig"),
        (RealCourse, "RealCourse"),
        (RealClock, "RealClock"),
        (lambda: Mirror(short_pendulum()), "Mirror"),
        (lambda: VecMirror(make_vec_env(short_pendulum)), "VecMirror"),
        (lambda: assigned(short_pendulum(), restore_from_checkpoint=False), "PendulumEnv"),
    ],
)
def test_what_may_drive_hardware_starts_a_new_episode(tmp_path, make, name):
    tiny_model(make()).learn(5).save_checkpoint(tmp_path)
    with pytest.warns(UserWarning, match=f"new episode.*{name} is not known to be simulated"):
        model = SAC.load_checkpoint(tmp_path, make())
    assert model._last_obs is None
    assert not {"state", "ticks"} & vars(model.env.envs[0].unwrapped).keys()  # neither reset nor restored


def test_an_episode_that_was_saved_of_hardware_is_not_put_back():
    state = trained_state(make_vec_env(lambda: assigned(Rig(), restore_from_checkpoint=True)), is_old=True)
    rig = Rig()
    before = dict(vars(rig))
    assert "Rig is not known" in restore_env(DummyVecEnv([lambda: rig]), state)
    assert vars(rig).keys() == before.keys() and all(vars(rig)[name] is before[name] for name in before)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("make_first", "make_second", "name"),
    [
        (PendulumEnv, lambda: PendulumEnv(g=3.0), "g"),
        (short_pendulum, lambda: assigned(short_pendulum(), max_torque=0.5), "max_torque"),
        (lambda: assigned(short_pendulum(), max_torque=0.5), short_pendulum, "max_torque"),
        (*(lambda n=n: wrappers.TimeLimit(PendulumEnv(), n) for n in (20, 5)), "_max_episode_steps"),
        (*(lambda n=n: wrappers.RecordEpisodeStatistics(short_pendulum(), n) for n in (20, 5)), "time_queue"),
        (hopper, lambda: hopper(mass=9.0), "model.body_mass"),
        (course, lambda: course(level=5), "(level|m)"),
        (lambda: assigned(course(), friction=1.0), course, "(friction|level|m)"),
    ],
)
def test_a_setting_is_never_undone(make_first, make_second, name, is_old):
    state = trained_state(DummyVecEnv([make_first]), is_old=is_old)
    obstacle = restore_env(second := DummyVecEnv([make_second]), state)
    assert re.search(rf"\.{name} is not what the run's env was given", obstacle)
    assert to_bytes(capture_env(second)) == to_bytes(capture_env(DummyVecEnv([make_second])))


def test_a_function_is_a_setting_too():
    assert ".shaping is not" in restore_env(DummyVecEnv([lambda: course(shaping=abs)]), trained_state(DummyVecEnv([course])))


@pytest.mark.parametrize(
    "make",
    [*SMALL_TASKS, *OWN_TASKS, "FrozenLake-v1", "Blackjack-v1", "Reacher-v5", "Pusher-v5", bit_flipping, gym_wrappers],
    ids=lambda make: getattr(make, "__name__", make),
)
def test_the_libraries_envs_take_an_old_checkpoints_episode_even_if_they_were_used(make):
    def build():
        env = gym.make(make, max_episode_steps=4) if isinstance(make, str) else make()
        return VecMonitor(DummyVecEnv([lambda: env[0] if isinstance(env, tuple) else env]))

    used = build()
    used.reset()
    assert restore_env(used, trained_state(build(), is_old=True)) is None


def test_what_training_changed_resumes_exactly_over_several_resumes_and_into_the_same_env(tmp_path):
    def harden(model):
        model.env.envs[0].unwrapped.g = 12.0

    unbroken = weights(tiny_model(course()).learn(30, AtStep(3, harden)))
    tiny_model(course()).learn(10, AtStep(3, harden)).save_checkpoint(tmp_path)
    model = SAC.load_checkpoint(tmp_path, course(), "cpu").learn(10, reset_num_timesteps=False)
    model.save_checkpoint(tmp_path)
    for env in (course(), model.learn(9, reset_num_timesteps=False).env):
        assert weights(SAC.load_checkpoint(tmp_path, env, "cpu").learn(10, reset_num_timesteps=False)) == unbroken


def test_what_is_assigned_outside_of_training_is_a_setting(tmp_path):
    model = tiny_model(env := course()).learn(3)
    env.unwrapped.max_torque = 50.0
    model.learn(3, reset_num_timesteps=False).save_checkpoint(tmp_path)
    SAC.load_checkpoint(tmp_path, course(max_force=50.0))
    for other, name, value in ((course(), "max_torque", 2.0), (assigned(env, level=40), "level", 40)):
        with pytest.warns(UserWarning, match=f"new episode.*{name}"):
            SAC.load_checkpoint(tmp_path, other)
        assert getattr(other.unwrapped, name) == value


def test_options_for_the_next_reset_stay():
    other = make_vec_env(short_pendulum)
    other.set_options({"x_init": 0.0, "y_init": 0.0})
    assert restore_env(other, trained_state(make_vec_env(short_pendulum))) is None
    assert other.reset().tolist() == [[1, 0, 0]]
