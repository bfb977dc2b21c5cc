"""Small environments whose optimal soft policies are known."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces


def box(dim, bound=1.0):
    return spaces.Box(-bound, bound, (dim,), np.float32)


class Bandit(gym.Env):
    """One state. ``reward`` maps a tensor of actions (..., A) to rewards (...). A step ends the episode unless ``loops``."""

    OBS = np.ones(1, np.float32)

    def __init__(self, reward, action_space, loops=False):
        self.reward, self.action_space, self.loops = reward, action_space, loops
        self.observation_space = box(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.OBS, {}

    def step(self, action):
        return self.OBS, float(self.reward(th.as_tensor(action))), not self.loops, False, {}


class TwoStates(gym.Env):
    """Action j leads to state j. With a Box, the sign of the action is j."""

    REWARDS = np.array([[0.0, 1.0], [2.0, 0.0]])
    OBSERVATIONS = np.eye(2, dtype=np.float32)

    def __init__(self, action_space):
        self.action_space, self.observation_space = action_space, box(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(2)
        return self.OBSERVATIONS[self.state], {}

    def step(self, action):
        choice = int(action[0] >= 0) if isinstance(self.action_space, spaces.Box) else int(action)
        reward, self.state = self.REWARDS[self.state, choice], choice
        return self.OBSERVATIONS[self.state], reward, False, False, {}


class ScalarLQR(gym.Env):
    """s' = s + a and r = -s² - a², with a bound that the optimal policy does not feel."""

    BOUND = 3.0

    def __init__(self):
        self.action_space, self.observation_space = box(1, self.BOUND), box(1, np.inf)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1.5, 1.5, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        reward = -float(self.state[0] ** 2 + action[0] ** 2)
        self.state = self.state + action
        return self.state, reward, False, False, {}


class SpacesEnv(gym.Env):
    """Random observations in any space. It fails the test that gives it an action outside its space."""

    restore_from_checkpoint = True

    def __init__(self, observation_space, action_space, horizon=7):
        self.observation_space, self.action_space, self.horizon = observation_space, action_space, horizon

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.steps += 1
        return self.observation_space.sample(), total(action), False, self.steps >= self.horizon, {}


# The smallest task that DrQ's usual encoder can read.
CAMERA_TASK = "Camera-v0"
gym.register(
    CAMERA_TASK, lambda: SpacesEnv(spaces.Box(0, 255, (15, 15, 1), np.uint8), box(1), horizon=99), max_episode_steps=13
)


def total(action):
    """The sum of all numbers in an action of any space."""
    members = action.values() if isinstance(action, dict) else action
    return sum(map(total, members)) if isinstance(action, dict | tuple) else float(np.sum(action))


def flat(actions):
    return 0 * actions.sum(-1)


def gaussian(mean, std):
    return lambda actions: -((actions - mean) ** 2).sum(-1) / (2 * std**2)


def correlated_gaussian(dim, correlation, mean=0.2, std=0.2):
    """A log density, with the same correlation between every two axes."""
    covariance = std**2 * ((1 - correlation) * th.eye(dim) + correlation)
    return th.distributions.MultivariateNormal(th.full((dim,), mean), covariance).log_prob


def peaks(centers, weights, std=0.1):
    """The log density of a Gaussian mixture. ``std`` is one number, or one for each peak."""
    centers, log_weights, std = th.tensor(centers), th.tensor(weights).log(), th.tensor(std).view(-1, 1)

    def log_density(actions):
        components = th.distributions.Normal(centers, std).log_prob(actions.unsqueeze(-2)).sum(-1)
        return th.logsumexp(log_weights + components, dim=-1)

    return log_density


def shares(actions, centers, radius=0.3):
    """The share of the actions (N, A) near each center."""
    return (np.linalg.norm(actions[:, None] - np.array(centers), axis=-1) < radius).mean(0)
