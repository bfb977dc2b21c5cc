"""Small datasets in any spaces, and ways to compare what becomes of them."""

from importlib.util import find_spec

import numpy as np
import pytest
from gymnasium import spaces

from sb3_maxent.datasets import as_transitions, identify, open_dataset, record
from sb3_maxent.spaces import make_codec
from tests.buffers.streams import assert_identical
from tests.masked_task import MaskedEnv

needs_minari = pytest.mark.skipif(find_spec("minari") is None, reason="Minari needs Python 3.11")

VECTOR, TORQUE = spaces.Box(-9, 9, (3,)), spaces.Box(-2, 2, (1,))
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
OBSERVATION_SPACES = [
    VECTOR,
    spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    spaces.Box(-1, 1, ()),
    IMAGE,
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Dict([("z", VECTOR), ("camera", IMAGE), ("stage", spaces.Discrete(4))]),
]
HYBRID = spaces.Dict(arm=spaces.Box(0, 10, (2,)), grip=spaces.Discrete(3, start=1))
ACTION_SPACES = [
    TORQUE,
    spaces.Box(np.array([[0, 1.0], [-3, 5]]), np.array([[0.3, 1], [7, 6]]), dtype=np.float64),
    spaces.Discrete(3, start=2),
    spaces.MultiDiscrete([[2, 3], [4, 2]]),
    spaces.MultiBinary(2),
    HYBRID,
    spaces.Tuple([TORQUE, spaces.Dict(a=spaces.MultiBinary(2), b=VECTOR)]),
    spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
]


def steps(**changes):
    """Five steps in ``VECTOR`` and ``TORQUE``: an episode of two that terminates, and one that is under way."""
    states = np.arange(21, dtype=np.float32).reshape(7, 3) / 4
    data = {
        "observations": states[[0, 1, 3, 4, 5]],
        "actions": np.float32([[-2], [-1], [0], [0.5], [2]]),
        "rewards": np.float32([0, 1, 2, 3, 4]),
        "next_observations": states[[1, 2, 4, 5, 6]],
        "terminations": np.array([False, True, False, False, False]),
        "truncations": np.zeros(5, bool),
    }
    return {key: value for key, value in (data | changes).items() if value is not None}


def recorded(observation_space, action_space, n_steps=12, seed=0):
    """Random allowed actions, with masks if the actions have a discrete part."""
    codec = make_codec(action_space)
    env = MaskedEnv(observation_space, action_space, masked=codec.discrete is not None)

    def policy(obs):
        masks = env.action_masks()[None] if codec.discrete else None
        return codec.as_actions(codec.to_env(codec.random(1, masks))[0])

    return record(env, policy, n_steps, seed=seed)


def as_sb3_sees(space):
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, as_sb3_sees(part)) for key, part in space.items()])
    return spaces.Box(0, 255, (3, 36, 40), np.uint8) if space == IMAGE else space


def convert(source, observation_space=VECTOR, action_space=TORQUE, needs_masks=False, **options):
    model_space = as_sb3_sees(observation_space)
    return as_transitions(open_dataset(source), model_space, action_space, needs_masks=needs_masks, **options)


def assert_same(actual, expected):
    assert_identical(actual._asdict(), expected._asdict())
    assert identify(actual) == identify(expected)
