"""
One run in a process of its own, which does not outlive its parent.

The parent sends the job through the child's standard input and keeps that pipe open. The pipe closes when the parent wants
the run to stop and when the parent dies, even of SIGKILL. The child holds the folder's lock until it has gone.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from sb3_maxent.saving.files import lock
from sb3_maxent.saving.run_folder import read_record
from sb3_maxent.saving.signals import is_signal_held
from sb3_maxent.sweeps.folders import LOG, Job

POLL_SECONDS = 0.2
GRACE_SECONDS = 60  # to write a checkpoint in
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


# Trains a job until it ends or the second argument says to stop, like ``run_job``.
Runner = Callable[[Job, Callable[[], bool]], str | None]


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def killed_by(number: int) -> str:
    return f"The process was ended by signal {number} ({signal.strsignal(number)})."


def run_job(job: Job, should_stop: Callable[[], bool], variables: Mapping[str, str] = os.environ) -> str | None:
    """Bring a run to its end in a new process. Return ``None`` if it has finished, and otherwise the cause."""
    directory = job.working_directory if job.working_directory.is_dir() else None
    with (job.folder / LOG).open("ab") as log:
        command = [sys.executable, "-u", "-m", __name__]
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=directory, env={**variables, **ONE_THREAD}
        )
    assert child.stdin is not None
    with suppress(BrokenPipeError), child.stdin:
        pickle.dump(job, child.stdin)
        child.stdin.flush()
        while child.poll() is None and not should_stop():
            time.sleep(POLL_SECONDS)
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    child.kill()  # a simulator that hangs in native code may keep the child from ending itself
    status = child.wait()

    record = read_record(job.folder)
    if record and record.finished:
        return None
    if status < 0:
        return killed_by(-status)
    return (record and record.failure) or f"The process exited with status {status} before the run had finished."


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    # Our algorithms write a checkpoint first, unless this is their second signal.
    if not is_signal_held():
        signal.raise_signal(signal.SIGTERM)  # on Windows, os.kill would end the process without calling the handler
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _child() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # The Zoo would swallow the KeyboardInterrupt and save the model as if it were trained.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    job: Job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with lock(job.folder):
        record = read_record(job.folder)
        if record is None or record.finished:  # by whoever held the lock
            return
        record.failure = None
        record.write(job.folder)
        try:
            from sb3_maxent.sweeps.training import train

            train(job)
            record.finished = True
        except Exception as error:
            record.failure = one_line(error)
            raise
        finally:
            record.write(job.folder)


if __name__ == "__main__":
    _child()
