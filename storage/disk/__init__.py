"""Files on this machine: read through one descriptor, and written whole or not at all."""
