"""A loop without the user's code skips most checks. That changes no result, and hides no change."""

import gymnasium as gym
import pytest
import torch as th
from stable_baselines3.common.callbacks import CallbackList, EvalCallback, EveryNTimesteps
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor

from sb3_maxent import DIAYN, SAC, SQL
from sb3_maxent.algorithms import rounds
from sb3_maxent.compiling import acting, snapshot, switch
from sb3_maxent.training import Trainer
from tests.compiling.test_changes_take_effect import assign, borrow_parameters, replace_activation
from tests.compiling.twins import logged, state
from tests.saving.runs import AtStep, logs, short_pendulum, tiny_model, weights

CASES = {
    "sac": {},
    "sql": dict(algorithm=SQL, n_steps=3, policy_delay=2, reward_scale="auto"),
    "dropout": dict(policy_kwargs=dict(net_arch=[8], dropout_rate=0.3)),
    "priorities": dict(prioritized_replay=True),
    "offline and online": dict(dataset=logs(), offline_updates=8),
    "skills": dict(algorithm=DIAYN),
}


@pytest.fixture(autouse=True)
def early_switch(monkeypatch, graphs):
    monkeypatch.setattr(switch, "UNCOMPILED_UPDATES", 2)
    monkeypatch.setattr(acting, "UPDATES_BEFORE_COMPILING", 2)
    monkeypatch.setattr(rounds, "TRUSTED_STEPS", 10)


@pytest.fixture
def checks(monkeypatch):
    calls, is_current = [], snapshot.Snapshot.is_current
    monkeypatch.setattr(snapshot.Snapshot, "is_current", lambda *arguments: calls.append(1) or is_current(*arguments))
    return calls


def always(*_):
    return True


@pytest.mark.parametrize("compile", [False, "auto"])
@pytest.mark.parametrize("name", CASES)
def test_a_closed_loop_gives_the_results_of_one_that_checks_at_every_step(name, compile):
    closed, checked = (tiny_model(compile=compile, **CASES[name]).learn(45, callback) for callback in (None, always))
    assert closed.is_compiled == bool(compile)
    th.testing.assert_close(state(closed), state(checked), atol=0, rtol=0)
    assert logged(closed) == logged(checked)


def test_only_the_users_code_has_every_step_checked(checks):
    class Own(SAC):
        pass

    def count(callback=None, **kwargs):
        model = tiny_model(**kwargs).learn(20)
        checks.clear()
        model.learn(22, callback, reset_num_timesteps=False)
        return len(checks)

    assert count() == count(EvalCallback(Monitor(short_pendulum()), n_eval_episodes=1, eval_freq=5, verbose=0)) == 4
    assert count(always) == count(AtStep(0, print)) == count(algorithm=Own) == 44


class Meddling(gym.Wrapper):
    """Changes the model at its 25th step."""

    model, change, n_steps = None, None, 0

    def step(self, action):
        self.n_steps += 1
        if self.n_steps == 25:
            self.change(self.model)
        return super().step(action)


def meddled_with(change, callback):
    env = Meddling(short_pendulum())
    env.model, env.change = tiny_model(env), change
    return env.model.learn(45, callback)


@pytest.mark.parametrize("change", [assign(gamma=0.5), assign(policy_delay=2), borrow_parameters])
def test_what_an_env_assigns_to_the_model_takes_effect_at_once(change):
    assert weights(meddled_with(change, None)) == weights(meddled_with(change, always))


def test_a_layer_that_an_env_replaces_takes_effect_soon(graphs):
    assert meddled_with(replace_activation, None).is_compiled
    assert len(set(graphs)) == 4


def replace_optimizer(model):
    model.critic.optimizer = th.optim.SGD(model.critic.parameters(), lr=1.0)


class MeddlingList(CallbackList):
    def _on_step(self):
        if self.num_timesteps == 25:
            replace_optimizer(self.model)
        return True


@pytest.mark.parametrize("nest", [lambda own: own, lambda own: EveryNTimesteps(1, own)], ids=["list", "event"])
def test_a_nested_list_of_the_users_class_is_the_users_code(nest):
    alone, checked = (tiny_model(compile=False).learn(45, [nest(MeddlingList([])), *more]) for more in ([], [AtStep(0, id)]))
    assert weights(alone) == weights(checked)


@pytest.mark.parametrize("base", [Logger, object])
def test_a_logger_of_the_users_class_is_the_users_code(base):
    def run(callback):
        model = tiny_model(compile=False)
        methods = dict(__init__=lambda _: None, record=lambda *_, **__: None, dump=lambda *_, **__: replace_optimizer(model))
        logger = type("Own", (base,), methods)()
        if base is Logger:
            Logger.__init__(logger, None, [])
        model.set_logger(logger)
        return weights(model.learn(45, callback, log_interval=2))

    assert run(None) == run(always)


def test_another_thread_may_assign_at_any_moment(monkeypatch):
    """Here that is just before the updates."""
    model, train = tiny_model(), Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *arguments: setattr(model, "tau", 0.01) or train(*arguments))
    assert model.learn(20)._n_updates == 4
