"""llama.cpp's decode state, and batches through it."""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from ctypes import c_int32, c_void_p
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from gguf import GGMLQuantizationType

from ..options.hardware import BATCH_SIZE
from ..report import LlamaError
from ..system.interrupt import deferred_interrupt
from .libllama import CapturedLog, OutOfMemoryError, backend, ggml
from .memory import CacheFullError, Memory
from .model import Model
from .observer import GraphCallback
from .threads import ThreadPool

_NO_ROOM, _NO_MEMORY = 1, -2
OVERLAPPING_BATCHES = 4
"""Several GPUs that hold a whole model work on so many micro-batches of a prompt at once."""
FLASH_ATTENTION = {None: -1, False: 0, True: 1}  # llama_flash_attn_type
_INTERRUPTIBLE_BATCH = 16  # polling for Ctrl-C calls Python at every graph node
_QUICK_EMBEDDING = 20 << 30  # tokens times bytes of weights: about a fifth of a second
_LARGE_BATCH = 128
_COMPUTE_SIZE = re.compile(r"(?:CPU|Host) compute buffer size = +([\d.]+) MiB")
_CACHED_LAYER = re.compile(r"layer +(\d+): dev =")
_CACHE_SIZE = re.compile(r": size = +([\d.]+) MiB \(")


class BatchToken(NamedTuple):
    """One token of a batch."""

    slot: int
    position: int
    token: int
    wants_logits: bool


