"""The Zoo numbers a run's folder without a lock, so runs that start together may pick the same one."""

import os
from contextlib import suppress
from pathlib import Path

from rl_zoo3.exp_manager import ExperimentManager

from sb3_maxent.saving.files import lock
from sb3_maxent.zoo.monitor_files import monitor_file


def claim_run_folder(manager: ExperimentManager) -> None:
    """Give a new run the next number if another run has its folder. Call this before the run writes anything."""
    folder = Path(manager.save_path)
    number = folder.name.removeprefix(f"{manager.env_name}_")
    is_numbered = folder.parent == Path(manager.log_path) and number.isdecimal()
    # A sweep and `resume` hold the lock of the folder that they chose.
    if not is_numbered or not folder.is_dir() or lock(folder).is_locked or vars(manager).get("_claimed") == folder:
        return
    while not _claim(folder, Path(manager.params_path).name):
        number = str(int(number) + 1)
        manager.save_path = os.path.join(manager.log_path, f"{manager.env_name}_{number}")
        manager.params_path = f"{manager.save_path}/{manager.env_name}"
        manager.create_log_folder()
        folder = Path(manager.save_path)
    vars(manager)["_claimed"] = folder


def _claim(folder: Path, settings_name: str) -> bool:
    """Only one process can create the first monitor file of a folder that is still empty."""
    if all(path.name == settings_name for path in folder.iterdir()):
        with suppress(FileExistsError):
            monitor_file(folder, 0).touch(exist_ok=False)
            return True
    return False
