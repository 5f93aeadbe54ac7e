"""Learn a reply format from a template, by rendering probes and seeing where they land."""

from .choosing import choose_format

__all__ = ["choose_format"]
