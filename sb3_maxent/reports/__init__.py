"""``sb3-maxent report``: compare finished runs. See docs/reports.md."""
