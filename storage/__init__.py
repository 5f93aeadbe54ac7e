"""Bytes: folders and Hub repositories, GGUF headers, and safe writes."""
