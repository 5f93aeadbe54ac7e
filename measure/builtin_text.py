"""The built-in texts as a model's chunks: one to measure on, and another to calibrate on."""

from collections.abc import Iterable

from ..model.model_file import ModelFile
from ..options.measure import CHUNK_TOKENS
from ..report import Reporter
from .encoding import Chunks, interleaved, open_encoder
from .texts import read_builtin

HELD_OUT_DOMAINS = ("prose", "code", "Chinese", "tools")
CALIBRATION_NAME = "the built-in text"
_CALIBRATION_DOMAINS = ("prose", "code", "chats", "chinese", "tools")


def held_out_chunks(
    file: ModelFile,
    most_per_domain: int | None = None,
    *,
    size: int = CHUNK_TOKENS,
    reporter: Reporter | None = None,
) -> dict[str, Chunks]:
    """Return the model-written text that nothing is calibrated on, by domain.

    A domain that fills no chunk is left out. So is "tools" for a model with no chat template, and
    `reporter` is told of that.
    """
    found = {}
    with open_encoder(file) as encoder:
        for domain in HELD_OUT_DOMAINS:
            conversations, text = read_builtin(f"held-out-{domain.lower()}")
            if text:
                tokens = encoder.text(text)
            else:
                tokens = _aligned(encoder.accepted(conversations), size, most_per_domain)
            if len(chunks := encoder.chunks(tokens, size, most_per_domain)):
                found[domain] = chunks
    if reporter and found and "tools" not in found:
        reporter.notice(
            "Conversations with tools are left out, since the model has no chat template."
            if file.template is None
            else "Conversations with tools are left out, since the template writes too few of them."
        )
    return found


def calibration_chunks(file: ModelFile, most: int, size: int = CHUNK_TOKENS) -> Chunks:
    """Return the first chunks of the model-written text to calibrate on.

    Its domains take turns, so any beginning is a fair sample. Prose, whose words vary the most,
    has two turns. A model with no chat template gets no conversations.
    """
    parts = []
    with open_encoder(file) as encoder:
        for domain in _CALIBRATION_DOMAINS:
            conversations, text = read_builtin(f"calibration-{domain}")
            tokens = encoder.text(text) if text else []
            for conversation in encoder.accepted(conversations):
                if len(tokens := tokens + conversation) >= most * size:
                    break
            parts.append(encoder.chunks(tokens, size, most))
    prose, *others = parts
    return interleaved([prose[::2], *others, prose[1::2]])[:most]


def _aligned(conversations: Iterable[list[int]], size: int, most: int | None) -> list[int]:
    """Join conversations so that each begins a chunk, unless the one before is too short for that.

    Only a chunk's second half is scored, so the template's fixed opening is then mostly context.
    An ending that would fill that half gets a chunk of its own, with what came before as context.
    """
    tokens, pending = [], []
    for conversation in conversations:
        if len(pending := pending + conversation) >= size:
            rest = len(pending) % size
            tokens += pending[: len(pending) - rest] + (pending[-size:] if 2 * rest >= size else [])
            pending = []
        if most and len(tokens) >= most * size:
            break
    return tokens
