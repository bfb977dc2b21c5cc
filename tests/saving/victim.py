"""
Runs to be killed, starved of disk or signalled: ``python -m tests.saving.victim MODE FOLDER``.

Where a mode needs many victims it forks them, because importing PyTorch takes longer than all the rest.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_maxent.callbacks import ExactCheckpointCallback
from sb3_maxent.saving.signals import REPEAT_SECONDS
from tests.saving.runs import AtStep, tiny_model

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.rmdir", "os.mkdir"}


def small_ring():
    return tiny_model(buffer_size=16, learning_starts=4)


def save_both(model, folder):
    model.save_checkpoint(folder)
    model.save(folder / "model")


def before_third_checkpoint(folder):
    """Return a model at step 30. Its next checkpoint overwrites part of the ring and removes an old checkpoint."""
    model = small_ring()
    for _ in range(2):
        save_both(model.learn(10, reset_num_timesteps=False), folder)
    return model.learn(10, reset_num_timesteps=False)


def exit_code_of_fork(action, *args):
    if (pid := os.fork()) == 0:
        try:
            action(*args)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def kill_at_each_file_operation(root):
    """Leave one folder for each moment of saving, in which SIGKILL came at that moment."""

    def save_until_killed(folder, moment):
        events = itertools.count()

        def kill_at_moment(event, _):
            if event in FILE_EVENTS and next(events) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_at_moment)
        save_both(model, folder)

    model = before_third_checkpoint(root / "start")
    for moment in itertools.count():
        if exit_code_of_fork(save_until_killed, shutil.copytree(root / "start", root / str(moment)), moment) == 0:
            return


def fill_the_disk(root):
    """Leave one folder for each size at which writing failed, the first as a segment is written and the last at the zip."""

    def save_within(limit, save, path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        save(path)

    model = before_third_checkpoint(root / "start")
    for limit in (0, 100, 5000):
        folder = shutil.copytree(root / "start", root / str(limit))
        assert exit_code_of_fork(save_within, limit, model.save_checkpoint, folder) == 1
        assert exit_code_of_fork(save_within, limit, model.save, folder / "model") == 1


def checkpoint_forever(folder):
    small_ring().learn(10**9, ExactCheckpointCallback(1, folder, verbose=1))


def in_subprocesses(n_envs, wrapper=None):
    in_forks = dict(vec_env_cls=SubprocVecEnv, vec_env_kwargs=dict(start_method="fork"))
    return make_vec_env("Pendulum-v1", n_envs, wrapper_class=wrapper, **in_forks)


def signal_the_group(folder, name):
    """Send a signal to this process and its workers during step 22, two steps before an evaluation and a safe point."""

    def send(model):
        os.killpg(os.getpid(), signal.Signals[name])
        time.sleep(0.2)

    # A shell ignores SIGINT for its background jobs, and a child inherits that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    evaluate = EvalCallback(in_subprocesses(1), eval_freq=12, n_eval_episodes=1)
    tiny_model(in_subprocesses(2), train_freq=4).learn(40, [AtStep(22, send), evaluate, ExactCheckpointCallback(1000, folder)])


class Hang(gym.Wrapper):
    """Sends SIGTERM twice to the process that trains, and never finishes its step."""

    def step(self, action):
        for seconds in (REPEAT_SECONDS + 1, 600):
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(seconds)


def hang_in_a_worker(folder):
    tiny_model(in_subprocesses(1, Hang)).learn(40, ExactCheckpointCallback(1000, folder))


def go_on_after_two_signals(folder):
    """A user's handler lets the run go on, so the workers must take each signal to the group for a first one."""

    def send(model):
        os.killpg(os.getpid(), signal.SIGTERM)
        time.sleep(REPEAT_SECONDS + 0.2)

    model = tiny_model(in_subprocesses(1))
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    model.learn(8, [AtStep(2, send), AtStep(4, send), ExactCheckpointCallback(1000, folder)]).env.close()


def crash_a_worker(folder):
    env = in_subprocesses(2)
    tiny_model(env).learn(40, [AtStep(4, lambda model: env.processes[0].kill()), ExactCheckpointCallback(1000, folder)])


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
