"""Processes, threads, signals, cores and free memory."""
