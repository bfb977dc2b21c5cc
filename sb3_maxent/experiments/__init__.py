"""Many Zoo runs at once: ``sb3-maxent sweep`` trains them and ``sb3-maxent report`` compares them. See docs/studies.md."""