class Context:
    """A llama.cpp context: a cache of tokens, and the buffers to decode a batch."""

    def __init__(
        self,
        model: Model,
        size: int,
        threads: int,
        *,
        slots: int = 1,
        outputs: int | None = None,
        exact: bool = False,
        observer: GraphCallback | None = None,
        rollback: int = 0,
        is_storable: bool = False,
        drafts_for: "Context | None" = None,
        pooling: int = 0,
    ) -> None:
        """`slots` sequences share `size` tokens. `exact` is for comparing logits.

        `outputs` is the most entries of a batch that may want logits. A GPU keeps room for them.
        `rollback` is the most guesses that a recurrent state must be able to give back.
        With `pooling`, which is llama.cpp's number for a kind, it makes embeddings.
        """
        self.model, self.size, self.slots, self.threads = model, size, slots, threads
        self._settings = {"exact": exact, "is_storable": is_storable}
        is_mtp = drafts_for is not None and model.has_mtp
        scratch, slots = slots, slots + (is_storable and not model.needs_snapshots)
        self._api = api = backend()
        parameters = api.llama_context_default_params()
        hardware = model.hardware
        # llama.cpp aborts unless a batch has room for a token of each sequence.
        parameters.n_ctx = max(size, slots)
        parameters.kv_unified = True
        parameters.n_seq_max = slots
        parameters.n_ubatch = max(hardware.ubatch_size or BATCH_SIZE, slots)
        batches = OVERLAPPING_BATCHES if outputs and model.is_pipelined else 1
        parameters.n_batch = max(hardware.batch_size or batches * parameters.n_ubatch, slots)
        parameters.n_outputs_max = min(max(outputs, slots), parameters.n_batch) if outputs else 0
        parameters.n_threads = parameters.n_threads_batch = threads
        parameters.swa_full = drafts_for is not None  # a drafter is trimmed to any length
        parameters.n_rs_seq = max(min(rollback, parameters.n_ubatch - 2, parameters.n_batch - 2), 0)
        if drafts_for and is_mtp:
            parameters.ctx_type = api.LLAMA_CONTEXT_TYPE_MTP
            parameters.ctx_other = drafts_for.pointer
        parameters.type_k = GGMLQuantizationType[hardware.cache_type_k.upper()]
        parameters.type_v = GGMLQuantizationType[hardware.cache_type_v.upper()]
        parameters.flash_attn_type = FLASH_ATTENTION[hardware.flash_attention]
        if pooling:
            parameters.embeddings, parameters.pooling_type = True, pooling
        if not drafts_for:
            parameters.moe_cache_size = hardware.moe_cache_mib << 20
            parameters.moe_cache_cpu_share = hardware.moe_cache_cpu_share
        self._observer, experts = observer, model.expert_cache
        if watcher := experts or observer:  # the cache passes each node on to the observer
            parameters.cb_eval = ctypes.cast(watcher.callback, api.ggml_backend_sched_eval_callback)
            parameters.cb_eval_user_data = experts and experts.pointer
        if exact:
            parameters.type_k = parameters.type_v = api.GGML_TYPE_F32
            parameters.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        with CapturedLog() as log, deferred_interrupt():
            self.pointer: Any = api.llama_init_from_model(model.pointer, parameters)
        if not self.pointer and log.ran_out_of_memory:
            raise self._no_memory(f"a context of {size:,} tokens", log.cause)
        if not self.pointer:
            raise LlamaError(f"llama.cpp cannot make a context for {model.path}: {log.cause}.")
        self._owns_threads = drafts_for is None
        self._thread_pool: ThreadPool = (
            drafts_for._thread_pool if drafts_for else ThreadPool(threads)
        )
        self._thread_pool.attach(self.pointer)
        if drafts_for and is_mtp:  # the layer needs the model's every row, and its own outputs'
            api.llama_set_embeddings_nextn(drafts_for.pointer, True, False)
            api.llama_set_embeddings_nextn(self.pointer, True, True)
        self.cache_by_layer = _cache_by_layer(log.lines)
        """In MiB, for each layer that has a cache or a recurrent state."""
        self._compute = sum(map(float, _COMPUTE_SIZE.findall("".join(log.lines)))) * 2**20
        self.batch_size: int = api.llama_n_batch(self.pointer)
        self.outputs: int = parameters.n_outputs_max or self.batch_size
        quick = _QUICK_EMBEDDING // max(model.weight_bytes, 1) if pooling else 0
        self._interruptible_batch = max(quick, _INTERRUPTIBLE_BATCH)
        self._last_outputs = 0
        self._batch = api.llama_batch_ext_init(self.pointer)
        self.memory = Memory(model, self.pointer, scratch)
        self._logits_address = ggml("llama_get_logits_ith", c_void_p, c_void_p, c_int32)
        self.is_stopping = False
        """Any thread may set this, to make a long batch fail at once."""

    def for_drafts(self, small: Model | None = None) -> "Context":
        """Make a context like this one for a draft model, or else for this model's MTP layer."""
        options: dict[str, Any] = {"slots": self.slots, "outputs": self.slots, **self._settings}
        return Context(small or self.model, self.size, self.threads, drafts_for=self, **options)

    def use_adapters(self, scaled: Sequence[tuple[Any, float]]) -> None:
        """Apply LoRA adapters. Each is from `Model.load_adapter`, and has a scale."""
        array = self._api.llama_adapter_lora_p_ctypes * len(scaled)
        adapters = array(*(adapter for adapter, _ in scaled))
        scales = (ctypes.c_float * len(scaled))(*(scale for _, scale in scaled))
        self._api.llama_set_adapters_lora(self.pointer, adapters, len(scaled), scales)

    def close(self) -> None:
        if self.pointer:
            self._api.llama_batch_ext_free(self._batch)
            self._api.llama_free(self.pointer)
            self.pointer = None
            if self._owns_threads:
                self._thread_pool.close()

    def decode(
        self,
        entries: Sequence[BatchToken],
        hidden: Sequence[np.ndarray] = (),
        *,
        may_prefer: bool = False,
    ) -> None:
        """Run a batch of tokens. An MTP layer also takes a hidden state for each entry.

        With `may_prefer`, --prefer-cached-experts applies to it.
        """
        api, batch, outputs = self._api, self._batch, 0
        api.llama_batch_ext_clear(batch)
        for slot, position, token, wants_logits in entries:
            index = api.llama_batch_ext_add_token(batch, slot, token)
            if index < 0:
                raise LlamaError(f"llama.cpp refused token {token} of {self.model.path}.")
            api.llama_batch_ext_set_pos(batch, index, c_int32(position))
            if wants_logits:
                api.llama_batch_ext_set_output_logits(batch, index, True)
                outputs += 1
        for index, row in enumerate(hidden):
            api.llama_batch_ext_set_embd_state(batch, index, self._embedding(row))
        if outputs > self.outputs:  # llama.cpp would end the process
            raise ValueError(f"{outputs} entries want logits, and only {self.outputs} may")
        self._run(len(entries), outputs, may_prefer)

    def decode_rows(self, slot: int, rows: np.ndarray, positions: np.ndarray) -> None:
        """Read embeddings in the place of tokens. Each has four coordinates, as int32."""
        api, batch = self._api, self._batch
        api.llama_batch_ext_clear(batch)
        for row, place in zip(rows, positions, strict=True):
            index = api.llama_batch_ext_add_embd(batch, slot, self._embedding(row))
            api.llama_batch_ext_set_pos(batch, index, place.ctypes.data_as(ctypes.POINTER(c_int32)))
        self._run(len(rows), 0)

    def _embedding(self, row: np.ndarray) -> Any:
        return self._api.llama_embd(row.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, row.size)

    def _run(self, size: int, outputs: int, may_prefer: bool = False) -> None:
        with CapturedLog() as log, self._reading_experts(size, may_prefer):
            long = size >= self._interruptible_batch
            status = self._process_interruptibly() if long else self._process()
        if self.model.workers.devices:  # the results of a lost worker are zeros
            self._api.llama_synchronize(self.pointer)
            self.model.workers.require_alive()
        if self._observer:
            self._observer.raise_failure()
        if status == _NO_ROOM:
            raise CacheFullError(f"The cache of {self.size:,} tokens has no room left.")
        if status == _NO_MEMORY:
            raise self._no_memory(f"a batch of {size:,} tokens", log.cause)
        if status != 0:
            raise LlamaError(f"llama.cpp failed to run {self.model.path}: {log.cause}.")
        self._last_outputs = outputs

    def _reading_experts(self, size: int, may_prefer: bool) -> AbstractContextManager[None]:
        if not (experts := self.model.expert_cache):
            return nullcontext()
        observer = self._observer and self._observer.callback
        # The system gives a buffer its memory only when a batch first uses that part.
        share = size / self.batch_size if size >= _LARGE_BATCH else 0
        return experts.batch(observer, may_prefer=may_prefer, reserved=int(share * self._compute))

    def has_finite_logits(self) -> bool:
        """False if the model's values became NaN or infinite for any output of the last batch."""
        if not (rows := self._last_outputs):
            return True
        address = ggml("llama_get_logits", c_void_p, c_void_p)(self.pointer)
        logits = _floats(address, rows * self.model.vocab_size).reshape(rows, -1)
        highest = np.maximum.reduce(logits, axis=1).tolist()
        if self.model.hides_nan and 0 in highest and not logits.any(axis=1).all():
            return False
        return all(map(math.isfinite, highest))

    def logits(self, index: int) -> np.ndarray:
        """Return a copy of the logits for one entry of the last batch."""
        return self.logits_view(index).copy()

    def logits_view(self, index: int) -> np.ndarray:
        """Return one entry's logits in llama.cpp's own memory, valid until the next batch."""
        if not (address := self._logits_address(self.pointer, index)):
            raise LlamaError(f"llama.cpp has no logits for entry {index} of the last batch.")
        return _floats(address, self.model.vocab_size)

    def pooled(self, slot: int) -> np.ndarray:
        """Return a copy of the embedding of one sequence of the last batch."""
        read = ggml("llama_get_embeddings_seq", c_void_p, c_void_p, c_int32)
        if not (address := read(self.pointer, slot)):
            raise LlamaError(f"llama.cpp gives no embedding for {self.model.path}.")
        return np.frombuffer(ctypes.string_at(address, 4 * self.model.hidden_size), np.float32)

    def hidden_state(self, index: int) -> np.ndarray:
        """Return a copy of what the MTP layer reads, for one entry of the last batch."""
        address = ggml("llama_get_embeddings_nextn_ith", c_void_p, c_void_p, c_int32)
        row = ctypes.string_at(address(self.pointer, index), 4 * self.model.hidden_size)
        return np.frombuffer(row, np.float32)

    def _no_memory(self, what: str, cause: str) -> OutOfMemoryError:
        remedy = "Lower -c or -ub, or halve the cache with -ctk q8_0 -ctv q8_0"
        if self.model.uses_gpu:
            remedy += ", or keep more on the CPU with --n-cpu-moe or -ngl"
        return OutOfMemoryError(f"There is no memory for {what}: {cause}.", f"{remedy}.")

    def _process(self) -> int:
        api = self._api
        return api.llama_process(self.pointer, api.LLAMA_PROCESS_TYPE_DECODE, self._batch)

    def _process_interruptibly(self) -> int:
        api = self._api
        with deferred_interrupt() as interrupted:
            should_abort = api.ggml_abort_callback(lambda _: bool(interrupted) or self.is_stopping)
            api.llama_set_abort_callback(self.pointer, should_abort, None)
            try:
                status = self._process()
                api.llama_synchronize(self.pointer)  # a GPU is still at work, and this is timed
                return status
            finally:
                api.llama_set_abort_callback(self.pointer, api.ggml_abort_callback(), None)


def _cache_by_layer(log: Sequence[str]) -> Counter[int]:
    """A model may have several caches. Each logs its layers, and then its size."""
    sizes, layers = Counter[int](), []
    for line in log:
        layers += map(int, _CACHED_LAYER.findall(line))
        if size := _CACHE_SIZE.search(line):
            sizes.update({layer: float(size[1]) / len(layers) for layer in layers})
            layers = []
    return sizes


@lru_cache(maxsize=64)
def _floats(address: int, count: int) -> np.ndarray:
    """llama.cpp writes its logits to the same few places, and a new view would cost 20 µs."""
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))
