"""Run a model, and hold what it does to its checkpoint and to a baseline."""
