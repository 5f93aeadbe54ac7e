"""llama.cpp's decode state: the cache, and batches through it."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..report import GlmtoolError
from .interrupt import deferred_interrupt
from .library import backend, captured_log
from .model import Model

BATCH_SIZE = 512
_INTERRUPTIBLE_BATCH = 16  # polling for Ctrl-C calls Python at every graph node


class Entry(NamedTuple):
    """One token of a batch."""

    slot: int
    position: int
    token: int
    wants_logits: bool


class Context:
    def __init__(
        self, model: Model, size: int, threads: int, *, slots: int = 1, exact: bool = False
    ) -> None:
        """`size` tokens for each of `slots` sequences. `exact` is for comparing logits."""
        self.model, self.size, self.slots = model, size, slots
        self._api = api = backend()
        parameters = api.llama_context_default_params()
        parameters.n_ctx = size * slots
        parameters.n_seq_max = slots
        parameters.n_batch = parameters.n_ubatch = BATCH_SIZE
        parameters.n_threads = parameters.n_threads_batch = threads
        parameters.swa_full = True  # else trimming succeeds even when the window is gone
        if exact:
            parameters.type_k = parameters.type_v = api.GGML_TYPE_F32
            parameters.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        with captured_log() as log, deferred_interrupt():
            self.pointer = api.llama_init_from_model(model.pointer, parameters)
        if not self.pointer:
            raise GlmtoolError(
                f"llama.cpp cannot make a context of {size:,} tokens for {model.path}: "
                f"{log.cause}. Try a smaller -c, or fewer layers on the GPU with -ngl."
            )
        self.batch_size: int = api.llama_n_batch(self.pointer)
        self._batch = api.llama_batch_ext_init(self.pointer)

    def close(self) -> None:
        if self.pointer:
            self._api.llama_batch_ext_free(self._batch)
            self._api.llama_free(self.pointer)
            self.pointer = None

    def decode(self, entries: Sequence[Entry]) -> None:
        api, batch = self._api, self._batch
        api.llama_batch_ext_clear(batch)
        for slot, position, token, wants_logits in entries:
            index = api.llama_batch_ext_add_token(batch, slot, token)
            if index < 0:
                raise GlmtoolError(f"llama.cpp refused token {token} of {self.model.path}.")
            api.llama_batch_ext_set_pos(batch, index, ctypes.byref(ctypes.c_int32(position)))
            if wants_logits:
                api.llama_batch_ext_set_output_logits(batch, index, True)
        with captured_log() as log:
            long = len(entries) >= _INTERRUPTIBLE_BATCH
            status = self._process_interruptibly() if long else self._process()
        if status != 0:
            raise GlmtoolError(f"llama.cpp failed to run {self.model.path}: {log.cause}.")

    def logits(self, index: int) -> np.ndarray:
        """A copy of the logits for one entry of the last batch."""
        pointer = self._api.llama_get_logits_ith(self.pointer, index)
        return np.ctypeslib.as_array(pointer, (self.model.vocab_size,)).copy()

    def trim(self, slot: int, keep: int) -> int:
        """Drop all but a slot's first `keep` tokens. Returns how many are left."""
        memory = self._api.llama_get_memory(self.pointer)
        if self._api.llama_memory_seq_rm(memory, slot, keep, -1):
            return keep
        # A recurrent state cannot be wound back, only started again.
        self._api.llama_memory_seq_rm(memory, slot, -1, -1)
        return 0

    def _process(self) -> int:
        api = self._api
        return api.llama_process(self.pointer, api.LLAMA_PROCESS_TYPE_DECODE, self._batch)

    def _process_interruptibly(self) -> int:
        api = self._api
        with deferred_interrupt() as interrupted:
            should_abort = api.ggml_abort_callback(lambda _: bool(interrupted))
            api.llama_set_abort_callback(self.pointer, should_abort, None)
            try:
                return self._process()
            finally:
                api.llama_set_abort_callback(self.pointer, api.ggml_abort_callback(), None)
