"""The order to train one run, which a sweep hands to a process or to a cluster's worker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    """
    All that a process needs to train one run.

    :param folder: The run's folder, as an absolute path
    :param arguments: The Zoo's command line
    :param hyperparams: What the Zoo read when the sweep began, pickled. Later edits of the file do not reach the run.
    :param working_directory: Where relative paths and local modules are, on the machines that have it
    :param dataset_checksum: That of the run's dataset when the sweep began, if it has one
    """

    folder: Path
    arguments: list[str]
    hyperparams: bytes
    working_directory: Path
    dataset_checksum: str | None = None


# Trains a job until it ends or the second argument says to stop, like ``run_job``.
Runner = Callable[[Job, Callable[[], bool]], str | None]
