"""What llama.cpp's cache holds for each sequence: trim it, copy it, save it and load it."""

import ctypes
from typing import Any

import numpy as np

from ..report import GlmtoolError
from .libllama import CapturedLog, backend
from .model import Model

_BYTES = ctypes.POINTER(ctypes.c_uint8)
_WHOLE = 0  # llama_state_seq_flags
_NO_CELLS = "available cells"


class CacheFullError(GlmtoolError):
    """The replies in progress have filled the cache. Nothing of the batch was decoded."""

    code = "cache-full"


class Memory:
    """The cache of one context. A slot is one of its sequences."""

    def __init__(self, model: Model, context: Any, scratch: int) -> None:
        """`scratch` is a sequence that holds nothing, by way of which a span is saved or loaded."""
        self._model, self._context, self._scratch = model, context, scratch
        self._api = api = backend()
        self._memory = api.llama_get_memory(context)
        self.rollback: int = api.llama_n_rs_seq(context)
        """How many of the last batch's tokens a recurrent state can give back."""

    def can_trim(self, slot: int, keep: int) -> bool:
        """True if a slot can go on from `keep`. `trim` succeeds even when that window is gone."""
        if keep == 0 or not self._model.needs_snapshots:
            return True
        if self._model.is_recurrent:
            return self._api.llama_memory_seq_pos_max(self._memory, slot) == keep - 1
        first = self._api.llama_memory_seq_pos_min(self._memory, slot)
        return 0 <= first <= max(keep - self._model.window + 1, 0) and first < keep

    def trim(self, slot: int, keep: int) -> bool:
        """Drop all but a slot's first `keep` tokens. False if llama.cpp refuses."""
        return self._api.llama_memory_seq_rm(self._memory, slot, keep, -1)

    def rewind(self, slot: int, keep: int) -> bool:
        """Trim a slot, if it can go on from `keep` afterwards. False if it was not trimmed."""
        return self.can_trim(slot, keep) and self.trim(slot, keep)

    def wipe(self) -> None:
        """Empty every slot and zero the cells. Trimmed cells keep their data, even a NaN."""
        self._api.llama_memory_clear(self._memory, True)

    def copy(self, source: int, empty_slot: int) -> bool:
        """Copy a slot. The copy shares the source's cells, so it takes no room."""
        # A shared recurrent state cannot be rolled back, and loses a rollback that is pending.
        state = self.snapshot(source) if self._model.is_recurrent else None
        self._api.llama_memory_seq_cp(self._memory, source, empty_slot, -1, -1)
        return state is None or self.restore(empty_slot, state)

    def snapshot(self, slot: int) -> bytes:
        """Save what trimming cannot bring back: the recurrent state, or the sliding window."""
        return bytes(self._get(slot, self._api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY))

    def restore(self, slot: int, snapshot: bytes) -> bool:
        """Put a snapshot back into a slot. False if llama.cpp refuses."""
        return self._set(slot, snapshot, self._api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY)

    def save(self, slot: int, span: range) -> memoryview:
        """Save some positions. If the model needs snapshots, they must be all of the slot's."""
        if self._model.needs_snapshots:
            return self._get(slot, _WHOLE)
        self._share(slot, self._scratch, span)
        try:
            return self._get(self._scratch, _WHOLE)
        finally:
            self.trim(self._scratch, 0)

    def load(self, slot: int, state: bytes, span: range) -> bool:
        """Add those positions from what `save` gave. False if llama.cpp cannot read it."""
        target = slot if self._model.needs_snapshots else self._scratch
        with CapturedLog() as log:
            is_loaded = self._set(target, state, _WHOLE)
        if is_loaded and target != slot:
            self._share(target, slot, span)
        if not is_loaded or target != slot:
            self.trim(target, 0)
        if not is_loaded and _NO_CELLS in log.cause:
            raise CacheFullError("The cache has no room for a stored state.")
        return is_loaded

    def _share(self, source: int, slot: int, span: range) -> None:
        self._api.llama_memory_seq_cp(self._memory, source, slot, span.start, span.stop)

    def _get(self, slot: int, flags: int) -> memoryview:
        api, context = self._api, self._context
        state = np.empty(api.llama_state_seq_get_size_ext(context, slot, flags), np.uint8)
        data = state.ctypes.data_as(_BYTES)
        api.llama_state_seq_get_data_ext(context, data, state.size, slot, flags)
        self._model.workers.require_alive()  # or zeros would be stored as a conversation
        return state.data

    def _set(self, slot: int, state: bytes, flags: int) -> bool:
        data, size = ctypes.cast(ctypes.c_char_p(state), _BYTES), len(state)
        return self._api.llama_state_seq_set_data_ext(self._context, data, size, slot, flags) > 0
