"""Callbacks for ``learn``, and for the ``callback`` key of a Zoo hyperparameter file."""

from sb3_maxent.callbacks.checkpoint import ExactCheckpointCallback
from sb3_maxent.callbacks.multigoal import MultiGoalCallback
from sb3_maxent.callbacks.video import VideoCallback

__all__ = ["ExactCheckpointCallback", "MultiGoalCallback", "VideoCallback"]
