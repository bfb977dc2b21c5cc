"""A folder of numbered checkpoints: adding one, finding the newest intact one, and removing old ones."""

import json
import re
import shutil
import uuid
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sb3_maxent.saving.files import (
    PARTIAL_SUFFIX,
    Lock,
    checksum,
    file_checksum,
    forget_checksums,
    sync_folder,
    write_atomically,
)
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.segments import Ring, Segment, write_segments

FORMAT_VERSION = 2
MANIFEST, STATE_FILE, PICKLED_FILE = "manifest.json", "state.safetensors", "pickled.json"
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
    # Whether it was written after a step had been cut short, and so cannot stand in for an exact one.
    is_cut_short: bool = False
    # The manifest's checksum, which a copy of the checkpoint has too.
    identity: str = ""
    # The checksum of each of its own files, by name.
    files: dict[str, str] = field(default_factory=dict)

    @property
    def replay_folder(self) -> Path:
        return self.path.parent / REPLAY_FOLDER


@dataclass
class Lineage:
    """
    Which checkpoints a model descends from.

    :param run: The id of those that it has made obsolete, and may remove
    :param known: The identities of those that it has written, or found in the folder that it was loaded from
    """

    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    known: set[str] = field(default_factory=set)

    @classmethod
    def after(cls, checkpoint: Checkpoint, has_replay: bool) -> "Lineage":
        """That of a loaded model. If the folder holds later steps or more replay than the model, all that is there stays."""
        paths = [path for path in checkpoint_paths(checkpoint.path.parent) if _number(path) > _number(checkpoint.path)]
        skipped = [other.identity for other in _described(paths) if not _is_intact(other.path)]
        lineage = cls(checkpoint.run) if has_replay and not paths else cls()
        lineage.known = {checkpoint.identity, *skipped}
        return lineage

    def continues(self, folder: Path) -> bool:
        """Tell whether nobody else has added a checkpoint to the folder."""
        paths = checkpoint_paths(folder)
        described = _described(paths)
        return described[0].identity in self.known if described else bool(self.known) or not paths

    def check(self, folder: Path) -> None:
        """Refuse a folder in which this model's checkpoints would take the place of another's."""
        if not self.continues(folder):
            raise FileExistsError(
                f"{folder} holds checkpoints that this model does not continue, up to {checkpoint_paths(folder)[0].name}. "
                "Resume their run with `load_checkpoint`, give this one another folder, or pass `overwrite=True` to delete "
                "them and their replay."
            )


def add_checkpoint(
    folder: Path, files: dict[str, bytes], ring: Ring, lineage: Lineage, keep: int, overwrite: bool, **about: Any
) -> None:
    """
    Add a checkpoint, which appears whole or not at all, and only then remove older ones.

    :param folder: The folder of checkpoints
    :param files: Content of the checkpoint's own files, by name
    :param ring: The replay buffer, whose new rows are written to the shared segments
    :param lineage: Tells the model's own checkpoints from others, and learns of the new one
    :param keep: How many of its own remain, the new one included. The newest exact one remains in any case.
    :param overwrite: Whether all others are removed
    :param about: The new checkpoint's ``algorithm``, ``num_timesteps`` and ``is_cut_short``
    """
    folder.mkdir(parents=True, exist_ok=True)
    with Lock(folder / ".lock"):
        if not overwrite:
            lineage.check(folder)
        paths = checkpoint_paths(folder)
        own = [other for other in _described(paths) if other.run == lineage.run] if lineage.continues(folder) else []
        intact = [other for other in own if _is_intact(other.path)]
        path = folder / f"checkpoint-{_number(paths[0]) + 1 if paths else 1:06d}"
        latest = _write(Checkpoint(path, lineage.run, segments=intact[0].segments if intact else [], **about), files, ring)
        lineage.known.add(latest.identity)

        exact = [other for other in (latest, *intact) if not other.is_cut_short]
        kept = {other.path for other in [latest, *intact][:keep] + exact[:1]}
        for path in set(paths if overwrite else [other.path for other in own]) - kept:
            if _holds_only(path, {MANIFEST, *files}):
                # Renamed first, so that a kill cannot leave half of it looking like a damaged checkpoint.
                path.rename(path.with_suffix(PARTIAL_SUFFIX))
        _remove_unfinished(folder, sweeps_replay=overwrite)


