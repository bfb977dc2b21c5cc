"""Play one episode, and keep its pictures and what the model thought at each step."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.checkpoint.random_state import capture_random_state, restore_random_state
from sb3_maxent.masks import masks_from
from sb3_maxent.plots.entropy import estimate_entropy
from sb3_maxent.plots.rendering import make_current, prepare_rendering
from sb3_maxent.plots.sampling import seeded_samples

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


def film_episode(model: MaxEntAlgorithm, env: VecEnv, deterministic: bool, seed: int, n_steps: int) -> tuple[Episode, Camera]:
    """Play in a ``DummyVecEnv`` of one environment that gives raw observations. No random generator of training moves."""
    normalizer = model.get_vec_normalize_env() or model._normalizer
    # The state of `predict` may lack the critics' memory, which the soft value needs.
    episode, state, memory = Episode(), None, None
    with own_randomness(model, seed), _mounted_camera(env, model.env) as camera, masks_from(env):
        make_current(camera)
        env.seed(seed)
        obs: Any = env.reset()
        camera.shoot()
        while not episode.is_complete and len(episode.rewards) < n_steps:
            # The same noise at every step, so that the curves move only when the policy does.
            with seeded_samples(model, seed):
                episode.soft_values.append(model.soft_value(obs, state=memory).item())
                episode.entropies.append(estimate_entropy(model, obs, memory))
            seen = obs if normalizer is None else normalizer.normalize_obs(obs)
            actions, state = model.predict(seen, state, np.array([not episode.rewards]), deterministic)
            if model.policy.is_recurrent:
                memory = model.remember(obs, actions, state=memory)
            obs, rewards, dones, _ = env.step(actions)
            episode.rewards.append(rewards.item())
            episode.is_complete = dones.item()
        if camera.n_steps not in camera.shots:
            camera.shoot()
    return episode, camera


@contextmanager
def own_randomness(model: MaxEntAlgorithm, seed: int) -> Iterator[None]:
    """Inside, the model's and the global generators start from ``seed``. Afterwards they go on as if nothing was drawn."""
    state = capture_random_state(model.action_space, model.device)
    try:
        set_random_seed(seed)
        with seeded_samples(model, seed + 1):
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
