"""Build the prompt with which a model fills the gap at an editor's cursor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from ..engine.tokenizer import Tokenizer
from ..model.infill import InfillMarkers

_WINDOW = 2048  # llama-server's: three quarters are for the prefix, and one for the suffix
_UNSETTLED = 8  # tokens before the cursor, which the next keystrokes may change
_SNIPPET = "\n\n--- snippet ---\n\n"

_Part = int | str | list[int]


class Snippet(NamedTuple):
    """Code from elsewhere in the project."""

    filename: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Gap:
    """The code around a cursor."""

    prefix: str
    suffix: str
    line: str = ""
    """The start of the cursor's line, if the editor sends that apart. It follows the prefix."""
    snippets: Sequence[Snippet] = ()
    filename: str = ""
    language: str = ""


class InfillPrompt(NamedTuple):
    """The ids of a gap's prompt."""

    ids: list[int]
    stem: int
    """How many of them the next keystroke's prompt begins with."""
    is_truncated: bool


def infill_prompt(
    gap: Gap, markers: InfillMarkers, tokenizer: Tokenizer, room: int
) -> InfillPrompt:
    """Build a prompt of about `room` tokens at most. Code far from the cursor is left out.

    What is left out changes only in large steps, or each keystroke would lose the cache.
    """
    window = min(_WINDOW, room * 3 // 4)
    step, most_before, most_after = max(window // 8, 1), window * 3 // 4, max(window // 4 - 2, 0)
    if markers.is_codegeex:
        gap = replace(gap, prefix=gap.prefix + gap.line, line="")
    line = tokenizer.encode_part(gap.line, room)
    prefix = tokenizer.encode_part(gap.prefix, most_before + step, at_end=True)
    suffix = tokenizer.encode_part(gap.suffix, most_after)
    dropped = max(len(prefix) - most_before, 0) // step * step
    is_cut = bool(dropped) or len(suffix) > most_after
    before, after = prefix[dropped:] + line, suffix[:most_after]

    most_extra = max(room - window - 2 * step, 0)
    extra = _encoded(_snippets(gap, markers, tokenizer, most_extra), tokenizer)
    is_cut, extra = is_cut or len(extra) > most_extra, extra[max(len(extra) - most_extra, 0) :]
    if markers.is_codegeex:
        user, assistant = (tokenizer.vocab.added[f"<|{role}|>"] for role in ("user", "assistant"))
        heading = f"###PATH:{gap.filename}\n###LANGUAGE:{gap.language}\n###MODE:BLOCK\n"
        # As text, the parts are split into tokens together, as the model saw them in training.
        extra, before, after = map(tokenizer.spell, (extra, before, after))
        head = [tokenizer.text_prefix, user, "\n", extra, heading, markers.suffix, after]
        head += [markers.prefix, before]
        tail = [markers.middle, assistant, "\n"]
    else:
        glm = tokenizer.vocab.glm_prefix
        head = [glm, extra, [] if glm else tokenizer.text_prefix, markers.prefix, before]
        tail = [markers.suffix, after, markers.middle]
    stem = max(len(_encoded(head, tokenizer)) - _UNSETTLED, 1)
    return InfillPrompt(_encoded([*head, *tail], tokenizer), stem, is_cut)


def _snippets(gap: Gap, markers: InfillMarkers, tokenizer: Tokenizer, most: int) -> Iterator[_Part]:
    """Yield the project's other code, in the words that llama-server or CodeGeeX4's makers use."""
    if markers.repository is not None:
        yield from (markers.repository, tokenizer.encode("myproject\n"))
    for filename, text in gap.snippets:
        if markers.is_codegeex:
            yield tokenizer.encode(f"###REFERENCE:\n###PATH:{filename}\n")
        elif markers.file is None:
            yield tokenizer.encode(_SNIPPET)
        else:
            yield from (markers.file, tokenizer.encode(f"{filename}\n"))
        yield tokenizer.encode_part(text + "\n" * markers.is_codegeex, most, at_end=True)
    if markers.file is not None:
        yield from (markers.file, tokenizer.encode(f"{gap.filename or 'filename'}\n"))


def _encoded(parts: Iterable[_Part], tokenizer: Tokenizer) -> list[int]:
    """Join tokens and texts. Texts that follow each other are encoded as one."""
    ids = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        if is_text:
            ids += tokenizer.encode("".join(map(str, run)))
        else:
            ids += (n for part in run for n in (part if isinstance(part, list) else [part]))
    return ids
