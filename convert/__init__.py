"""Turn a checkpoint or a GGUF into new GGUFs: read it, plan the files, and write them."""

from .cache import cached_conversion
from .public import convert, merge, quantize, split
from .write.plan import MixSearch
from .write.result import Conversion, OutputFile

__all__ = [
    "Conversion",
    "MixSearch",
    "OutputFile",
    "cached_conversion",
    "convert",
    "merge",
    "quantize",
    "split",
]
