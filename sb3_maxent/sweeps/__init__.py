"""``sb3-maxent sweep``: many Zoo runs at once. See docs/studies.md."""
