import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer, RolloutBuffer

from sb3_maxent.buffers import ChainedReplayBuffer, PrioritizedReplayBuffer, make_replay_buffer
from tests.buffers.streams import GOALS, VECTOR, GoalRewards

HER = {"space": GOALS, "buffer_class": HerReplayBuffer, "env": GoalRewards()}


class Custom(ReplayBuffer):
    def __init__(self, *args, flavour="plain", **kwargs):
        super().__init__(*args, **kwargs)
        self.flavour = flavour


class CustomNStep(NStepReplayBuffer):
    pass


class CustomPrioritized(PrioritizedReplayBuffer):
    pass


def make(space=VECTOR, **options):
    return make_replay_buffer(10, space, VECTOR, **{"device": "cpu", "gamma": 0.9, **options})


@pytest.mark.parametrize(
    ("options", "expected_class", "attributes"),
    [
        ({}, ReplayBuffer, {}),
        ({"space": GOALS, "n_envs": 2}, DictReplayBuffer, {"buffer_size": 5}),
        ({"space": GOALS, "buffer_class": DictReplayBuffer, "n_steps": 2}, ChainedReplayBuffer, {"n_steps": 2, "gamma": 0.9}),
        ({"buffer_class": ReplayBuffer, "compact": True}, ChainedReplayBuffer, {"optimize_memory_usage": True}),
        ({"buffer_class": NStepReplayBuffer}, NStepReplayBuffer, {"n_steps": 3, "gamma": 0.9}),
        (
            {"buffer_class": NStepReplayBuffer, "buffer_kwargs": {"n_steps": 4, "gamma": 0.5}},
            NStepReplayBuffer,
            {"n_steps": 4, "gamma": 0.5},
        ),
        (
            {
                "buffer_class": NStepReplayBuffer,
                "buffer_kwargs": {"n_steps": 4, "gamma": 0.9},
                "n_steps": 4,
                "prioritized": True,
            },
            PrioritizedReplayBuffer,
            {"n_steps": 4, "gamma": 0.9},
        ),
        (
            {"buffer_class": PrioritizedReplayBuffer, "buffer_kwargs": {"initial_beta": 1}},
            PrioritizedReplayBuffer,
            {"beta": 1},
        ),
        ({"buffer_class": Custom, "buffer_kwargs": {"flavour": "mint"}}, Custom, {"flavour": "mint"}),
        ({"buffer_class": CustomNStep, "n_steps": 5}, CustomNStep, {"n_steps": 5, "gamma": 0.9}),
        (
            {"buffer_class": CustomPrioritized, "prioritized": True, "compact": True, "n_steps": 2},
            CustomPrioritized,
            {"n_steps": 2, "optimize_memory_usage": True},
        ),
        ({**HER, "buffer_kwargs": {"n_sampled_goal": 2}}, HerReplayBuffer, {"env": HER["env"], "n_sampled_goal": 2}),
    ],
)
def test_every_option_reaches_the_buffer(options, expected_class, attributes):
    users_kwargs = dict(options.get("buffer_kwargs", {}))
    buffer = make(**options)
    assert type(buffer) is expected_class
    assert {name: getattr(buffer, name) for name in attributes} == attributes
    assert options.get("buffer_kwargs", {}) == users_kwargs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**HER, "n_steps": 3}, "HerReplayBuffer does not support n_steps=3. Remove"),
        ({**HER, "compact": True, "prioritized": True}, "optimize_memory_usage=True and prioritized_replay=True"),
        ({**HER, "env": None}, "through the env"),
        ({**HER, "space": VECTOR}, "achieved_goal"),
        ({**HER, "buffer_kwargs": {"n_sampled_goals": 2}}, "Did you mean 'n_sampled_goal'"),
        ({"buffer_class": Custom, "n_steps": 3}, "n_steps=3.*ChainedReplayBuffer"),
        ({"buffer_class": CustomNStep, "compact": True}, "optimize_memory_usage=True.*ChainedReplayBuffer"),
        ({"buffer_class": Custom, "prioritized": True}, "prioritized_replay=True.*PrioritizedReplayBuffer"),
        ({"buffer_class": Custom, "buffer_kwargs": {"flavor": "mint"}}, "Did you mean 'flavour'"),
        ({"buffer_class": RolloutBuffer}, "subclass of SB3's ReplayBuffer"),
        ({"buffer_class": "HerReplayBuffer"}, "subclass of SB3's ReplayBuffer"),
        ({"buffer_kwargs": {"priority_exponent": 0.5}}, "needs prioritized_replay=True"),
        ({"buffer_kwargs": {"optimize_memory_usage": True}}, "Pass it to the algorithm"),
        ({"n_steps": 3, "buffer_kwargs": {"n_steps": 5}}, "n_steps is 3, but 5"),
        ({"n_steps": 3, "buffer_kwargs": {"gamma": 0.5}}, "gamma is 0.9, but 0.5"),
        ({"n_steps": 0}, "n_steps must be a whole number of at least 1"),
        ({"prioritized": True, "buffer_kwargs": {"beta": 0.5}}, "initial_beta"),
        ({"prioritized": True, "buffer_kwargs": {"priority_exponent": -1}}, r"priority_exponent .* \[0, 1\]"),
        ({"prioritized": True, "buffer_kwargs": {"initial_beta": "high"}}, r"initial_beta .* \[0, 1\]"),
        ({"prioritized": True, "buffer_kwargs": {"priority_epsilon": 0}}, r"priority_epsilon must be a number in \(0, inf\)"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)


@pytest.mark.parametrize(("device", "dtype"), [("cpu", np.float64), ("mps", np.float32)])
def test_sb3_buffers_hold_no_float64_for_apple_gpus(device, dtype):
    space = spaces.Dict({"position": spaces.Box(-1, 1, (2,), np.float64), "image": spaces.Box(0, 255, (1, 2, 2), np.uint8)})
    buffer = make(space, device=device)
    assert {key: part.dtype for key, part in buffer.next_observations.items()} == {"position": dtype, "image": np.uint8}
