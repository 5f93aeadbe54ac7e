"""Conversations on the disk, so that the cache survives a restart.

A conversation is a chain of blocks. Each is an entry in the group that the block before it names,
so a prefix that conversations share is stored once, and a turn adds only its own tokens. A state
that cannot be cut, as a recurrent one, is a single block, with snapshots to go back to.
"""

import json
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache
from gguf import Keys

from ..model.model_file import ModelFile
from ..native.context import Context
from ..native.libllama import llama_version
from ..storage.disk.cache import VERSION, DiskCache, Part, digest
from ..storage.gguf.header import aligned
from .drafts import Drafter
from .slot import Slot, StateSnapshot
from .tokens import Tokens, before_image, past_image, position_at, shared_length, token_array

BLOCK_TOKENS = 256
LEAST_STORED = 32
_SAMPLE_BYTES = 4096
_CONTEXT_STEP = 256  # llama.cpp rounds a context up to this
_MAX_HEAD_TOKENS = 4 << 20
_USUAL_BYTES_PER_SECOND = 500e6
_TIMED_BYTES = 4 << 20  # a smaller read shows only its overhead


def state_identity(
    file: ModelFile, context: Context, adapters: Sequence[tuple[ModelFile, float]] = ()
) -> str:
    """Digest all that a state depends on. llama.cpp would accept any other model's."""
    hardware = context.model.hardware
    types = (hardware.cache_type_k.lower(), hardware.cache_type_v.lower())
    settings = (VERSION, llama_version(), types, hardware.flash_attention, file_identity(file))
    scaled = [(file_identity(adapter), scale) for adapter, scale in adapters]
    routing = ["cached experts preferred"] * hardware.prefer_cached_experts
    return digest(repr((*settings, *scaled, *routing, *_rope_choice(file, context.size))).encode())


def _rope_choice(file: ModelFile, size: int) -> list[bool]:
    """A LongRoPE model rotates every key by other factors if the context is past its original."""
    if not any(name.endswith("rope_factors_long.weight") for name in file.tensors):
        return []
    original = file.integer(Keys.Rope.SCALING_ORIG_CTX_LEN) or file.integer(Keys.LLM.CONTEXT_LENGTH)
    return [aligned(size, _CONTEXT_STEP) > (original or 0)]


