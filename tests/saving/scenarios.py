"""
The runs that must resume exactly. ``python -m tests.saving.scenarios FOLDER`` finishes all that are in the folder.

A scenario returns a new env and the arguments of its model.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from rl_zoo3.wrappers import ActionSmoothingWrapper, HistoryWrapper
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_maxent import DIAYN, SAC, SQL, HierarchicalSAC
from sb3_maxent.zoo import ZOO_ALGOS
from tests.saving.runs import (
    OFF_POLICY_NAMES,
    TINY,
    lower_level,
    short_gripper,
    short_pendulum,
    tiny_model,
    weights,
    zoo_env_and_hyperparams,
)

# With episodes of 13 steps the checkpoint falls inside one, and others begin after it.
N_BEFORE, N_AFTER = 32, 32


def task(env_id, **kwargs):
    return lambda: (gym.make(env_id, max_episode_steps=13), kwargs)


def pendulums(n_envs=1, **kwargs):
    return lambda: (make_vec_env(short_pendulum, n_envs), kwargs)


def zoo_name(name):
    env, hyperparams = zoo_env_and_hyperparams(name)
    return env, {"algorithm": ZOO_ALGOS[name], **hyperparams}


def correlated_noise(n_envs):
    return make_vec_env(short_pendulum, n_envs), dict(action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1)))


def three_levels():
    middle = tiny_model(algorithm=HierarchicalSAC, lower_level=lower_level(), latent_hold=2).learn(20)
    arguments = dict(algorithm=HierarchicalSAC, lower_level=middle, latent_hold=2, action_smoothing=0.5, n_steps=2)
    return make_vec_env(short_pendulum, 2), arguments


def above_skills():
    skills = tiny_model(algorithm=DIAYN, n_skills=3).learn(18)
    return make_vec_env(short_pendulum, 2), dict(algorithm=HierarchicalSAC, lower_level=skills, latent_hold=3)


def gripper(**kwargs):
    arguments = dict(policy="MultiInputLstmPolicy", action_masking=True, burn_in=2, n_steps=2, buffer_size=20)
    return VecNormalize(make_vec_env(short_gripper, 2)), arguments | kwargs


def bit_flipping():
    return BitFlippingEnv(n_bits=6, continuous=True, max_steps=5)


def hindsight(**buffer_kwargs):
    env = make_vec_env(bit_flipping, 2)
    return env, dict(
        policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=buffer_kwargs, buffer_size=24
    )


def gym_wrappers():
    env = wrappers.RescaleAction(wrappers.RecordEpisodeStatistics(short_pendulum()), np.float32(-1), np.float32(1))
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(HistoryWrapper(ActionSmoothingWrapper(env, 0.5))))
    return wrappers.FrameStackObservation(env, 2), {}


def dict_observations():
    env = make_vec_env(lambda: wrappers.TimeAwareObservation(short_pendulum(), flatten=False, normalize_time=True))
    return VecNormalize(VecFrameStack(env, 2)), dict(policy="MultiInputPolicy")


def subprocesses():
    quickest = dict(start_method="fork" if sys.platform == "linux" else "spawn")
    return VecNormalize(make_vec_env("Hopper-v5", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs=quickest)), {}


def images():
    env = DummyVecEnv([lambda: wrappers.TimeLimit(SeededImages(8, 8, 3, discrete=False), 13)])
    return VecFrameStack(env, 2), dict(policy_kwargs=dict(net_arch=[8], features_extractor_class=FlattenExtractor))


class SeededImages(FakeImageEnv):
    """Draws its images from the generator of its observation space."""

    restore_from_checkpoint = True

    def __init__(self, *size, discrete):
        super().__init__(6, *size, discrete=discrete)
        self.observation_space.seed(0)


SCENARIOS = {
    **{f"zoo-{name}": partial(zoo_name, name) for name in OFF_POLICY_NAMES},
    "mountain-car": task("MountainCarContinuous-v0"),
    "cartpole": task("CartPole-v1"),
    "frozen-lake": task("FrozenLake-v1"),
    "acrobot-sql": task("Acrobot-v1", algorithm=SQL),
    "multigoal-sql": task("MaxEnt/MultiGoal-v0", algorithm=SQL),
    "recipe": pendulums(4, algorithm=SQL, train_freq=1, gradient_steps=2, policy_delay=2),
    "half-cheetah": task("HalfCheetah-v5"),
    "ant": task("Ant-v5"),
    "humanoid": task("Humanoid-v5"),
    "gym-wrappers": gym_wrappers,
    "images": images,
    "three-envs": lambda: (VecMonitor(DummyVecEnv([short_pendulum] * 3)), dict(gradient_steps=-1)),
    "stacked-normalized": lambda: (VecNormalize(VecFrameStack(make_vec_env(short_pendulum, 2), 3)), {}),
    "stacked-normalized-dict": dict_observations,
    "subprocesses": subprocesses,
    "three-levels": three_levels,
    "above-skills": above_skills,
    "skills-normalized": lambda: (VecNormalize(make_vec_env(short_pendulum, 2)), dict(algorithm=DIAYN, n_skills=3)),
    "her": hindsight,
    "her-infos": partial(hindsight, copy_info_dict=True),
    "wrapped-ring": pendulums(buffer_size=20),
    "compact": pendulums(2, optimize_memory_usage=True, buffer_size=20),
    "n-step": pendulums(n_steps=3),
    "prioritized": pendulums(prioritized_replay=True),
    "compact-prioritized-n-step": pendulums(2, optimize_memory_usage=True, prioritized_replay=True, n_steps=3, buffer_size=20),
    "noise": partial(correlated_noise, 1),
    "noise-two-envs": partial(correlated_noise, 2),
    "action-smoothing": pendulums(2, action_smoothing=0.8),
    "gsde": pendulums(use_sde=True, sde_sample_freq=3, train_freq=4),
    "schedule": pendulums(learning_rate=LinearSchedule(1e-2, 0.0, 1.0)),
    "fixed-temperature": pendulums(ent_coef=0.2),
    "delayed-updates": pendulums(policy_delay=3, target_update_interval=5),
    "gripper": partial(gripper, policy_kwargs=dict(net_arch=[8], critic_only_keys=["simulator"])),
    "gripper-sql-warm-up": partial(gripper, algorithm=SQL, learning_starts=N_BEFORE + 10, action_smoothing=0.5),
    "by-episode": pendulums(train_freq=(1, "episode"), gradient_steps=3),
    "during-warm-up": pendulums(learning_starts=N_BEFORE + 10),
}


def build(name):
    env, arguments = SCENARIOS[name]()
    return tiny_model(env, **arguments)


def finish(folder):
    env, arguments = SCENARIOS[folder.name]()
    model = arguments.get("algorithm", SAC).load_checkpoint(folder, env=env, device=TINY["device"])
    model.learn(N_BEFORE + N_AFTER - model.num_timesteps, reset_num_timesteps=False)
    env.close()
    return weights(model)


def main(root):
    warnings.filterwarnings("error", ".*new episode")
    results = {}
    for folder in root.iterdir():
        try:
            results[folder.name] = finish(folder)
        except Exception as error:
            results[folder.name] = repr(error)
    (root / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
