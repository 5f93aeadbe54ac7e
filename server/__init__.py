"""HTTP: one thin dialect for each API, over chat's events."""

from .serve import serve

__all__ = ["serve"]
