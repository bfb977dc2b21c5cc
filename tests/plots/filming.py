"""A task whose pictures are known, and a reader for videos."""

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageSequence

from tests.tasks import box

SMALL = dict(learning_starts=4, batch_size=4, buffer_size=50, policy_kwargs=dict(net_arch=[8]), seed=0, device="cpu")


class Counter(gym.Env):
    """Five steps. The picture's grey is 40 times the step, and the reward is the action, with noise if it is ``noisy``."""

    OBSERVATIONS = np.float32([[10 * step, 1] for step in range(6)])

    def __init__(self, render_mode="rgb_array", action_space=None, fps=10, noisy=False):
        self.observation_space, self.action_space = box(2, 100.0), action_space or box(1, 3.0)
        self.render_mode, self.metadata, self.noisy = render_mode, {"render_modes": ["rgb_array"], "render_fps": fps}, noisy

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.OBSERVATIONS[0] + self.noisy * np.random.rand(), {}

    def step(self, action):
        self.steps += 1
        return self.OBSERVATIONS[self.steps], np.sum(action) + self.noisy * np.random.rand(), self.steps == 5, False, {}

    def render(self):
        return np.full((31, 45, 3), 40 * self.steps, np.uint8)


def read_video(path):
    """The frames (T, H, W, 3) and their rate."""
    if path.lower().endswith(".gif"):
        with Image.open(path) as gif:
            return np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]), 1000 / gif.info["duration"]
    about, *frames = imageio_ffmpeg.read_frames(path)
    return np.stack([Image.frombytes("RGB", about["size"], frame) for frame in frames]), about["fps"]
