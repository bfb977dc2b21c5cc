import gymnasium as gym
import numpy as np

from sb3_maxent.spaces import make_codec


class MaskedEnv(gym.Env):
    """Random observations, masks and lengths, in any spaces. It fails the test that gives it a forbidden action."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, observation_space, action_space, masked=True):
        self.observation_space, self.action_space, self.codec = observation_space, action_space, make_codec(action_space)
        self.sizes = self.codec.discrete.sizes if masked else []
        if masked:
            self.action_masks = lambda: np.concatenate(self.masks)
        #: The episode's observations, masks and actions
        self.steps = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.n_left = self.np_random.integers(4, 8)
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        values = self.codec.as_array(action).ravel()
        for index, mask in enumerate(self.masks):
            assert mask[int(values[index]) - self.codec.discrete.starts[index]], f"{action!r} is forbidden"
        self.steps.append((self.obs, self.action_masks() if self.masks else None, action))
        self.n_left -= 1
        return self._observe(), float(values.sum()), False, self.n_left == 0, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.masks = [self.np_random.permutation(size) < self.np_random.integers(1, size + 1) for size in self.sizes]
        self.obs = self.observation_space.sample()
        if isinstance(self.obs, dict) and "action_mask" in self.obs:
            self.obs["action_mask"][:] = self.action_masks()
        return self.obs
