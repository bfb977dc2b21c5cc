"""The run folders of a sweep: the Zoo's layout, plus a record of what each folder is for, a log and a lock."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from sb3_maxent.saving.files import LOCK, lock
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER, EARLIER, RECORD, Record, Settings, read_record

LOG, ENTRY = "sweep.log", "hyperparams.yml"


@dataclass(frozen=True)
class Job:
    """
    All that a process needs to train one run.

    :param folder: The run's folder, as an absolute path
    :param arguments: The Zoo's command line
    :param hyperparams: What was read when the sweep began, so that later edits of the file do not reach the run. It is a
        pickle of the hyperparameters, and for our names of the entry and overrides that they were resolved from.
    :param working_directory: Where relative paths and local modules are, on the machines that have it
    :param dataset_checksum: That of the run's dataset when the sweep began, if it has one
    """

    folder: Path
    arguments: list[str]
    hyperparams: bytes
    working_directory: Path
    dataset_checksum: str | None = None


def is_finished(folder: Path) -> bool:
    record = read_record(folder)
    return record is not None and record.finished


def numbered_runs(algo_folder: Path, env_name: str) -> dict[int, Path]:
    """Return the run folders of an environment by their number, in order."""
    matches = (re.fullmatch(rf"{re.escape(env_name)}_([0-9]+)", path.name) for path in algo_folder.iterdir())
    return dict(sorted((int(match[1]), algo_folder / match[0]) for match in matches if match))


def assign_folders(algo_folder: Path, env_name: str, wanted: list[Record]) -> list[Path]:
    """
    Return for each record the folder that has its seed and settings, or else a new one with the Zoo's next number.

    :param algo_folder: Such as ``logs/sql``
    :param env_name: The environment's id as the Zoo writes it in paths
    :param wanted: The runs of that algorithm and environment
    """
    algo_folder.mkdir(parents=True, exist_ok=True)
    with lock(algo_folder):
        known = {path: record for path in numbered_runs(algo_folder, env_name).values() if (record := read_record(path))}
        folders = []
        for record in wanted:
            same = [path for path, other in known.items() if _identity(other) == _identity(record)]
            folders.append(max(same, key=is_finished) if same else _new_folder(algo_folder, env_name, record))
        return folders


def _identity(record: Record) -> tuple[str, int, Settings]:
    return record.env, record.seed, record.settings


def _new_folder(algo_folder: Path, env_name: str, record: Record) -> Path:
    while True:
        folder = algo_folder / f"{env_name}_{max(numbered_runs(algo_folder, env_name), default=0) + 1}"
        try:
            folder.mkdir()
        except FileExistsError:  # the Zoo itself, which takes no lock, was faster
            continue
        record.write(folder)
        return folder


def set_aside(folder: Path, also: Collection[str] = ()) -> None:
    """Move what an unfinished attempt left, and the files named in ``also``, to ``earlier/N``. A sweep deletes nothing."""
    leftovers = [
        path for path in folder.iterdir() if path.name in also or path.name not in (RECORD, LOG, LOCK, ENTRY, EARLIER)
    ]
    if leftovers:
        numbers = [int(path.name) for path in folder.glob(f"{EARLIER}/*") if path.name.isdecimal()]
        target = folder / EARLIER / str(max(numbers, default=0) + 1)
        target.mkdir(parents=True)
        # Checkpoints go first, so that a kill cannot leave them to be resumed without their logs.
        for path in sorted(leftovers, key=lambda path: path.name != CHECKPOINT_FOLDER):
            path.rename(target / path.name)
