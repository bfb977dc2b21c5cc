"""Drive the Zoo's own ``train`` into the folder that a sweep has chosen, with the settings that the sweep has read."""

import pickle
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import rl_zoo3.train
from rl_zoo3.exp_manager import ExperimentManager

from sb3_maxent.saving.checkpoints import DamagedCheckpointError, checkpoint_paths
from sb3_maxent.saving.files import lock, write_atomically
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER
from sb3_maxent.sweeps.folders import ENTRY, Job, set_aside
from sb3_maxent.sweeps.planning import dataset_checksum, parse_zoo_flags
from sb3_maxent.zoo.resume import resume_run
from sb3_maxent.zoo.yaml_files import yaml_entry


def train(job: Job) -> None:
    """Resume the job's run if it has an intact checkpoint, and otherwise train it from the start."""
    with lock(job.folder):
        if checkpoint_paths(job.folder / CHECKPOINT_FOLDER):
            try:
                return resume_run(job.folder, parse_zoo_flags(job.arguments).device)
            except DamagedCheckpointError as error:
                print(f"Starting again, since the run cannot be resumed: {error}")
        _start(job)


def _start(job: Job) -> None:
    planned, request = pickle.loads(job.hyperparams)
    # A run may start hours after the sweep did, or on a worker that has another file under the same name.
    if job.dataset_checksum is not None and dataset_checksum(planned["dataset"]) != job.dataset_checksum:
        raise ValueError(
            f"The dataset {planned['dataset']} is not the one that the sweep began with. Restore it, or sweep again to train "
            "on the new data. On a cluster, every worker needs the same files."
        )
    set_aside(job.folder)

    class AssignedManager(ExperimentManager):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.save_path, self.params_path, self.request = str(job.folder), str(job.folder / self.env_name), request
            if self.tensorboard_log:  # parallel runs would race for SB3's numbered folders too
                self.tensorboard_log = str(Path(self.args.tensorboard_log, self.algo, job.folder.name))

        def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
            return super().read_hyperparameters() if request else (dict(planned), planned)

        def setup_experiment(self) -> Any:
            """A ``default`` entry is fitted only now, and the run's own entry should repeat the run, unless it was edited."""
            result: Any = super().setup_experiment()
            path, length = job.folder / ENTRY, {"n_timesteps": self.n_timesteps}
            before, after = (yaml_entry(self.env_name.gym_id, {**values, **length}) for values in (planned, result[1]))
            if after and after != before and path.is_file() and path.read_text("utf-8", "replace") == before:
                write_atomically(path, after.encode())
            return result

    arguments = [*job.arguments, "--log-folder", str(job.folder.parents[1])]
    with (
        patch.object(sys, "argv", ["rl_zoo3.train", *arguments]),
        patch.object(sys, "orig_argv", ["python", "-m", "rl_zoo3.train", *arguments]),  # for command.txt
        patch.object(rl_zoo3.train, "ExperimentManager", AssignedManager),
    ):
        rl_zoo3.train.train()
