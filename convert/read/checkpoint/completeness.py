"""Find the small files that a checkpoint may have on the Hub, and that its cached copy lacks."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from ....options.convert import ContentOptions
from ....report import NeedsOptionError
from ....storage.source import Source
from ....vocab.settings import CONFIG_FILE as TOKENIZER_CONFIG
from .card import CARD_FILE
from .checkpoint import Checkpoint
from .templates import TEMPLATE_FILE, read_templates

_GENERATION_CONFIG = "generation_config.json"


class Gap(NamedTuple):
    """A file that a source may lack, and the option that can stand in for it."""

    source: Source
    file: str
    remedy: str


def require_complete(checkpoint: Checkpoint, options: ContentOptions, has_licence: bool) -> None:
    """Refuse a checkpoint whose stop tokens, template or licence may be missing from the cache."""
    given = {
        _GENERATION_CONFIG: options.eog,
        TEMPLATE_FILE: options.chat_template,
        CARD_FILE: has_licence,
    }
    if gaps := [gap for gap in find_gaps(checkpoint) if not given.get(gap.file)]:
        source, remedies = gaps[0].source, ", and ".join(gap.remedy for gap in gaps)
        raise NeedsOptionError(
            f"The Hub could not list {source.location}, and the cache lacks "
            f"{', '.join(gap.source.describe(gap.file) for gap in gaps)}.",
            f"Run this again with the Hub in reach, or give {remedies}. "
            f"If the cache has all that there is, name its folder, {source.unlisted_folder}.",
        )


def find_gaps(checkpoint: Checkpoint) -> Iterator[Gap]:
    def in_any_source(file: str, has: Callable[[Source], object], remedy: str) -> Iterator[Gap]:
        if not ((chosen := checkpoint.chosen_tokenizer) and has(chosen)):
            passed_over = takewhile(lambda source: not has(source), checkpoint.sources)
            yield from [Gap(each, file, remedy) for each in passed_over if each.may_lack(file)][:1]

    for file, remedy in (
        (_GENERATION_CONFIG, "the stop tokens with --eog"),
        (TOKENIZER_CONFIG, "the tokenizer with --tokenizer"),
    ):
        yield from in_any_source(file, lambda source, file=file: source.has(file), remedy)
    yield from in_any_source(TEMPLATE_FILE, read_templates, "the template with --chat-template")
    if checkpoint.source.may_lack(CARD_FILE):
        yield Gap(checkpoint.source, CARD_FILE, "general.license with --metadata")
