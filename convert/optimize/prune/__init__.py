"""Remove the experts that matter least on a text. docs/pruning.md explains the method."""
