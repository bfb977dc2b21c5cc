"""Files of format 1 name their running reward scale by this module."""

from sb3_maxent.replay.scale import ReturnScale

__all__ = ["ReturnScale"]
