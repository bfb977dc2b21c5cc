"""Real kills, signals and failing writes, in processes of their own."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import SAC
from tests.saving.runs import CHILD_ENVIRONMENT, run_python, short_pendulum, tiny_model, weights

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals"),
    pytest.mark.filterwarnings("error::UserWarning"),
]
VICTIM = ["-m", "tests.saving.victim"]


def start_victim(*arguments):
    command = [sys.executable, *VICTIM, *map(str, arguments)]
    return subprocess.Popen(command, env=CHILD_ENVIRONMENT, stdout=subprocess.PIPE, start_new_session=True)


def exit_code(victim):
    """Wait for the victim, and then for its workers, which hold its output open as long as they live."""
    with victim:
        try:
            victim.wait(timeout=120)
            victim.communicate(timeout=20)
            return victim.returncode
        finally:
            with suppress(ProcessLookupError):
                os.killpg(victim.pid, signal.SIGKILL)


def unbroken_weights(n_steps):
    return weights(tiny_model(buffer_size=16, learning_starts=4).learn(n_steps))


def load(folder):
    return SAC.load_checkpoint(folder, env=short_pendulum(), device="cpu")


def test_a_kill_before_any_file_operation_leaves_a_checkpoint_and_a_zip_that_load(tmp_path):
    run_python(*VICTIM, "kill_at_each_file_operation", tmp_path)
    expected, steps = unbroken_weights(32), set()
    for folder in tmp_path.iterdir():
        model = load(folder)
        steps.add((model.num_timesteps, SAC.load(folder / "model").num_timesteps))
        model.learn(32 - model.num_timesteps, reset_num_timesteps=False).save_checkpoint(folder)
        model.save(folder / "model")
        assert weights(model) == expected
        assert not list(folder.rglob("*.partial"))
    assert steps == {(20, 20), (30, 20), (30, 30)}


@pytest.mark.slow
def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path):
    run_python(*VICTIM, "fill_the_disk", tmp_path)
    contents = [
        {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
        for folder in tmp_path.iterdir()
    ]
    assert len(contents) == 4
    assert all(content == contents[0] for content in contents)
    assert load(tmp_path / "5000").num_timesteps == 20


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0.0, 0.113, 0.371, 0.829])
def test_a_kill_from_outside_leaves_a_checkpoint_that_continues_exactly(tmp_path, delay):
    with start_victim("checkpoint_forever", tmp_path) as victim:
        victim.stdout.readline()
        time.sleep(delay)
        victim.kill()
    model = load(tmp_path).learn(20, reset_num_timesteps=False)
    assert weights(model) == unbroken_weights(model.num_timesteps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_the_process_group_writes_a_checkpoint_and_then_ends_the_run(tmp_path, name):
    assert exit_code(start_victim("signal_the_group", tmp_path, name)) == -signal.Signals[name]
    model = SAC.load_checkpoint(tmp_path, env=make_vec_env("Pendulum-v1", 2), device="cpu")
    assert model.num_timesteps == 24
    model.learn(model.remaining_timesteps, reset_num_timesteps=False)
    assert weights(model) == weights(tiny_model(make_vec_env("Pendulum-v1", 2), train_freq=4).learn(40))


@pytest.mark.slow
def test_the_process_saves_its_steps_and_exits_after_a_worker_crashed(tmp_path):
    assert exit_code(start_victim("crash_a_worker", tmp_path)) == 1
    assert SAC.load_checkpoint(tmp_path).num_timesteps == 4


@pytest.mark.slow
def test_a_second_sigterm_ends_a_run_whose_env_hangs(tmp_path):
    assert exit_code(start_victim("hang_in_a_worker", tmp_path)) == -signal.SIGTERM


@pytest.mark.slow
def test_workers_survive_each_signal_that_a_users_handler_lets_pass(tmp_path):
    assert exit_code(start_victim("go_on_after_two_signals", tmp_path)) == 0
