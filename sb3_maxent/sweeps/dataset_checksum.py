"""Tell whether a sweep's dataset has changed, without holding it in memory."""

from sb3_maxent.datasets import minari_format
from sb3_maxent.datasets.storage import locate
from sb3_maxent.saving.files import checksum, file_checksum

N_DIGITS = 16  # a report may show them in a label


def dataset_checksum(name: str) -> str:
    """Return a checksum of the files that a dataset's path or Minari id stands for. A missing dataset is refused."""
    path = locate(name)
    folder = path / minari_format.DATA_FOLDER if minari_format.is_dataset_folder(path) else path
    files = [path] if path.is_file() else sorted(file for file in folder.rglob("[!.]*") if file.is_file())
    return checksum("".join(map(file_checksum, files)).encode())[:N_DIGITS]
