"""Checkpoint → plan → GGUF."""

from .api import convert, quantize
from .cache import cached_conversion
from .result import Conversion, OutputFile
from .sharding import merge, split

__all__ = ["Conversion", "OutputFile", "cached_conversion", "convert", "merge", "quantize", "split"]
