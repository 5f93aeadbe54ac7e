"""Processes, threads, signals, cores and free memory."""

__all__: list[str] = []
