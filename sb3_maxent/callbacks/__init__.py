"""Callbacks for ``learn``, and for the ``callback`` key of a Zoo hyperparameter file."""

from sb3_maxent.callbacks.checkpoint import ExactCheckpointCallback
from sb3_maxent.callbacks.pictures import MultiGoalCallback, VideoCallback

__all__ = ["ExactCheckpointCallback", "MultiGoalCallback", "VideoCallback"]
