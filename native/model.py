"""A GGUF loaded into llama.cpp: its weights and its tokenizer."""

import ctypes
import os
import re
from collections import Counter
from pathlib import Path

from ..report import Advance, GlmtoolError
from .interrupt import deferred_interrupt
from .library import backend, captured_log, llama

ALL_LAYERS = -1
_LAYER_PLACED = re.compile(r"layer +(\d+) assigned to device ([^,]+),")


class Model:
    def __init__(
        self,
        path: Path,
        *,
        gpu_layers: int = ALL_LAYERS,
        vocab_only: bool = False,
        advance: Advance = lambda amount: None,
    ) -> None:
        self.path = path
        self.pointer = None
        self._api = api = llama() if vocab_only else backend()
        parameters = api.llama_model_default_params()
        parameters.n_gpu_layers = gpu_layers
        parameters.vocab_only = vocab_only
        if gpu_layers == 0:
            # Given a device, llama.cpp runs large batches on it even with no layer there.
            self._no_devices = (ctypes.c_void_p * 1)()
            parameters.devices = ctypes.cast(self._no_devices, ctypes.c_void_p)
        size, reported = path.stat().st_size, 0

        with captured_log() as log, deferred_interrupt() as interrupted:

            def on_progress(fraction: float, _user_data: object) -> bool:
                nonlocal reported
                advance(int(fraction * size) - reported)
                reported = int(fraction * size)
                return not interrupted

            parameters.progress_callback = api.llama_progress_callback(on_progress)
            self.pointer = api.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.pointer:
            remedy = " Put fewer layers on the GPU with -ngl." if "alloc" in log.cause else ""
            raise GlmtoolError(f"llama.cpp cannot load {path}: {log.cause}.{remedy}")

        placed = dict(_LAYER_PLACED.findall("".join(log.lines)))
        self.layers_by_device = Counter(placed.values())
        """As llama.cpp counts them: the output is one more layer."""
        self._vocab = api.llama_model_get_vocab(self.pointer)
        self.vocab_size: int = api.llama_vocab_n_tokens(self._vocab)
        self.trained_context: int = api.llama_model_n_ctx_train(self.pointer)
        self.window: int = api.llama_model_n_swa(self.pointer)
        """Of its sliding-window layers. 0 if it has none."""
        self.is_recurrent: bool = api.llama_model_is_recurrent(
            self.pointer
        ) or api.llama_model_is_hybrid(self.pointer)
        """In some layers or in all."""
        self.weight_bytes: int = api.llama_model_size(self.pointer)

    @property
    def needs_checkpoints(self) -> bool:
        """Its cache forgets what it would need to go back to an earlier token."""
        return self.is_recurrent or self.window > 0

    def close(self) -> None:
        if self.pointer:
            self._api.llama_model_free(self.pointer)
            self.pointer = None

    def tokenize(self, text: str) -> list[int]:
        """The ids of plain text: no BOS is added, and a control token's spelling stays text."""
        data = text.encode(errors="replace")
        room = len(data) + 4  # a token a byte at worst, and SentencePiece's leading space
        while True:
            ids = (ctypes.c_int32 * room)()
            count = self._api.llama_tokenize(self._vocab, data, len(data), ids, room, False, False)
            if count >= 0:
                return ids[:count]
            room = -count

    def piece(self, token: int) -> bytes:
        """A token's bytes, which may begin or end inside a character."""
        room = 64
        while True:
            buffer = ctypes.create_string_buffer(room)
            size = self._api.llama_token_to_piece(self._vocab, token, buffer, room, 0, True)
            if size >= 0:
                return buffer.raw[:size]
            room = -size

    def ends_generation(self, token: int) -> bool:
        """Whether llama.cpp itself would stop on this token."""
        return self._api.llama_vocab_is_eog(self._vocab, token)

    @property
    def added_bos(self) -> int | None:
        """The token that this vocabulary puts before any text, if it has one."""
        bos = self._api.llama_vocab_bos(self._vocab)
        return bos if bos >= 0 and self._api.llama_vocab_get_add_bos(self._vocab) else None
