"""Compiled acting takes the actions of uncompiled acting, and follows every change to the policy."""

from functools import partial

import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from sb3_maxent import SAC, SQL
from sb3_maxent.compiling import acting
from tests.compiling.test_same_updates import TRACED_CASES
from tests.compiling.twins import needs_compiler, slow_unless
from tests.saving.runs import short_pendulum, tiny_model

pytestmark = pytest.mark.filterwarnings("error:.*uncompiled")


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 0)


def check_twins(make, change=lambda model: None):
    """Return the compiled model, having held its actions to an uncompiled one's, before and after the change."""
    results = []
    for compile in (False, "auto"):
        env, kwargs = make()
        model = tiny_model(env, **{**kwargs, "learning_starts": 0, "gradient_steps": 0, "compile": compile}).learn(6)
        change(model)
        model.learn(6, reset_num_timesteps=False)
        results.append((model.replay_buffer.actions, th.get_rng_state()))
    th.testing.assert_close(*results, atol=1e-4, rtol=0)
    return model


@pytest.mark.parametrize(
    "name", slow_unless(TRACED_CASES, ["sql", "sac-discrete-dict-adamw", "hierarchy", "diayn-sde-decay", "masked-dueling"])
)
def test_traced_acting_equals_uncompiled_acting(name, graphs):
    model = check_twins(TRACED_CASES[name])
    # "auto" leaves gSDE and convolutions alone.
    assert model.owners.controller.switch.is_compiled != (model.use_sde or name == "zoo-drq")


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("name", ["sql", "sac-discrete-dict-adamw"])
def test_compiled_acting_equals_uncompiled_acting(name):
    assert check_twins(TRACED_CASES[name]).owners.controller.switch.is_compiled


@pytest.mark.parametrize("algorithm", [SAC, SQL])
def test_smoothed_noise_is_an_input_of_the_graph(algorithm, graphs):
    model = check_twins(lambda: (make_vec_env(short_pendulum, 2), dict(algorithm=algorithm, action_smoothing=0.7)))
    assert model.owners.controller.switch.is_compiled and len(graphs) == 1


# Each change, and whether acting is compiled after it.
CHANGES = {
    "weights": (lambda model: model.actor.load_from_vector(3 * model.actor.parameters_to_vector()), True),
    "critic's weights": (lambda model: [weight.data.mul_(9) for weight in model.critic.parameters()], True),
    "temperature": (lambda model: setattr(model, "ent_coef", 0.001), True),
    "layer": (lambda model: model.actor.trunk.append(nn.Softmax(1)), True),
    "hook": (lambda model: model.actor.head.register_forward_hook(lambda *arguments: -arguments[-1]), False),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect(name, graphs):
    change, stays_compiled = CHANGES[name]
    changed, unchanged = (check_twins(lambda: (None, dict(algorithm=SQL)), each) for each in (change, lambda model: None))
    assert changed.owners.controller.switch.is_compiled == stays_compiled
    assert changed.replay_buffer.actions != pytest.approx(unchanged.replay_buffer.actions, abs=1e-2)


def test_a_failed_compilation_warns_once_and_costs_no_action(graphs, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(acting, "load_library", fail)
    with pytest.warns(UserWarning, match="Acting goes on uncompiled.*No space left") as caught:
        assert not check_twins(lambda: (None, {})).owners.controller.switch.is_compiled
    assert len(caught) == 1


@pytest.mark.skipif(not th.backends.openmp.is_available(), reason="the thread count cannot be changed")
def test_acting_is_compiled_for_one_thread_however_many_there_are(request, graphs):
    request.addfinalizer(partial(th.set_num_threads, th.get_num_threads()))
    for n_threads in (1, 2):
        th.set_num_threads(n_threads)
        tiny_model(learning_starts=0, gradient_steps=0).learn(2)
        assert th.get_num_threads() == n_threads
    first_key, second_key = graphs
    assert first_key == second_key


def test_a_patched_class_takes_effect(graphs, monkeypatch):
    def patch(model):
        monkeypatch.setattr(nn.ReLU, "forward", nn.Tanh.forward)

    def make():
        monkeypatch.setattr(nn.ReLU, "forward", usual)
        return None, {}

    usual = nn.ReLU.forward
    assert check_twins(make, patch).owners.controller.switch.is_compiled and len(set(graphs)) == 2
