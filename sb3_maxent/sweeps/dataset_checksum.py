"""Tell whether a sweep's dataset has changed, without holding it in memory."""

from pathlib import Path

from sb3_maxent.datasets import minari_format, open_dataset
from sb3_maxent.files import checksum, file_checksum

N_DIGITS = 16  # a report may show them in a label


def dataset_checksum(name: str) -> str:
    """Return a checksum of the files that a dataset's path or Minari id stands for. A missing dataset is refused."""
    if not (files := dataset_files(name)):
        open_dataset(name)  # It says what is wrong with the name.
    return checksum("".join(map(file_checksum, files)).encode())[:N_DIGITS]


def dataset_files(name: str) -> list[Path]:
    """Return the files that ``open_dataset`` would read, or none if there is no such dataset."""
    given = Path(name).expanduser()
    if files := _minari_files(given):
        return files
    for path in (given, Path(f"{given}.npz"), Path(f"{given}.pkl")):
        if path.is_file() and path.suffix.lower() in (".npz", ".pkl"):
            return [path]
    if not given.exists() and minari_format.ID_PATTERN.fullmatch(given.as_posix()):
        return _minari_files(minari_format.import_minari().storage.get_dataset_path(given.as_posix()))
    return []


def _minari_files(folder: Path) -> list[Path]:
    data = folder / minari_format.DATA_FOLDER if minari_format.is_dataset_folder(folder) else folder
    if not (data / minari_format.METADATA_FILE).is_file():
        return []
    return sorted(path for path in data.rglob("[!.]*") if path.is_file())
