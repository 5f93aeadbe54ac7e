"""Tensor types and mixes of them, and the code that encodes rows. It reads no file."""
