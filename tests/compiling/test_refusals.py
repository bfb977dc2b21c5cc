"""A compiled run refuses what an uncompiled one refuses, with the same error, and has learned nothing from it."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent.compiling import acting
from tests.compiling.twins import go_on, needs_compiler, started
from tests.saving.runs import tiny_model, weights
from tests.tasks import box


class Constant(gym.Env):
    def __init__(self, space, obs):
        self.observation_space, self.action_space, self.obs = space, box(1), obs

    def reset(self, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, 1.0, False, False, {}


class Table(BaseFeaturesExtractor):
    """Looks up its features. Compiled code would count a negative row from the end."""

    def __init__(self, observation_space, look_up):
        super().__init__(observation_space, features_dim=2)
        self.rows, self.look_up = nn.Parameter(th.randn(3, 2)), look_up

    def forward(self, observations):
        return self.look_up(self.rows, observations[:, 0].long())


def table(look_up):
    return dict(features_extractor_class=Table, features_extractor_kwargs=dict(look_up=look_up))


# The space, a valid observation, an invalid one, and the policy's arguments.
CASES = {
    "too high": (spaces.Discrete(3), 2, 3, {}),
    "below the start": (spaces.Discrete(3, start=1), 1, 0, {}),
    "one part": (spaces.MultiDiscrete([3, 2]), np.array([2, 1]), np.array([2, 2]), dict(batch_norm=True)),
    "embedding": (box(1), np.zeros(1), -np.ones(1), table(lambda rows, indices: nn.functional.embedding(indices, rows))),
    "indexing": (box(1), -np.ones(1), np.full(1, 3), table(lambda rows, indices: rows[indices])),
}


def check_refusals(name):
    space, valid, invalid, policy_kwargs = CASES[name]
    messages = []
    for compile in (False, True):
        model = tiny_model(env := Constant(space, valid), compile=compile, policy_kwargs=dict(net_arch=[8], **policy_kwargs))
        model.learn(19)
        assert model.is_compiled == model.owners.controller.switch.is_compiled == compile
        # A graph that is run operator by operator would also raise without its own tests.
        assert all(program.graph.is_guarded for program in model.owners.trainer.switch._programs.values())
        before, env.obs = weights(model), invalid
        model.replay_buffer.next_observations[:] = invalid
        with pytest.raises((RuntimeError, IndexError)) as in_update:
            model.train(1, 8)
        model.gradient_steps = 0
        with pytest.raises((RuntimeError, IndexError)) as in_acting:
            model.learn(2, reset_num_timesteps=False)
        assert weights(model) == before
        messages.append([repr(in_update.value), repr(in_acting.value)])
    assert messages[0] == messages[1]


@pytest.fixture
def acts_compiled(monkeypatch):
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 0)


@pytest.mark.parametrize("name", CASES)
def test_a_graph_refuses_an_index_out_of_range(name, graphs, acts_compiled):
    check_refusals(name)


@needs_compiler
@pytest.mark.slow
def test_compiled_code_refuses_an_index_out_of_range(acts_compiled):
    check_refusals("one part")


def test_learning_without_gradients_is_refused(graphs):
    model = started(True)
    with th.no_grad(), pytest.raises(RuntimeError, match="does not require grad"):
        go_on(model)


@pytest.mark.filterwarnings("ignore")
def test_anomaly_detection_sees_the_backward_pass(graphs):
    model = started(True)
    model.critic.qf0[0].weight.data.fill_(th.nan)
    with th.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="returned nan values"):
        model.train(1, 8)
