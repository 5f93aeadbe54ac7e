"""Find the small files that a checkpoint may have on the Hub, and that its cached copy lacks."""

from collections.abc import Iterator
from itertools import takewhile

from ....options.convert import ContentOptions
from ....report import NeedsOptionError
from ....storage.source import Source
from ....vocab.settings import CONFIG_FILE as TOKENIZER_CONFIG
from .card import CARD_FILE
from .checkpoint import GENERATION_CONFIG, Checkpoint
from .templates import TEMPLATE_FILE, read_templates

# The option that can stand in for each file.
_REMEDIES = {
    GENERATION_CONFIG: "the stop tokens with --eog",
    TOKENIZER_CONFIG: "the tokenizer with --tokenizer",
    TEMPLATE_FILE: "the template with --chat-template",
    CARD_FILE: "general.license with --metadata",
}


def require_complete(checkpoint: Checkpoint, options: ContentOptions, has_licence: bool) -> None:
    """Refuse a checkpoint whose stop tokens, template or licence may be missing from the cache."""
    given = {
        GENERATION_CONFIG: options.eog,
        TEMPLATE_FILE: options.chat_template,
        CARD_FILE: has_licence,
    }
    if absent := {file: each for each, file in find_uncached(checkpoint) if not given.get(file)}:
        source, remedies = next(iter(absent.values())), ", and ".join(_REMEDIES[f] for f in absent)
        raise NeedsOptionError(
            f"The Hub could not list {source.location}, and the cache lacks "
            f"{', '.join(each.describe(file) for file, each in absent.items())}.",
            f"Run this again with the Hub in reach, or give {remedies}. "
            f"If the cache has all that there is, name its folder, {source.unlisted_folder}.",
        )


def find_uncached(checkpoint: Checkpoint) -> Iterator[tuple[Source, str]]:
    """Yield each file that would be read if it were cached, with the source that may have it."""
    chosen = checkpoint.chosen_tokenizer
    for file, has in (
        (GENERATION_CONFIG, lambda source: source.has(GENERATION_CONFIG)),
        (TOKENIZER_CONFIG, lambda source: source.has(TOKENIZER_CONFIG)),
        (TEMPLATE_FILE, read_templates),
    ):
        if not (chosen and has(chosen)):
            passed_over = takewhile(lambda source, has=has: not has(source), checkpoint.sources)
            yield from [(each, file) for each in passed_over if each.may_lack(file)][:1]
    if checkpoint.source.may_lack(CARD_FILE):
        yield checkpoint.source, CARD_FILE
