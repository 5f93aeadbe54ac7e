"""Give llama.cpp a model's header as we have it in memory, for a trial that reads no weight."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from gguf import Keys

from ..report import LlamaError
from ..storage.gguf.header import lay_out, stand_in, strings
from .model_file import ModelFile


@contextmanager
def stand_in_for(model: ModelFile) -> Iterator[Path]:
    """Yield a temporary GGUF with the model's keys, and holes for its tensors.

    llama.cpp's errors about it are made to name the model.
    """
    metadata = model.metadata
    if (merge := model.first_merge) is not None:
        metadata[Keys.Tokenizer.MERGES] = strings([merge])  # all of them would be slow to load
    infos = lay_out((info.name, info.shape, info.type) for _, info in model.tensors.values())
    with stand_in(metadata, infos) as path:
        try:
            yield path
        except LlamaError as error:
            raise LlamaError(error.cause.replace(str(path), str(model)), error.remedy) from None


def trial_path(model: ModelFile) -> AbstractContextManager[Path]:
    """Yield the path for a dry run: the model's own, or a stand-in's if it was respelled."""
    return stand_in_for(model) if model.spelling else nullcontext(model.path.absolute())
