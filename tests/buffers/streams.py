"""Random streams of transitions, as a VecEnv would produce them, and ways to compare what buffers make of them."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch as th
from gymnasium import spaces
from hypothesis import settings
from hypothesis import strategies as st

from sb3_maxent.buffers import make_replay_buffer

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)

VECTOR = spaces.Box(-1, 1, (2,))
GOALS = spaces.Dict({key: spaces.Box(-1, 1, (2,)) for key in ("observation", "achieved_goal", "desired_goal")})
SPACES = [
    VECTOR,
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(0, 255, (3, 2, 2), np.uint8),
    spaces.Discrete(3),  # so small that a reset often lands on the previous observation
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Dict({"position": spaces.Box(-1, 1, (2,), np.float64), "stage/level": spaces.Discrete(2)}),
]
EVENTS = ["step"] * 4 + ["terminate", "time limit", "silent reset"]


@dataclass
class Stream:
    """``events`` holds what happens after each step, for each env. A silent reset is what a second ``learn`` does."""

    space: spaces.Space
    n_rows: int
    events: list

    def __post_init__(self):
        self.n_envs = len(self.events[0])
        space, rng = deepcopy(self.space), np.random.default_rng(0)
        space.seed(0)
        self.steps = []
        obs = [space.sample() for _ in range(self.n_envs)]
        for events in self.events:
            next_obs = [space.sample() for _ in events]
            self.steps.append(
                {
                    "obs": stack(obs),
                    "next_obs": stack(next_obs),
                    "action": rng.uniform(-1, 1, (self.n_envs, 2)).astype(np.float32),
                    "reward": rng.normal(size=self.n_envs).astype(np.float32),
                    "done": np.array([event in ("terminate", "time limit") for event in events]),
                    "infos": [{"TimeLimit.truncated": event == "time limit", "bonus": rng.random()} for event in events],
                }
            )
            obs = [same if event == "step" else space.sample() for same, event in zip(next_obs, events, strict=True)]

    def empty_buffer(self, **options):
        return make_replay_buffer(self.n_rows * self.n_envs, self.space, VECTOR, device="cpu", n_envs=self.n_envs, **options)

    def feed(self, buffer, start=0, stop=None):
        for step in self.steps[start:stop]:
            buffer.add(**deepcopy(step))
        return buffer

    def buffer(self, **options):
        return self.feed(self.empty_buffer(**options))


@st.composite
def streams(draw, space=None):
    n_envs, n_steps = draw(st.integers(1, 3)), draw(st.integers(1, 25))
    row = st.lists(st.sampled_from(EVENTS), min_size=n_envs, max_size=n_envs)
    events = draw(st.lists(row, min_size=n_steps, max_size=n_steps))
    return Stream(draw(st.sampled_from(SPACES)) if space is None else space, draw(st.integers(1, 10)), events)


def episodes(length, count, n_envs=1):
    return ([["step"] * n_envs] * (length - 1) + [["time limit"] * n_envs]) * count


def stack(observations):
    if isinstance(observations[0], dict):
        return {key: np.stack([obs[key] for obs in observations]) for key in observations[0]}
    return np.stack(observations)


def seeded_sample(buffer, batch_size=128, env=None):
    np.random.seed(0)
    return buffer.sample(batch_size, env)._asdict()


def assert_identical(actual, expected):
    """Compare nested samples exactly, once float64 tensors have become float32 as they do in a network."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_identical(actual[key], expected[key])
    elif isinstance(expected, th.Tensor):
        th.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


class GoalRewards:
    """The one thing that hindsight replay asks of a VecEnv."""

    def env_method(self, name, achieved, desired, infos, indices):
        return [np.array([info.get("bonus", 0.0) for info in infos]) - np.abs(achieved - desired).sum(axis=1)]