def _write(checkpoint: Checkpoint, files: dict[str, bytes], ring: Ring) -> Checkpoint:
    """Take a checkpoint with its predecessor's segments, and return it with its own."""
    folder, unfinished = checkpoint.path.parent, checkpoint.path.with_suffix(PARTIAL_SUFFIX)
    checkpoint.replay_folder.mkdir(exist_ok=True)
    _remove_unfinished(folder)
    try:
        unfinished.mkdir()
        segments = write_segments(checkpoint.replay_folder, unfinished, ring, checkpoint.segments, checkpoint.num_timesteps)
        for name, content in {**files, MANIFEST: _manifest(replace(checkpoint, segments=segments), files)}.items():
            write_atomically(unfinished / name, content)
        # Only now, so that a manifest says whose each file among the shared ones is, even after a kill.
        for path in _segment_files(unfinished):
            shutil.move(path, checkpoint.replay_folder / path.name)
        sync_folder(checkpoint.replay_folder)
    except BaseException:
        # Give the space back: the disk may be full.
        _remove_unfinished(folder)
        raise
    unfinished.rename(checkpoint.path)
    sync_folder(folder)
    return _describe(checkpoint.path)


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
        "cut_short": checkpoint.is_cut_short,
        "files": {name: checksum(content) for name, content in files.items()},
        "segments": [asdict(segment) for segment in checkpoint.segments],
    }
    return json.dumps({**manifest, "checksum": _manifest_checksum(manifest)}, indent=1).encode()


def _manifest_checksum(manifest: dict[str, Any]) -> str:
    return checksum(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}, sort_keys=True).encode())


def _described(paths: list[Path], ignored: type[Exception] = DamagedCheckpointError) -> list[Checkpoint]:
    """Return those of the checkpoints whose manifest can be read."""
    described = []
    for path in paths:
        with suppress(ignored):
            described.append(_describe(path))
    return described


def _is_intact(path: Path) -> bool:
    try:
        _open(path, check_replay=True)
    except DamagedCheckpointError:
        return False
    return True


def _open(path: Path, check_replay: bool) -> Checkpoint:
    """Read a checkpoint's manifest and check the files that it lists."""
    checkpoint = _describe(path)
    expected = {path / name: value for name, value in checkpoint.files.items()}
    if check_replay:
        expected |= {checkpoint.replay_folder / segment.file_name: segment.file_checksum for segment in checkpoint.segments}
    for file, value in expected.items():
        if not file.is_file():
            raise DamagedCheckpointError(f"{path.name} is damaged: {file} is missing.")
        if file_checksum(file) != value:
            raise DamagedCheckpointError(f"{path.name} is damaged: {file} does not match its checksum.")
    return checkpoint


def _describe(path: Path) -> Checkpoint:
    """Return what a checkpoint's manifest says."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        raise DamagedCheckpointError(f"{path.name} is damaged: {path / MANIFEST} is missing or unreadable.") from error
    # Nothing else in a newer manifest need mean what it means today, not even the checksum.
    if is_newer:
        raise ValueError(
            f"{path} has format version {manifest['format_version']}, which is newer than the version {FORMAT_VERSION} "
            "that this release reads. Upgrade sb3_maxent."
        )
    if manifest.get("checksum") != _manifest_checksum(manifest):
        raise DamagedCheckpointError(f"{path.name} is damaged: {path / MANIFEST} does not match its checksum.")
    manifest = migrate("manifest", manifest)
    about = {name: manifest[name] for name in ("run", "algorithm", "num_timesteps", "files")}
    segments = [Segment(**fields) for fields in manifest["segments"]]
    return Checkpoint(path, segments=segments, is_cut_short=manifest["cut_short"], identity=manifest["checksum"], **about)


def _holds_only(path: Path, names: set[str]) -> bool:
    """Tell whether a checkpoint has no file that a person has put there. File browsers add hidden ones."""
    return path.is_dir() and not path.is_symlink() and all(file.name in names for file in path.glob("[!.]*"))


def _remove_unfinished(folder: Path, sweeps_replay: bool = False) -> None:
    """
    Remove the checkpoints that are half written or half removed, and the segments that only they list.

    :param sweeps_replay: Whether to remove the segments that nothing lists too
    """
    unfinished = [path for path in folder.iterdir() if _UNFINISHED_NAME.fullmatch(path.name)]
    if not (unfinished or sweeps_replay):
        return
    # Also those that a person has copied or renamed, to keep them.
    others = [path.parent for path in folder.glob(f"*/{MANIFEST}") if path.parent not in unfinished]
    unused = _segment_files(folder / REPLAY_FOLDER) if sweeps_replay else _listed_segments(unfinished)
    for path in unused - _listed_segments(others):
        path.unlink(missing_ok=True)
    for path in unfinished:
        shutil.rmtree(path)


def _listed_segments(paths: list[Path]) -> set[Path]:
    return {other.replay_folder / segment.file_name for other in _described(paths, ValueError) for segment in other.segments}


def _segment_files(folder: Path) -> set[Path]:
    return {path for path in folder.iterdir() if _SEGMENT_NAME.fullmatch(path.name)}
