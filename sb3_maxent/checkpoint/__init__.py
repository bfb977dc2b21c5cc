"""What a checkpoint holds and how it is stored, for any off-policy algorithm. See docs/checkpoint-format.md."""
