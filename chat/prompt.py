"""Messages to token ids."""

import unicodedata
from collections.abc import Mapping, Sequence

from ..markup.template import Message, Template
from ..native.model import Model
from ..report import GlmtoolError, excerpt
from ..vocab import Vocab


def prompt_ids(
    messages: Sequence[Message], template: Template | None, model: Model, vocab: Vocab
) -> list[int]:
    _check(messages)

    def tokenize(text: str) -> list[int]:
        return model.tokenize(unicodedata.normalize("NFC", text) if vocab.nfc else text)

    if template is None:
        prefix = vocab.glm_prefix or ([] if model.added_bos is None else [model.added_bos])
        return prefix + tokenize("\n\n".join(message["content"] for message in messages))
    # As in transformers, a BOS is the template's to write. Adding one here could double it.
    ids = []
    for segment in template.segments(messages):
        ids += [segment] if isinstance(segment, int) else tokenize(segment)
    return ids


def _check(messages: Sequence[Message]) -> None:
    if not messages:
        raise GlmtoolError("There are no messages to reply to.")
    for message in messages:
        is_mapping = isinstance(message, Mapping)
        if not (is_mapping and all(isinstance(message.get(k), str) for k in ("role", "content"))):
            raise GlmtoolError(f"A message needs a role and a content as text: {excerpt(message)}.")
