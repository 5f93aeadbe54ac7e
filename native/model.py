"""A GGUF loaded into llama.cpp: its weights and its tokenizer."""

import ctypes
import os
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..options.hardware import DEFAULT_HARDWARE, Hardware
from ..report import Advance, LlamaError
from ..system.interrupt import deferred_interrupt
from .experts import DiskExperts, ExpertCache
from .libllama import CapturedLog, OutOfMemoryError, backend, llama
from .overlay import Overlay, load_model
from .parameters import Override, set_placement
from .rpc.workers import Workers
from .unread import UnreadWeights

ALL_LAYERS = -1
_LAYER_PLACED = re.compile(r"layer +(\d+) assigned to device ([^,]+),")
_UNUSED = re.compile(r"has unused tensor (\S+)")
_K_TYPE = re.compile(r"- type +(\w+_K|[it]q\w+): ")
_BUFFER = re.compile(r"(\S+) model buffer size = +([\d.]+) MiB")


class Model:
    """A model in llama.cpp. Call `close` to free it."""

    def __init__(
        self,
        path: Path,
        *,
        overlay: Overlay | None = None,
        gpu_layers: int = ALL_LAYERS,
        hardware: Hardware = DEFAULT_HARDWARE,
        vocab_only: bool = False,
        is_dry: bool = False,
        mtp: bool = False,
        is_weightless: bool = False,
        experts: DiskExperts | None = None,
        has_cpu_experts: bool = False,
        advance: Advance = lambda amount: None,
    ) -> None:
        """A dry model reads no weight. It and its contexts only work out their buffers' sizes.

        A weightless one reads none either, and its contexts can build graphs. With `experts`,
        those stay on the disk, and the other weights are read into memory.
        """
        self.path, self.hardware = path, hardware
        self.pointer = self.expert_cache = None
        self.has_cpu_experts, self.has_mtp = has_cpu_experts, mtp
        self._api = api = llama() if vocab_only else backend()
        parameters = api.llama_model_default_params()
        parameters.n_gpu_layers = gpu_layers
        parameters.vocab_only, parameters.load_mtp = vocab_only, mtp
        patterns = ["."] if is_weightless else experts.patterns if experts else []
        self.unread = unread = UnreadWeights() if patterns else None
        first = [Override(each.encode(), unread.buffer_type) for each in patterns if unread]
        self.workers = workers = Workers(hardware.rpc if gpu_layers and not vocab_only else ())
        with workers.closed_on_error():
            self._kept_alive = (
                [] if vocab_only else set_placement(api, parameters, hardware, workers, first)
            )
        if is_dry or unread:
            parameters.no_alloc, parameters.load_mode = is_dry, api.LLAMA_LOAD_MODE_NONE
        size, reported = path.stat().st_size, 0

        with workers.closed_on_error(), CapturedLog() as log, deferred_interrupt() as interrupted:

            def on_progress(fraction: float, _user_data: object) -> bool:
                nonlocal reported
                advance(int(fraction * size) - reported)
                reported = int(fraction * size)
                return not (interrupted or workers.failure)

            parameters.progress_callback = api.llama_progress_callback(on_progress)
            self.pointer = load_model(api, path, overlay, parameters)
        if not self.pointer:
            workers.close()
            workers.require_alive()
        if not self.pointer and log.ran_out_of_memory:
            remedy = (
                "Leave out --no-mmap, or use a smaller type."
                if "CPU" in "".join(log.errors)
                else "Keep more on the CPU with --n-cpu-moe or a lower -ngl, or give no such flag "
                "and it is placed to fit."
            )
            raise OutOfMemoryError(f"There is no memory for {path}: {log.cause}.", remedy)
        if not self.pointer:
            raise LlamaError(f"llama.cpp cannot load {path}: {log.cause}.")

        text = "".join(log.lines)
        self.unused_tensors: list[str] = _UNUSED.findall(text)
        """Those that llama.cpp skips, such as an MTP layer's."""
        self.hides_nan = bool(_K_TYPE.search(text))
        """True if it has K or IQ types, whose CPU kernels read a NaN input as zero."""
        placed = dict(_LAYER_PLACED.findall(text))
        self.layers_by_device = Counter(map(workers.our_name, placed.values()))
        """How many layers each device holds. llama.cpp counts the output as a layer."""
        self._vocab = api.llama_model_get_vocab(self.pointer)
        self.vocab_size: int = api.llama_vocab_n_tokens(self._vocab)
        self.input_size: int = api.llama_model_n_embd_inp(self.pointer)
        self.hidden_size: int = api.llama_model_n_embd_out(self.pointer)
        self.trained_context: int = api.llama_model_n_ctx_train(self.pointer)
        self.window: int = api.llama_model_n_swa(self.pointer)
        """The size of the sliding window in tokens, or 0 if there is none."""
        is_hybrid = api.llama_model_is_hybrid(self.pointer)
        self.is_recurrent: bool = is_hybrid or api.llama_model_is_recurrent(self.pointer)
        """True if any layer keeps a recurrent state."""
        self.weight_bytes: int = api.llama_model_size(self.pointer)
        buffers = _BUFFER.findall(text)
        on_gpus = sum(float(size) for name, size in buffers if not re.search("CPU|Host|AMX", name))
        self.cpu_bytes = max(self.weight_bytes - int(on_gpus * 2**20), 0)
        if unread:
            unread.restore_names()
        if unread and experts:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self.expert_cache = ExpertCache(experts, unread.addresses)
                on_failure.pop_all()

    @property
    def uses_gpu(self) -> bool:
        """True if a GPU of this machine holds any layer."""
        return bool(set(self.layers_by_device) - {"CPU", *self.workers.devices})

    @property
    def offloaded_share(self) -> float:
        """The share of its weights that is not in main memory."""
        return 1 - self.cpu_bytes / max(self.weight_bytes, 1)

    @property
    def is_pipelined(self) -> bool:
        """True if several GPUs hold all of its layers, and so can overlap on a prompt."""
        places = self.layers_by_device
        return len(places) > 1 and "CPU" not in places and not self.hardware.overrides

    @property
    def uploads_experts(self) -> bool:
        """True if a GPU copies experts from the CPU for each large batch."""
        return self.uses_gpu and self.has_cpu_experts

    @property
    def needs_snapshots(self) -> bool:
        """True if the cache cannot be rewound to an earlier token without a snapshot."""
        return self.is_recurrent or self.window > 0

    def close(self) -> None:
        if self.expert_cache:
            self.expert_cache.close()
        if self.pointer:
            self._api.llama_model_free(self.pointer)
            self.pointer = None
            self.workers.close()

    def load_adapter(self, path: Path) -> Any:
        """Load a LoRA adapter for `Context.use_adapters`. It is freed with the model."""
        with CapturedLog() as log, deferred_interrupt():
            adapter = self._api.llama_adapter_lora_init(self.pointer, os.fsencode(path))
        if not adapter:
            raise LlamaError(f"llama.cpp cannot apply {path} to {self.path}: {log.cause}.")
        return adapter

    def tokenize(self, text: str, *, framed: bool = False) -> list[int]:
        """Encode plain text. A control token's spelling stays text.

        Only with `framed` are the tokens added that the vocabulary puts around a text.
        """
        data = text.encode(errors="replace")
        room = len(data) + 4  # a token a byte at worst, and SentencePiece's leading space
        while True:
            ids = (ctypes.c_int32 * room)()
            count = self._api.llama_tokenize(self._vocab, data, len(data), ids, room, framed, False)
            if count >= 0:
                return ids[:count]
            room = -count

    def piece(self, token: int) -> bytes:
        """Return a token's bytes, which may begin or end inside a character."""
        if token < 0:  # an image's row
            return b""
        room = 64
        while True:
            buffer = ctypes.create_string_buffer(room)
            size = self._api.llama_token_to_piece(self._vocab, token, buffer, room, 0, True)
            if size >= 0:
                return buffer.raw[:size]
            room = -size

    def ends_generation(self, token: int) -> bool:
        """True if llama.cpp itself would stop on this token."""
        return self._api.llama_vocab_is_eog(self._vocab, token)

    @property
    def added_bos(self) -> int | None:
        """The token that this vocabulary puts before any text, if it has one."""
        bos = self._api.llama_vocab_bos(self._vocab)
        return bos if bos >= 0 and self._api.llama_vocab_get_add_bos(self._vocab) else None
