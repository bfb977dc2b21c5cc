"""A folder of numbered checkpoints: adding one, finding the newest intact one, and removing old ones."""

import json
import re
import shutil
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.checkpoint.replay import Segment, write_segments
from sb3_maxent.files import (
    PARTIAL_SUFFIX,
    checksum,
    exclusive_use,
    file_checksum,
    forget_checksums,
    sync_folder,
    write_atomically,
)

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
REPLAY_FOLDER = "replay"
_CHECKPOINT_NAME = re.compile(r"checkpoint-(\d{6,})")
_UNFINISHED_NAME = re.compile(rf"checkpoint-\d{{6,}}\{PARTIAL_SUFFIX}")
_SEGMENT_NAME = re.compile(rf"[0-9a-f]{{64}}\.safetensors|\.[0-9a-f]{{32}}\{PARTIAL_SUFFIX}")


class DamagedCheckpointError(ValueError):
    """A file of a checkpoint is missing, or is not what was written."""


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint, as its manifest describes it."""

    path: Path
    run: str
    algorithm: str
    num_timesteps: int
    segments: list[Segment]

    @property
    def replay_folder(self) -> Path:
        return self.path.parent / REPLAY_FOLDER


def add_checkpoint(
    folder: Path, files: dict[str, bytes], buffer: ReplayBuffer, *, run: str, algorithm: str, num_timesteps: int, keep: int
) -> None:
    """
    Add a checkpoint, which appears whole or not at all, and only then remove older ones.

    :param folder: The folder of checkpoints
    :param files: Content of the checkpoint's own files, by name
    :param buffer: The replay buffer, whose new rows are written to the shared segments
    :param run: Tells this run's checkpoints from those of another, which are replaced
    :param algorithm: Name of the model's class
    :param num_timesteps: The model's step
    :param keep: How many checkpoints remain, this one included
    """
    (folder / REPLAY_FOLDER).mkdir(parents=True, exist_ok=True)
    with exclusive_use(folder):
        paths, earlier = checkpoint_paths(folder), []
        for path in paths:
            with suppress(DamagedCheckpointError):
                earlier.append(_open(path, check_replay=True))
        path = folder / f"checkpoint-{_number(paths[0]) + 1 if paths else 1:06d}"
        latest = Checkpoint(path, run, algorithm, num_timesteps, segments=earlier[0].segments if earlier else [])
        latest = _write(latest, files, buffer)
        _remove_all_but(folder, [latest, *(other for other in earlier if other.run == run)][:keep])


def _write(checkpoint: Checkpoint, files: dict[str, bytes], buffer: ReplayBuffer) -> Checkpoint:
    """Take a checkpoint with its predecessor's segments, and return it with its own."""
    folder, unfinished = checkpoint.path.parent, checkpoint.path.with_suffix(PARTIAL_SUFFIX)
    files_before = set((folder / REPLAY_FOLDER).iterdir())
    try:
        segments = write_segments(folder / REPLAY_FOLDER, buffer, checkpoint.segments, checkpoint.num_timesteps)
        checkpoint = replace(checkpoint, segments=segments)
        unfinished.mkdir(exist_ok=True)
        for name, content in {**files, MANIFEST: _manifest(checkpoint, files)}.items():
            write_atomically(unfinished / name, content)
    except BaseException:
        # Give the space back: the disk may be full.
        shutil.rmtree(unfinished, ignore_errors=True)
        _remove_segments(folder, keep=files_before)
        raise
    unfinished.rename(checkpoint.path)
    sync_folder(folder)
    return checkpoint


