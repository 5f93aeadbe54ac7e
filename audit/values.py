"""Describe metadata values briefly, and list the differences between two sets of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import GGUFValueType

from ..report import excerpt
from ..storage.gguf.header import Typed

_SHORT_LIST = 8


@dataclass(frozen=True)
class Change:
    """A metadata key whose value was added, removed or changed."""

    key: str
    before: str | None
    """A short description of the value, or None if the key is absent."""
    after: str | None


def plain(entry: Typed) -> Any:
    """Return a value without its GGUF type.

    A 32-bit float comes back as it was written: 1e-05, not 9.999999747378752e-06.
    """
    if entry.type != GGUFValueType.FLOAT32:
        return entry.value
    shortest = np.asarray(entry.value, np.float32).astype(str).astype(float)
    return shortest.tolist()


def brief(entry: Typed) -> str:
    """Describe a value in a few words: a long list or text by its length."""
    if isinstance(entry.value, list) and len(entry.value) > _SHORT_LIST:
        return f"a list of {len(entry.value):,}"
    if isinstance(entry.value, str) and len(entry.value) > 80:
        return f"a text of {len(entry.value):,} characters"
    return excerpt(plain(entry), 120)


def changes_between(before: Mapping[str, Typed], after: Mapping[str, Typed]) -> list[Change]:
    """List the keys that were added, removed or changed."""
    changes = []
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if old and new and old.type != new.type:
            changes.append(Change(key, *(f"{brief(e)} ({e.type.name})" for e in (old, new))))
        elif not _same(old, new):
            changes.append(Change(key, old and brief(old), new and brief(new)))
    return changes


def first_difference(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the first index at which two sequences differ, or the shorter's length."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))


def _same(one: Typed | None, other: Typed | None) -> bool:
    if not (one and other):
        return False
    if one.encoded and other.encoded:  # as bytes, a NaN equals itself
        return one.encoded == other.encoded
    return plain(one) == plain(other)
