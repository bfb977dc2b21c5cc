"""A zip is meant for sharing, so a Zoo run keeps the model's visited states and its dataset's path in a file of their own."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from sb3_maxent.files import write_atomically
from sb3_maxent.saving.plain_data import from_bytes, to_bytes
from sb3_maxent.saving.run_folder import settings_folder

FILE_NAME = "unshared.safetensors"
ATTRIBUTES = ("_state_sample", "_n_states_offered", "_dataset_location")


def write_unshared(model: Any, run_folder: Path) -> None:
    write_atomically(run_folder / FILE_NAME, to_bytes({name: getattr(model, name) for name in ATTRIBUTES}))


def read_unshared(model_zip: str | Path) -> dict[str, Any]:
    """Those attributes, if the zip lies in a run that has them."""
    path = Path(model_zip).parent / FILE_NAME
    if not (path.is_file() and settings_folder(path.parent)):
        return {}
    try:
        return from_bytes(path.read_bytes())
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Restore it, or remove it and name the states or the dataset.") from error