def newest_intact_checkpoint(folder: Path, check_replay: bool = True) -> Checkpoint:
    """
    Return the newest checkpoint whose files are all as they were written, with a warning if newer ones are damaged.

    :param folder: The folder of checkpoints
    :param check_replay: Whether its replay segments must be intact too
    """
    forget_checksums()
    damages: list[str] = []
    for path in checkpoint_paths(folder):
        try:
            checkpoint = _open(path, check_replay)
        except DamagedCheckpointError as error:
            damages.append(str(error))
            continue
        if damages:
            warnings.warn(f"{' '.join(damages)} Using {path.name}, from step {checkpoint.num_timesteps}.", stacklevel=3)
        return checkpoint
    if not damages:
        raise ValueError(f"There is no checkpoint in {folder}. Give the folder that `save_checkpoint` was given.")
    raise DamagedCheckpointError(
        f"{' '.join(damages)} No checkpoint in {folder} is intact. Restore the files from a backup; if only files in "
        f"{REPLAY_FOLDER}/ are damaged, `load_checkpoint(..., replay=False)` or `resume --no-replay` recovers the rest."
    )


def checkpoint_paths(folder: Path) -> list[Path]:
    """Return the checkpoints in ``folder``, newest first."""
    paths = [path for path in folder.glob("checkpoint-*") if _CHECKPOINT_NAME.fullmatch(path.name)]
    return sorted(paths, key=_number, reverse=True)


def _number(path: Path) -> int:
    return int(path.name.removeprefix("checkpoint-"))


def _manifest(checkpoint: Checkpoint, files: dict[str, bytes]) -> bytes:
    manifest = {
        "format_version": FORMAT_VERSION,
        "run": checkpoint.run,
        "algorithm": checkpoint.algorithm,
        "num_timesteps": checkpoint.num_timesteps,
        "files": {name: checksum(content) for name, content in files.items()},
        "segments": [asdict(segment) for segment in checkpoint.segments],
    }
    return json.dumps({**manifest, "checksum": _manifest_checksum(manifest)}, indent=1).encode()


def _manifest_checksum(manifest: dict[str, Any]) -> str:
    return checksum(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}, sort_keys=True).encode())


def _open(path: Path, check_replay: bool) -> Checkpoint:
    """Read a checkpoint's manifest and check the files that it lists."""
    manifest = _read_manifest(path)
    segments = [Segment(**fields) for fields in manifest["segments"]]
    checkpoint = Checkpoint(path, manifest["run"], manifest["algorithm"], manifest["num_timesteps"], segments)
    expected = {path / name: value for name, value in manifest["files"].items()}
    if check_replay:
        expected |= {checkpoint.replay_folder / segment.file_name: segment.file_checksum for segment in segments}
    for file, value in expected.items():
        if not file.is_file():
            raise DamagedCheckpointError(f"{path.name} is damaged: {file} is missing.")
        if file_checksum(file) != value:
            raise DamagedCheckpointError(f"{path.name} is damaged: {file} does not match its checksum.")
    return checkpoint


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise DamagedCheckpointError(f"{path.name} is damaged: {path / MANIFEST} is missing or unreadable.") from error
    # Nothing else in a newer manifest need mean what it means today, not even the checksum.
    if is_newer:
        raise ValueError(
            f"{path} has format version {manifest['format_version']}, which is newer than the version {FORMAT_VERSION} "
            "that this release reads. Upgrade sb3_maxent."
        )
    if manifest.get("checksum") != _manifest_checksum(manifest):
        raise DamagedCheckpointError(f"{path.name} is damaged: {path / MANIFEST} does not match its checksum.")
    return manifest


def _remove_all_but(folder: Path, kept: list[Checkpoint]) -> None:
    """Remove the other checkpoints, the segments that only they used, and whatever a killed writer left."""
    for path in set(checkpoint_paths(folder)) - {checkpoint.path for checkpoint in kept}:
        # Renamed first, so that a kill cannot leave half of it looking like a damaged checkpoint.
        path.rename(path.with_suffix(PARTIAL_SUFFIX))
    for path in list(folder.iterdir()):
        if _UNFINISHED_NAME.fullmatch(path.name):
            shutil.rmtree(path)
    _remove_segments(folder, keep={other.replay_folder / segment.file_name for other in kept for segment in other.segments})


def _remove_segments(folder: Path, keep: set[Path]) -> None:
    for path in set((folder / REPLAY_FOLDER).iterdir()) - keep:
        if _SEGMENT_NAME.fullmatch(path.name):
            path.unlink()
