"""Hold back SIGTERM and Ctrl-C until a checkpoint is written."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_maxent.envs.workers import call_on_env

# Launchers such as `timeout` deliver one signal twice. A Ctrl-C that comes later than this is a person insisting.
REPEAT_SECONDS = 1.0


class SignalTrap:
    """Notes a SIGTERM or a Ctrl-C instead of acting on it. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._received_at = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def install(self) -> None:
        """Take over both signals, unless they are ignored or this is not the main thread, which alone may."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._previous_handlers[number] = signal.signal(number, self._note)

    def uninstall(self) -> None:
        """Put the previous handlers back."""
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())

    def deliver(self) -> None:
        """Let the noted signal do what it would have done. This returns only if a user's handler lets the run go on."""
        number, self.received = self.received, None
        self.uninstall()
        if number is not None:
            signal.raise_signal(number)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > REPEAT_SECONDS:
            self.received = number
            self.deliver()


_worker_traps: list[SignalTrap] = []


@contextmanager
def shielded_workers(venvs: Sequence[VecEnv]) -> Iterator[None]:
    """Keep subprocess environments alive through a signal: terminals and schedulers send it to the whole process group."""
    workers = [(venv, index) for venv in venvs if isinstance(venv.unwrapped, SubprocVecEnv) for index in range(venv.num_envs)]
    for venv, index in workers:
        call_on_env(venv, index, _shield)
    try:
        yield
    finally:
        for venv, index in workers:
            # One worker may have crashed. The others must obey SIGTERM again, or Python would wait for them at exit.
            with suppress(EOFError, OSError):
                call_on_env(venv, index, _unshield)


def _shield(env: gym.Env) -> None:
    _worker_traps.append(SignalTrap())
    _worker_traps[-1].install()


def _unshield(env: gym.Env) -> None:
    _worker_traps.pop().uninstall()
