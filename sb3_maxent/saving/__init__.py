"""Saved models: SB3's zips, the Zoo's run folders, and finding the model that a path stands for."""
