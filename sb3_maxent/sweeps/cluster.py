"""Train runs on the workers of a Dask cluster, whether or not they see the log folder."""

import io
import os
import signal
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import dask.config
from distributed import Client, Status, get_worker
from filelock import Timeout

from sb3_maxent.saving.files import LOCK, lock, write_atomically
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER, EARLIER, RECORD
from sb3_maxent.sweeps.folders import ENTRY, LOG, Job, is_finished, set_aside
from sb3_maxent.sweeps.process import POLL_SECONDS, Runner, killed_by, run_job

RETRIES = 3
TRIM_THRESHOLD = "MALLOC_TRIM_THRESHOLD_"


@contextmanager
def cluster_runner(address: str, log_folder: Path) -> Iterator[Runner]:
    """Connect to a scheduler, and give a function that does on its workers what ``run_job`` does here."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        advice = "Pass the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        raise ValueError(f"There is no Dask scheduler at {address} ({error}). {advice}") from None
    # A worker that finds this new file sees the log folder itself, and not an older copy at the same path.
    with client, NamedTemporaryFile(dir=log_folder.absolute(), prefix=".sweep-") as token:
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for them.", flush=True)
        yield partial(_run_on_cluster, client, Path(token.name))


def _run_on_cluster(client: Client, token: Path, job: Job, should_stop: Callable[[], bool]) -> str | None:
    def on_worker(task: Callable[..., Any], *args: Any) -> Any:
        # Dask gives the task of a dead worker to another. The retries are for a worker that is being shut down.
        future = client.submit(task, job, *args, pure=False, retries=RETRIES)
        while not future.done():
            if should_stop():
                future.cancel()
            time.sleep(POLL_SECONDS)
        return future.result()

    is_shared, failure = on_worker(_train_in_place, token)
    if is_shared:
        return failure
    while not should_stop():
        try:
            held = lock(job.folder).acquire(timeout=POLL_SECONDS)
        except Timeout:
            continue
        with held:
            if is_finished(job.folder):
                return None
            sent = pack(job.folder)
            archive, failure = on_worker(_train_a_copy, sent)
            unpack(archive, job.folder, edited_since(sent, job.folder))
            return failure
    raise InterruptedError("The sweep was stopped.")


def _train_in_place(job: Job, token: Path) -> tuple[bool, str | None]:
    return (True, _train(job)) if token.exists() else (False, None)


def _train_a_copy(job: Job, archive: bytes) -> tuple[bytes, str | None]:
    with TemporaryDirectory(dir=get_worker().local_directory) as scratch:
        copy = Path(scratch, *job.folder.parts[-2:]).absolute()
        copy.mkdir(parents=True)
        unpack(archive, copy)
        failure = _train(replace(job, folder=copy))
        return pack(copy), failure


def _train(job: Job) -> str | None:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    closing = (Status.closing, Status.closed)
    # Dask cannot interrupt a task. It only marks one that its client has cancelled, or has left behind by dying.
    failure = run_job(job, lambda: task.state == "cancelled" or worker.status in closing, run_variables())
    if failure == killed_by(signal.SIGTERM):  # as at the end of a SLURM job's time
        raise InterruptedError(failure)
    return failure


def run_variables() -> dict[str, str]:
    """
    Return the worker's environment variables, without the setting for ``malloc`` that Dask gives to its workers.

    With it, glibc would hand each large tensor back to the system, and fault its pages in again at the next update.
    """
    from_dask = (TRIM_THRESHOLD, str(dask.config.get("distributed.nanny.pre-spawn-environ", {}).get(TRIM_THRESHOLD)))
    return {name: value for name, value in os.environ.items() if (name, value) != from_dask}


def pack(folder: Path) -> bytes:
    """Return a run folder as a zip, with the checkpoints after the logs that they refer to."""
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    with io.BytesIO() as content:
        with ZipFile(content, "w", strict_timestamps=False) as archive:
            for name in sorted(names, key=lambda name: name.parts[0] == CHECKPOINT_FOLDER):
                if name.parts[0] not in (LOCK, EARLIER):
                    archive.write(folder / name, name)
        return content.getvalue()


def edited_since(packed: bytes, folder: Path) -> list[str]:
    """Return those of the files that outlast an attempt which someone has changed since the folder was packed."""
    with ZipFile(io.BytesIO(packed)) as archive:
        before = {name: archive.read(name) for name in (LOG, ENTRY) if name in archive.namelist()}
    return [name for name in (LOG, ENTRY) if (folder / name).is_file() and (folder / name).read_bytes() != before.get(name)]


def unpack(content: bytes, folder: Path, edited: Collection[str] = ()) -> None:
    """Put a packed run in the place of a folder's attempt. The record comes last, so that half a run is never finished."""
    with ZipFile(io.BytesIO(content)) as archive:
        set_aside(folder, edited)
        archive.extractall(folder, [name for name in archive.namelist() if name != RECORD])
        write_atomically(folder / RECORD, archive.read(RECORD))
