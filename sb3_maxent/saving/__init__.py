"""Zips, exact checkpoints and run folders. The networks and buffers call into this package, so it imports neither."""
