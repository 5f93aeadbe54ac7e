"""The size of the context when the user names none."""

from bisect import bisect_left
from collections.abc import Sequence

from gguf import Keys

from ..model.model_file import ModelFile
from .footprint import Footprint

# llama.cpp claims the whole cache at once, so even a machine with room gets a bounded default.
MOST_CONTEXT = 32768
LEAST_CONTEXT = 2048
STEP = 256  # llama.cpp rounds a context up to a multiple of this
_MOST_MEASURED = 1 << 20  # even a dry run keeps a record of each cell


def default_contexts(trained: int) -> list[int]:
    """Return the sizes to choose among, smallest first."""
    most = min(trained, MOST_CONTEXT)
    return [*range(LEAST_CONTEXT, most, STEP), most]


def trained_context(model: ModelFile) -> int:
    """Return the context that a model was trained for."""
    return max(model.integer(Keys.LLM.CONTEXT_LENGTH) or 0, 0) or MOST_CONTEXT


def contexts_for(context: int | None, trained: int) -> list[int]:
    """Return the sizes to choose among, for a value of -c."""
    return default_contexts(trained) if context is None else [context or trained]


def worth_measuring(contexts: Sequence[int]) -> list[int]:
    """Pick a few of the sizes for the dry run. Those between them are interpolated."""
    powers_of_two = (size for size in contexts[:-1] if size.bit_count() == 1)
    return [*powers_of_two, min(contexts[-1], _MOST_MEASURED)]


def roomy_context(
    model: Footprint, contexts: Sequence[int], free: float, layers: slice = slice(None)
) -> int:
    """Return the largest size at which these layers take half of `free`, or else the smallest."""
    budget = max(free, 0) / 2
    fitting = bisect_left(contexts, True, key=lambda n: model.working_memory(n, layers) > budget)
    return contexts[max(fitting - 1, 0)]
