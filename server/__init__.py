"""The HTTP server: OpenAI's, Anthropic's and Ollama's APIs, as thin layers over chat's events."""

from .public import serve

__all__ = ["serve"]
