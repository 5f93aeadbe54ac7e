"""The tokenizers library's tokenizer.json, for byte-level BPE.

It is parsed as JSON, since its structure is what is needed, and the library stays an oracle.
"""

from typing import Any

from ..report import InputError, Reporter, excerpt
from .bpe import derive_merges
from .draft import AddedToken, VocabDraft
from .pretokenizer import splitting_steps, steps_of
from .vocab import BYTE_LEVEL


def is_byte_level_bpe(document: dict[str, Any]) -> bool:
    """True if a tokenizer.json is BPE over GPT-2's alphabet of bytes."""
    steps = steps_of(document.get("pre_tokenizer")) + steps_of(document.get("decoder"))
    is_bpe = document["model"].get("type", "BPE") == "BPE"
    return is_bpe and any(step["type"] == "ByteLevel" for step in steps)


def added_tokens(document: dict[str, Any]) -> list[AddedToken]:
    """Return the added tokens that a tokenizer.json lists."""
    entries = document.get("added_tokens") or []
    return [AddedToken.from_json(entry["id"], entry) for entry in entries]


def read_tokenizer_json(document: dict[str, Any], where: str, reporter: Reporter) -> VocabDraft:
    """Read a byte-level BPE tokenizer.json. Merges that it lacks are derived."""
    model = document["model"]
    ranks: dict[str, int] = model["vocab"]
    if model.get("merges"):
        merges = _read_merges(model["merges"], where)
    else:
        reporter.notice(f"{where} has no merges, so they are derived from the order of its tokens.")
        merges = derive_merges(ranks)
    normalizers = [step["type"] for step in steps_of(document.get("normalizer"))]
    first, last = _surrounding_tokens(document.get("post_processor"))
    return VocabDraft(
        model=BYTE_LEVEL,
        tokens={int(token): text for text, token in ranks.items()},
        merges=merges,
        added=added_tokens(document),
        splitting=(
            *(f"normalizer {name}" for name in normalizers if name != "NFC"),
            *splitting_steps(document.get("pre_tokenizer")),
        ),
        whole_words_first=bool(model.get("ignore_merges")),
        first_token=first,
        last_token=last,
        nfc="NFC" in normalizers,
    )


def _read_merges(entries: list[Any], where: str) -> list[str]:
    pairs = [entry.split(" ") if isinstance(entry, str) else entry for entry in entries]
    if set(map(len, pairs)) != {2} or not all(map(all, pairs)):
        entry = next(e for e, p in zip(entries, pairs, strict=True) if len(p) != 2 or not all(p))
        raise InputError(f"{where} has a merge that is not a pair: {excerpt(entry)}.")
    # Byte-level text spells a space as Ġ, so a part with a real space can never match.
    # Written out, it would be cut at the wrong space and might match something else.
    return [f"{left} {right}" for left, right in pairs if " " not in left and " " not in right]


def _surrounding_tokens(post_processor: Any) -> tuple[str | None, str | None]:
    for step in steps_of(post_processor):
        if step["type"] == "TemplateProcessing":
            names = [part.get("SpecialToken", {}).get("id") for part in step["single"]]
            return names[0], names[-1]
    return None, None
