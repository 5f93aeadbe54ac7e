"""Bytes: folders and Hub repositories, GGUF headers, and safe writes."""

__all__: list[str] = []
