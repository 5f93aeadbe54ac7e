"""Tell a model that makes embeddings from one that writes, and say how it pools its tokens."""

import re

from gguf import Keys, PoolingType

from ..options.running import POOLINGS
from ..report import OptionError, UnsupportedError
from .model_file import ModelFile

_ENCODERS = re.compile(r"(embed|embedding\d*|encoder)$")  # their files need not say so


def makes_embeddings(model: ModelFile, pooling: str | None = None) -> bool:
    """True if a model pools its tokens, or cannot write. `pooling` is the value of --pooling."""
    return _pooling(model, pooling) > PoolingType.NONE or not is_causal(model)


def is_causal(model: ModelFile) -> bool:
    """True if each token attends only to those before it, as in every model that writes."""
    return (
        not _ENCODERS.search(model.architecture) and model.value(Keys.Attention.CAUSAL) is not False
    )


def require_pooling(model: ModelFile, pooling: str | None) -> PoolingType:
    """Return how a model's tokens become one vector, or refuse a model that gives none."""
    if (found := _pooling(model, pooling)) <= PoolingType.NONE:
        raise OptionError(
            f"{model} does not say how its tokens are pooled into one vector.",
            "Give it --pooling mean, cls or last, as its card says.",
        )
    if found >= len(POOLINGS):
        raise UnsupportedError(f"{model} is a reranker, which gives scores and no embeddings.")
    return PoolingType(found)


def require_writes(model: ModelFile) -> None:
    """Refuse a model that cannot write a reply."""
    if not is_causal(model):
        raise UnsupportedError(
            f"{model} is for embeddings, and cannot write.", "`glmtool serve` serves those."
        )


def _pooling(model: ModelFile, given: str | None) -> int:
    return POOLINGS.index(given.lower()) if given else model.integer(Keys.LLM.POOLING_TYPE) or 0
