"""Read, check, record and save logged data. This package knows no algorithm or policy."""

from sb3_maxent.datasets.containers import LoggedData, Transitions
from sb3_maxent.datasets.recording import record
from sb3_maxent.datasets.storage import open_dataset, save_dataset
from sb3_maxent.datasets.transitions import as_transitions, identify

__all__ = ["LoggedData", "Transitions", "as_transitions", "identify", "open_dataset", "record", "save_dataset"]
