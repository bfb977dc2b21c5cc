"""Tiny runs for the checkpoint tests, built alike in the test's process and in the one that resumes them."""

import argparse
import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent import SAC, datasets
from sb3_maxent.saving.plain_data import fingerprint
from sb3_maxent.zoo import ZOO_ALGOS
from sb3_maxent.zoo.algos import hyperparams_file
from tests.tasks import CAMERA_TASK

REPOSITORY = Path(__file__).parents[2]
CHILD_ENVIRONMENT = {**os.environ, "PYTHONPATH": str(REPOSITORY), "OMP_NUM_THREADS": "1"}
OFF_POLICY_NAMES = [name for name, algorithm in ZOO_ALGOS.items() if issubclass(algorithm, OffPolicyAlgorithm)]
# The names that cannot train on Pendulum, and have no entry for a task that is always installed.
OWN_TASKS = {"drq": CAMERA_TASK, "soft_rainbow": "CartPole-v1"}
TINY = dict(learning_starts=16, batch_size=8, buffer_size=200, seed=0, device="cpu")


def short_pendulum(**kwargs):
    return gym.make("Pendulum-v1", max_episode_steps=13, **kwargs)


def short_gripper():
    """It has a hybrid action, masks, and an entry for the critics alone."""
    return gym.make("MaxEnt/Gripper-v0", max_episode_steps=13)


def logs(make_env=short_pendulum, n_steps=40):
    """A dataset of random actions, which is the same at each call."""
    env = make_env()
    env.action_space.seed(0)

    def act(_obs):
        action = env.action_space.sample()
        return action | dict(grip=env.unwrapped.action_masks().argmax()) if isinstance(action, dict) else action

    return datasets.record(env, act, n_steps=n_steps, seed=0)


def logs_file(task="Pendulum-v1"):
    """Such a dataset on disk, where a run that resumes in another process finds it."""
    path = Path(tempfile.gettempdir(), f"sb3_maxent-tests-{os.getpid()}", f"{task.replace('/', '-')}.npz")
    if not path.exists():
        datasets.save_dataset(logs(lambda: gym.make(task, max_episode_steps=13)), path)
        atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    return str(path)


def every_step(algorithm):
    """Settings under which each step after the warm-up makes one whole update, also with the recipe."""
    return dict(train_freq=1, policy_delay=1) if getattr(algorithm, "has_recipe", False) else {}


def tiny_model(env=None, algorithm=SAC, policy="MlpPolicy", **kwargs):
    settings = {**TINY, **every_step(algorithm)}
    return algorithm(policy, env or short_pendulum(), **{**settings, "policy_kwargs": dict(net_arch=[8]), **kwargs})


def lower_level():
    return tiny_model(policy="LatentSpacePolicy", learning_rate=0.1).learn(18)


def zoo_task(name):
    """Return Pendulum if the name's YAML file lists it, and otherwise its first task."""
    tasks = [key for key in yaml.safe_load(hyperparams_file(name).read_text()) if key in gym.registry]
    return OWN_TASKS.get(name) or ("Pendulum-v1" if "Pendulum-v1" in tasks or not tasks else tasks[0])


def zoo_env_and_hyperparams(name, task=None):
    """Return what the Zoo builds for ``name`` from its YAML file, with only the sizes made small."""
    task = task or zoo_task(name)
    data = dict(dataset=logs_file(task), offline_updates=4 * (name == "cql")) if name in ("rlpd", "cql", "sqil") else {}
    with tempfile.TemporaryDirectory() as folder:
        manager = ExperimentManager(argparse.Namespace(), name, task, folder, hyperparams=data, verbose=0)
    hyperparams, saved = manager.read_hyperparameters()
    hyperparams, manager.env_wrapper, _, manager.vec_env_wrapper = manager._preprocess_hyperparams(hyperparams)
    manager.env_kwargs = {**manager.env_kwargs, "max_episode_steps": 13}
    env = manager.create_envs(min(manager.n_envs, 2), no_log=True)
    hyperparams = manager._preprocess_action_noise(hyperparams, saved, env)
    hyperparams["policy_kwargs"] = {**hyperparams.get("policy_kwargs", {}), "net_arch": [8]}
    hyperparams["train_freq"] = min(frequency, 4) if isinstance(frequency := hyperparams.get("train_freq", 1), int) else 1
    hyperparams["gradient_steps"] = min(hyperparams.get("gradient_steps", 1), 2)
    if name == "drq":
        hyperparams["policy_kwargs"]["features_extractor_kwargs"] = dict(channels=[2], strides=[3], features_dim=4)
    if name == "sac_hierarchy":
        hyperparams |= dict(lower_level=lower_level(), latent_hold=3)
    return env, {**hyperparams, **TINY}


def weights(model):
    """Return a hash of every bit of the networks, the optimizers and the temperature."""
    variables = {name: getattr(model, name) for name in model._get_torch_save_params()[1]}
    return fingerprint([_sorted(model.get_parameters()), variables])


def _sorted(value):
    return [(str(key), _sorted(value[key])) for key in sorted(value, key=str)] if isinstance(value, dict) else value


def run_python(*arguments, **kwargs):
    """Run Python in a new process, which must succeed, and return what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], env=CHILD_ENVIRONMENT, capture_output=True, text=True, timeout=600, **kwargs
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class AtStep(BaseCallback):
    """Calls ``action(model)`` during one step, and stops training if that returns False."""

    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        return self.num_timesteps != self.step or self.action(self.model) is not False
