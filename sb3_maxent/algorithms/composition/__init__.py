"""Compose trained models into one that does all their tasks."""

from sb3_maxent.algorithms.composition.building import compose

__all__ = ["compose"]
