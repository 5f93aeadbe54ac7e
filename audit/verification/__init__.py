"""The steps of `verify`, which runs a model and compares it with its checkpoint and a baseline."""
