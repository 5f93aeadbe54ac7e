"""The formats of checkpoints that are already quantised, each decoded a few rows at a time."""
