"""The models on this machine: what a name means, and `pull`, `list` and `rm`."""

__all__: list[str] = []
