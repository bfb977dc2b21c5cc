"""Hold back SIGTERM and Ctrl-C until a checkpoint is written."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_maxent.envs.vec_envs import call_on_env

# Launchers such as `timeout` deliver one signal twice. One that comes later than this is somebody insisting.
REPEAT_SECONDS = 1.0
ORPHAN_POLL_SECONDS = 0.2


class SignalTrap:
    """Notes a SIGTERM or a Ctrl-C instead of acting on it. A second signal acts at once."""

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
        elif time.monotonic() - self._received_at > REPEAT_SECONDS:
            first, self.received = self.received, number
            self.deliver()
            # A user's handler has let the run go on, so the first signal still gets its checkpoint.
            self.received = first
            self.install()


def is_signal_held() -> bool:
    """Tell whether this process has been told to stop, and is on its way to a checkpoint."""
    trap = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return isinstance(trap, SignalTrap) and trap.received is not None


# In a worker, each shield's trap and the event that is set when the shield is taken away.
_shields: list[tuple[SignalTrap, threading.Event]] = []


@contextmanager
def shielded_workers(venvs: Sequence[VecEnv]) -> Iterator[Callable[[], None]]:
    """
    Keep subprocess environments alive through a signal: terminals and schedulers send it to the whole process group.

    :return: A function to call if the run goes on after a signal, so that the workers take the next one for a first
    """
    workers = [(venv, index) for venv in venvs if isinstance(venv.unwrapped, SubprocVecEnv) for index in range(venv.num_envs)]

    def call_on_all(function: Callable[[gym.Env], None]) -> None:
        for venv, index in workers:
            # One worker may have crashed. The others must obey SIGTERM again, or Python would wait for them at exit.
            with suppress(EOFError, OSError):
                call_on_env(venv, index, function)

    call_on_all(_shield)
    try:
        yield lambda: call_on_all(_forget_signal)
    finally:
        call_on_all(_unshield)


def _shield(env: gym.Env) -> None:
    trap, is_over = SignalTrap(), threading.Event()
    _shields.append((trap, is_over))
    trap.install()
    threading.Thread(target=_end_with_parent, args=(os.getppid(), is_over), daemon=True).start()


def _end_with_parent(parent_id: int, is_over: threading.Event) -> None:
    """A worker that hangs reads no pipe, and forked workers keep each other's pipes open. Neither would see the run end."""
    trainer = multiprocessing.parent_process()  # not the system's parent, if a fork server started this worker
    while not is_over.wait(ORPHAN_POLL_SECONDS):
        if os.getppid() != parent_id or (trainer is not None and not trainer.is_alive()):
            os._exit(1)


def _forget_signal(env: gym.Env) -> None:
    for trap, _ in _shields:
        trap.received = None


def _unshield(env: gym.Env) -> None:
    trap, is_over = _shields.pop()
    trap.uninstall()
    is_over.set()
