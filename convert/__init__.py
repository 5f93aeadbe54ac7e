"""Turn a checkpoint or a GGUF into new GGUFs: pipeline.py shows the steps."""

from ..measure.text_coverage import TextCoverage
from .pruning import Pruning
from .public import cached_conversion, convert, merge, quantize, split
from .targets import MixSearch
from .write.result import Conversion, OutputFile

__all__ = [
    "Conversion",
    "MixSearch",
    "OutputFile",
    "Pruning",
    "TextCoverage",
    "cached_conversion",
    "convert",
    "merge",
    "quantize",
    "split",
]
