"""HTTP: one thin dialect for each API, over chat's events."""

from .public import serve

__all__ = ["serve"]
