"""The verb `diff`."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from gguf import Keys

from ..model.model_file import ModelFile
from ..model.shards import StoredTensor
from ..report import Advance, Reporter, excerpt, some_of
from ..storage.gguf.header import Typed
from ..storage.gguf.types import type_name
from .inspection import open_described
from .values import Change, changes_between

_KEYS = Keys.Tokenizer
_VOCABULARY = (_KEYS.LIST, _KEYS.TOKEN_TYPE, _KEYS.SCORES, _KEYS.MERGES)
_PIECE = 4 << 20
_MAX_LINES = 5000  # difflib can take quadratic time


@dataclass(frozen=True)
class Difference:
    """One key or tensor in which two GGUFs differ."""

    section: str
    """One of metadata, vocabulary, template and tensors."""
    name: str
    a: str | None
    """A short description of the value in the first file, or None if it is absent."""
    b: str | None
    detail: str | None = None


@dataclass(frozen=True)
class Comparison:
    """The result of `diff`: the differences, and what was not compared."""

    differences: tuple[Difference, ...]
    unchecked: tuple[str, ...]


def diff(
    a: str | Path, b: str | Path, *, headers_only: bool = False, reporter: Reporter | None = None
) -> Comparison:
    """Compare two GGUFs, local or on the Hub. How each is split into shards is ignored."""
    reporter = reporter or Reporter()
    one, other = (open_described(file, None, reporter) for file in (a, b))
    before, after = one.metadata, other.metadata
    differences = [
        _of_key(change, before.get(change.key), after.get(change.key))
        for change in changes_between(before, after)
    ]
    differences.sort(key=lambda found: ("metadata", "vocabulary", "template").index(found.section))
    compares_bytes = one.is_local and other.is_local and not headers_only
    differences += _of_tensors(one, other, compares_bytes, reporter)
    return Comparison(tuple(differences), () if compares_bytes else ("the tensors' bytes.",))


def _of_key(change: Change, old: Typed | None, new: Typed | None) -> Difference:
    section = "vocabulary" if change.key in _VOCABULARY else "metadata"
    section = "template" if change.key.startswith(_KEYS.CHAT_TEMPLATE) else section
    detail = None
    match old and old.value, new and new.value:
        case str(one), str(other) if section == "template" or "\n" in one + other:
            a, b = (text.split("\n")[:_MAX_LINES] for text in (one, other))
            detail = "\n".join(list(difflib.unified_diff(a, b, lineterm="", n=1))[2:])
        case list(one), list(other) if section == "vocabulary" or change.before == change.after:
            pairs = [
                (n, *pair) for n, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1]
            ]
            told = [f"{n}: {excerpt(x)} → {excerpt(y)}" for n, x, y in pairs[:5]]
            detail = f"{len(pairs):,} differ, first at {some_of(told)}" if pairs else None
        case str(one), str(other) if change.before == change.after:
            detail = f"-{one}\n+{other}"
    return Difference(section, change.key, change.before, change.after, detail)


def _of_tensors(
    one: ModelFile, other: ModelFile, compares_bytes: bool, reporter: Reporter
) -> Iterator[Difference]:
    alike = []
    for name in {**one.tensors, **other.tensors}:
        a, b = (_described(model.tensors.get(name)) for model in (one, other))
        if a != b:
            yield Difference("tensors", name, a, b)
        elif compares_bytes:
            alike.append((name, a))
    total = sum(one.tensors[name].size for name, _ in alike)
    with reporter.progress("Comparing the tensors", total) as advance:
        for name, described in alike:
            if not _same_bytes(one.tensors[name], other.tensors[name], advance):
                yield Difference("tensors", name, described, described, "the bytes differ")


def _described(tensor: StoredTensor | None) -> str | None:
    return tensor and f"{type_name(tensor.info.type)} {list(tensor.info.shape)}"


def _same_bytes(one: StoredTensor, other: StoredTensor, advance: Advance) -> bool:
    size = min(one.size, other.size)
    for done in range(0, size, _PIECE):
        length = min(_PIECE, size - done)
        a, b = (
            t.shard.file.read(t.start + done, length) if t.start < t.shard.header.file_size else b""
            for t in (one, other)
        )
        if a != b or len(a) < length:  # the rest of a truncated file cannot differ
            advance(size - done)
            return a == b
        advance(length)
    return True
