"""Play one episode, and keep its pictures and what the model thought at each step."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.masks import masks_from
from sb3_maxent.plots.entropy import estimate_entropy
from sb3_maxent.plots.model_env import make_current, prepare_rendering
from sb3_maxent.saving.plain_data import capture_random_state, restore_random_state

DEFAULT_FPS = 30
# Browsers play a faster GIF at 10 frames a second.
MOST_FPS = 50


class Camera(gym.Wrapper):
    """Keeps pictures of an episode. It sits under the ``VecEnv``, which resets before the last state can be seen."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        steps_per_second = self.metadata.get("render_fps") or DEFAULT_FPS
        self.stride = math.ceil(steps_per_second / MOST_FPS)
        self.fps = steps_per_second / self.stride
        self.n_steps = 0
        # By step, and compressed: a thousand of MuJoCo's would take 700 MB.
        self.shots: dict[int, tuple[tuple[int, int], bytes]] = {}

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = super().step(action)
        self.n_steps += 1
        if terminated or truncated or self.n_steps % self.stride == 0:
            self.shoot()
        return obs, reward, terminated, truncated, info

    def shoot(self) -> None:
        pixels = self.render()
        if not isinstance(pixels, np.ndarray):
            raise ValueError(f"The environment's render gave {type(pixels).__name__}, but a video needs an RGB array.")
        picture = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
        self.shots[self.n_steps] = picture.size, zlib.compress(picture.tobytes(), 1)

    def picture(self, step: int) -> Image.Image:
        size, compressed = self.shots[step]
        return Image.frombytes("RGB", size, zlib.decompress(compressed))


@dataclass
class Episode:
    """
    An episode of T steps. Each list has T entries, of which entry t belongs to the state after t steps.

    :param rewards: What the action in that state earned
    :param soft_values: The model's soft value of that state
    :param entropies: The entropy of its policy there, in the units of ``train/entropy``; for hybrid actions, of both parts
    :param is_complete: Whether the environment ended the episode, and not the limit on its steps
    """

    rewards: list[float] = field(default_factory=list)
    soft_values: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    is_complete: bool = False


def play_episode(
    model: MaxEntAlgorithm, env: VecEnv, deterministic: bool, seed: int, n_steps: int, visit: Callable[[Any, Any], None]
) -> tuple[list[float], bool]:
    """
    Play in a ``DummyVecEnv`` of one environment that gives raw observations. No random generator of training moves.

    :param visit: Called before each action, with a batch of one observation and a recurrent policy's memory
    :return: The rewards, and whether the environment ended the episode
    """
    rewards: list[float] = []
    # The state of `predict` may lack the critics' memory, which their values need.
    state, memory, is_complete = None, None, False
    with own_randomness(model, seed), masks_from(env):
        env.seed(seed)
        obs: Any = env.reset()
        while not is_complete and len(rewards) < n_steps:
            visit(obs, memory)
            actions, state = model.predict(
                model.owners.collector.normalized(obs), state, np.array([not rewards]), deterministic
            )
            if model.policy.is_recurrent:
                memory = model.remember(obs, actions, state=memory)
            obs, reward, dones, _ = env.step(actions)
            rewards.append(reward.item())
            is_complete = dones.item()
    return rewards, is_complete


def film_episode(model: MaxEntAlgorithm, env: VecEnv, deterministic: bool, seed: int, n_steps: int) -> tuple[Episode, Camera]:
    """Play as ``play_episode`` does, in front of a camera."""
    episode = Episode()

    def visit(obs: Any, memory: Any) -> None:
        if not camera.shots:
            camera.shoot()
        # The same noise at every step, so that the curves move only when the policy does.
        with model.owners.controller.seeded(seed):
            episode.soft_values.append(model.soft_value(obs, state=memory).item())
            episode.entropies.append(estimate_entropy(model, obs, memory))

    with own_randomness(model, seed), _mounted_camera(env, model.env) as camera:
        make_current(camera)
        episode.rewards, episode.is_complete = play_episode(model, env, deterministic, seed, n_steps, visit)
        if camera.n_steps not in camera.shots:
            camera.shoot()
    return episode, camera


@contextmanager
def own_randomness(model: MaxEntAlgorithm, seed: int) -> Iterator[None]:
    """Inside, the model's and the global generators start from ``seed``. Afterwards they go on as if nothing was drawn."""
    state = capture_random_state(model.action_space, model.device)
    try:
        set_random_seed(seed)
        with model.owners.controller.seeded(seed + 1):
            yield
    finally:
        restore_random_state(state, model.action_space, model.device)


@contextmanager
def _mounted_camera(env: VecEnv, training_env: VecEnv | None) -> Iterator[Camera]:
    """Afterwards, a training env that observes MuJoCo's pixels has its OpenGL context again."""
    assert isinstance(env.unwrapped, DummyVecEnv)
    envs = env.unwrapped.envs
    prepare_rendering(envs[0])
    camera = envs[0] = Camera(envs[0])
    try:
        yield camera
    finally:
        envs[0] = camera.env
        make_current(training_env)
