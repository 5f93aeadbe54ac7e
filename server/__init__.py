"""The HTTP server: OpenAI's and Anthropic's APIs, each a thin layer over chat's events."""

from .public import serve

__all__ = ["serve"]
