import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import SAC
from sb3_maxent.callbacks import ExactCheckpointCallback
from sb3_maxent.saving import signals
from sb3_maxent.saving.checkpoints import checkpoint_paths
from tests.saving.runs import AtStep, short_pendulum, tiny_model, weights


@pytest.fixture
def handlers():
    """Python's Ctrl-C handler and a user's SIGTERM handler. The list gets an entry for each call of the latter."""
    calls = []
    previous = (
        signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.signal(signal.SIGTERM, lambda number, frame: calls.append(number)),
    )
    yield calls
    signal.signal(signal.SIGINT, previous[0])
    signal.signal(signal.SIGTERM, previous[1])


def current_handlers():
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)


def send(*numbers):
    return lambda model: [signal.raise_signal(number) for number in numbers]


def test_checkpoints_come_at_each_interval_and_at_the_end_without_changing_the_run(tmp_path, capsys):
    model = tiny_model(make_vec_env(short_pendulum, 2), train_freq=2)
    model.learn(36, ExactCheckpointCallback(10, tmp_path, keep=3, verbose=1))
    assert [int(line.split()[5]) for line in capsys.readouterr().out.splitlines()] == [12, 20, 32, 36]
    assert len(checkpoint_paths(tmp_path)) == 3
    assert weights(model) == weights(tiny_model(make_vec_env(short_pendulum, 2), train_freq=2).learn(36))


def test_a_stop_in_mid_step_does_not_replace_the_exact_checkpoint(tmp_path):
    tiny_model().learn(40, [ExactCheckpointCallback(10, tmp_path), AtStep(20, lambda model: False)])
    assert SAC.load_checkpoint(tmp_path).num_timesteps == 10


def test_ctrl_c_waits_for_a_checkpoint_even_if_a_launcher_repeats_it(tmp_path, handlers):
    before = current_handlers()
    with pytest.raises(KeyboardInterrupt):
        tiny_model().learn(40, [ExactCheckpointCallback(1000, tmp_path), AtStep(20, send(signal.SIGINT, signal.SIGINT))])
    assert SAC.load_checkpoint(tmp_path).num_timesteps == 20
    assert current_handlers() == before


def test_a_second_ctrl_c_stops_at_once(tmp_path, handlers, monkeypatch):
    monkeypatch.setattr(signals, "REPEAT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        tiny_model().learn(40, [ExactCheckpointCallback(1000, tmp_path), AtStep(5, send(signal.SIGINT, signal.SIGINT))])
    assert not checkpoint_paths(tmp_path)


def test_a_users_handler_runs_after_the_checkpoint_and_may_let_the_run_go_on(tmp_path, handlers):
    before, seen = current_handlers(), []
    look = AtStep(6, lambda model: seen.extend([len(handlers), SAC.load_checkpoint(tmp_path).num_timesteps]))
    signal_twice = [AtStep(step, send(signal.SIGTERM)) for step in (5, 8)]
    tiny_model().learn(10, [ExactCheckpointCallback(1000, tmp_path, keep=5), look, *signal_twice])
    assert seen == [1, 5]
    assert (len(handlers), len(checkpoint_paths(tmp_path))) == (2, 3)
    assert current_handlers() == before


def test_handlers_are_untouched_without_the_callback_and_restored_after_an_error(tmp_path, handlers):
    before, during = current_handlers(), []
    tiny_model().learn(2, AtStep(1, lambda model: during.append(current_handlers())))
    with pytest.raises(ZeroDivisionError):
        tiny_model().learn(2, [ExactCheckpointCallback(10, tmp_path), AtStep(1, lambda model: 1 / 0)])
    assert during == [before] == [current_handlers()]


def test_the_callback_works_outside_the_main_thread(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(tiny_model().learn, 5, ExactCheckpointCallback(10, tmp_path)).result()
    assert SAC.load_checkpoint(tmp_path).num_timesteps == 5


def test_mistakes_are_named_before_training(tmp_path):
    with pytest.raises(ValueError, match="save_freq must be"):
        ExactCheckpointCallback(0, tmp_path)
    with pytest.raises(ValueError, match="keep must be"):
        ExactCheckpointCallback(10, tmp_path, keep=0)
    with pytest.raises(ValueError, match="SB3's CheckpointCallback"):
        tiny_model(algorithm=sb3.SAC).learn(5, ExactCheckpointCallback(10, tmp_path))


def test_a_second_sigterm_acts_at_once_and_the_first_keeps_its_checkpoint(tmp_path, handlers, monkeypatch):
    monkeypatch.setattr(signals, "REPEAT_SECONDS", -1)
    seen = []

    def insist(model):
        seen.append(signals.is_signal_held())
        send(signal.SIGTERM, signal.SIGTERM)(model)
        seen.extend([len(handlers), signals.is_signal_held()])

    tiny_model().learn(8, [ExactCheckpointCallback(1000, tmp_path), AtStep(5, insist)])
    assert seen == [False, 1, True]
    assert (len(handlers), len(checkpoint_paths(tmp_path))) == (2, 2)
