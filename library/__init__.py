"""The models on this machine: what a name means, and `pull`, `list` and `rm`."""