def file_identity(file: ModelFile) -> str:
    """Digest a model's headers, and a sample of each tensor."""
    # The files' sizes and times are not enough: some systems give every file the same time.
    headers = (shard.file.read(0, shard.header.data_start) for shard in file.shards)
    samples = (
        t.shard.file.read(t.start + t.size // 2, min(t.size // 2, _SAMPLE_BYTES))
        for t in file.tensors.values()
    )
    return digest(file.fingerprint.encode(), *headers, *samples)


class _Head(NamedTuple):
    """The small parts of an entry, which say what it holds."""

    tokens: Tokens
    snapshots: list[tuple[int, bool]]
    """Each one's length, and whether it is a landmark."""


class Block(NamedTuple):
    """A stored block that a prompt begins with, or goes on with."""

    name: str
    tokens: Tokens
    usable: range
    """The positions that it can give this prompt."""


class StateStore:
    """Copies slots to the disk and back. Only the engine's thread may use it."""

    def __init__(self, disk: DiskCache, identity: str, context: Context, drafter: Drafter) -> None:
        self.disk, self._root = disk, identity
        self._memory, self._drafter = context.memory, drafter
        self.is_whole = context.model.needs_snapshots
        """True if a conversation is one block, which each turn writes anew."""
        self._heads: LRUCache[str, _Head] = LRUCache(_MAX_HEAD_TOKENS, lambda h: len(h.tokens))
        self._bytes_per_second = _USUAL_BYTES_PER_SECOND

    def saving(self, slot: Slot) -> Iterator[None]:
        """Store the blocks that are not there yet, and pause after each."""
        length = before_image(slot.tokens, len(slot.tokens))
        # An interrupted step may have left more in the slot than can be taken back.
        if self.is_whole and not (
            length == len(slot.tokens) and self._memory.rewind(slot.id, slot.position(length))
        ):
            return
        end, group, uses, now = 0, self._root, {}, time.time_ns()
        while (start := end) < length:
            end = min(self._block_end(slot.tokens, start), length)
            tokens = slot.tokens[start:end]
            name = f"{group}/{digest(group.encode(), tokens.tobytes())}"
            # A chain's end must be evicted before its beginning.
            uses[name] = now - 1000 * len(uses)
            if not self.disk.has(name):
                parts = self._parts(slot, range(start, end))
                self.disk.write(name, parts, uses[name], self._beginnings_of(tokens, group))
                yield
            group = name.partition("/")[2]
        self.disk.touch(uses)

    def blocks(self, prompt: Tokens) -> list[Block]:
        """Return the chain that holds the longest prefix, short of the prompt's last token."""
        chain, group, start = [], self._root, 0
        while True:
            rest = prompt[start : min(self._block_end(prompt, start), len(prompt) - 1)]
            found = (
                Block(name, head.tokens, range(start, start + self._usable(head, rest)))
                for name, head in self._heads_in(group)
            )
            best = max(found, key=lambda block: len(block.usable), default=None)
            if not (best and best.usable):
                return chain
            chain.append(best)
            if len(best.usable) < len(best.tokens):
                return chain
            group, start = best.name.partition("/")[2], best.usable.stop

    def seconds_to_load(self, blocks: list[Block]) -> float:
        return sum(self.disk.size_of(block.name) for block in blocks) / self._bytes_per_second

    def read(self, block: Block) -> list[bytes] | None:
        """Read a block's parts, and learn the disk's speed. None if it is gone or damaged."""
        started = time.perf_counter()
        parts = self.disk.read(block.name)
        if (size := sum(map(len, parts or ()))) > _TIMED_BYTES:
            rate = size / (time.perf_counter() - started)
            self._bytes_per_second = (self._bytes_per_second + rate) / 2
        return parts

    def load(self, slot: Slot, block: Block, parts: list[bytes]) -> bool:
        """Add a block to a slot that reaches into it. A whole one needs an empty slot."""
        (tokens, snapshots), (state, draft, *states) = _head(parts), parts[2:]
        start = block.usable.start
        span = range(len(slot.tokens), len(tokens) if self.is_whole else block.usable.stop)
        added = tokens[span.start - start : span.stop - start]
        first = slot.position(span.start)
        positions = range(first, first + position_at(added, len(added)))
        if not self._memory.load(slot.id, state, positions):
            self.disk.remove(block.name)
            return False
        self._drafter.load(slot.id, draft, span)
        slot.tokens += added
        pairs = zip(snapshots, states, strict=True)
        slot.snapshots = [StateSnapshot(length, each, is_mark) for (length, is_mark), each in pairs]
        return True

    def _block_end(self, tokens: Tokens, start: int) -> int:
        return len(tokens) if self.is_whole else past_image(tokens, start + BLOCK_TOKENS)

    def _parts(self, slot: Slot, span: range) -> list[Part]:
        # The system prompt's, the start of the user's turn, and the last prompt's.
        landmarks = [each for each in slot.snapshots if each.is_landmark]
        snapshots = sorted({*slot.snapshots[:1], *landmarks[-1:], *slot.snapshots[-1:]})
        return [
            slot.tokens[span.start : span.stop].tobytes(),
            json.dumps([(each.length, each.is_landmark) for each in snapshots]).encode(),
            self._memory.save(slot.id, range(slot.position(span.start), slot.position(span.stop))),
            self._drafter.save(slot.id, span),
            *(each.state for each in snapshots),
        ]

    def _usable(self, head: _Head, prompt: Tokens) -> int:
        shared = before_image(prompt, shared_length(head.tokens, prompt))
        if not self.is_whole or shared == len(head.tokens):
            return shared
        return max((length for length, _ in head.snapshots if length <= shared), default=0)

    def _beginnings_of(self, tokens: Tokens, group: str) -> list[str]:
        """Name the entries that a new one makes needless."""
        heads = self._heads_in(group)
        return [n for n, (held, _) in heads if held != tokens and held == tokens[: len(held)]]

    def _heads_in(self, group: str) -> Iterator[tuple[str, _Head]]:
        for name in self.disk.names(group):
            if name not in self._heads and (parts := self.disk.read(name, 2)):
                self._heads[name] = _head(parts)
            if head := self._heads.get(name):
                yield name, head


def _head(parts: list[bytes]) -> _Head:
    (tokens := token_array()).frombytes(parts[0])
    return _Head(tokens, json.loads(parts[1]))
