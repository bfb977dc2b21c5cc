"""Importing this package adds the algorithms and environments to the RL Zoo."""
