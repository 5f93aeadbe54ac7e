"""libmtmd: lay an image out in a prompt, and encode it into rows that the model reads."""

import ctypes
import os
import re
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..report import InputError, LlamaError, SetupError, UnsupportedError
from ..system.interrupt import deferred_interrupt
from .breakdown import CppMap, map_items
from .context import FLASH_ATTENTION
from .libllama import CapturedLog, backend, ggml, on_log
from .model import Model
from .overlay import Overlay, projector_path

_GET_USAGE = "_Z21mtmd_get_memory_usagePKc19mtmd_context_params"  # it is exported only as C++
_TEXT = 0  # mtmd_input_chunk_type


@cache
def mtmd() -> Any:
    """Load libmtmd, and return the binding's ctypes layer for it."""
    backend()
    try:
        from llama_cpp import mtmd_cpp
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise SetupError(
            "This build of llama.cpp has no libmtmd, which reads images.",
            "To build it again, run `glmtool doctor --compile`.",
        ) from error
    mtmd_cpp.mtmd_log_set(on_log, ctypes.c_void_p())
    return mtmd_cpp


def measure_projector(path: str, max_rows: int | None) -> dict[str, Any]:
    """Answer `trial.try_projector`. A bad file can abort libmtmd, so call this in the worker."""
    try:
        api = mtmd()
    except SetupError as error:
        return {"unavailable": str(error)}
    parameters = api.mtmd_context_params_default()
    parameters.use_gpu, parameters.image_max_tokens = False, max_rows or -1
    usage = ctypes.CFUNCTYPE(_MemoryUsage, c_char_p, type(parameters))((_GET_USAGE, api._libmtmd))
    with CapturedLog() as log:
        found = usage(os.fsencode(path), parameters)
    if memory := sum(size for _, size in map_items(found.by_device, 2)):
        return {"memory": memory, "is_non_causal": found.is_non_causal}
    cause = re.sub(r"^(\w+: )+", "", log.cause)  # the functions that passed the error on
    return {"error": cause.replace(path, "the file")}


class _MemoryUsage(ctypes.Structure):
    """mtmd_memory_usage."""

    _fields_ = (("by_device", CppMap), ("max_rows", c_int), ("is_non_causal", c_bool))


def why_unsupported(*, sees: bool, attends_both_ways: bool) -> str | None:
    """Say why glmtool cannot run a projector that libmtmd loads, if so."""
    if attends_both_ways:
        return "its model attends both ways in an image"
    return None if sees else "it is not for images"


class Tile(NamedTuple):
    """A part of an image that is encoded alone. With M-RoPE it has fewer positions than rows."""

    rows: int
    positions: int


class Encoded(NamedTuple):
    """A tile as the model reads it."""

    rows: np.ndarray
    positions: np.ndarray
    """For each row, its four coordinates. A model without M-RoPE reads only the first."""


class Projector:
    """A vision encoder for one model. Any thread may lay out, and only one may encode."""

    def __init__(
        self,
        path: Path,
        model: Model,
        threads: int,
        max_rows: int | None,
        overlay: Overlay | None = None,
    ) -> None:
        self._api = api = mtmd()
        self._path, self._width = path, model.input_size
        parameters = api.mtmd_context_params_default()
        *_, device = model.layers_by_device  # the placement counts it beside the output layer
        parameters.use_gpu = model.uses_gpu
        if model.uses_gpu:
            parameters.device = ggml("ggml_backend_dev_by_name", c_void_p, c_char_p)(
                device.encode()
            )
        parameters.n_threads, parameters.print_timings, parameters.warmup = threads, False, False
        parameters.flash_attn_type = FLASH_ATTENTION[model.hardware.flash_attention]
        parameters.image_max_tokens = max_rows or -1
        with (
            projector_path(path, overlay) as (given, watch),
            CapturedLog(watch) as log,
            deferred_interrupt(),
        ):
            self._pointer = api.mtmd_init_from_file(os.fsencode(given), model.pointer, parameters)
        if not self._pointer:
            raise LlamaError(f"llama.cpp cannot load the projector {path}: {log.cause}.")
        sees = api.mtmd_support_vision(self._pointer)
        both_ways = sees and api.mtmd_decode_use_non_causal(self._pointer, None)
        if cause := why_unsupported(sees=sees, attends_both_ways=both_ways):
            self.close()
            raise UnsupportedError(f"glmtool cannot run the projector {path}: {cause}.")

    def close(self) -> None:
        if self._pointer:
            self._api.mtmd_free(self._pointer)
            self._pointer = None

    def layout(self, width: int, height: int) -> list[list[int] | Tile]:
        """Return the markers and the tiles of an image of this size, in their order."""
        api, chunks = self._api, self.prepare(width, height, None)
        layout: list[list[int] | Tile] = []
        for chunk in chunks:
            if api.mtmd_input_chunk_get_type(chunk) == _TEXT:
                count = ctypes.c_size_t()
                tokens = api.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
                layout.append(tokens[: count.value])
            else:
                rows = api.mtmd_input_chunk_get_n_tokens(chunk)
                layout.append(Tile(rows, api.mtmd_input_chunk_get_n_pos(chunk)))
        return layout

    def prepare(self, width: int, height: int, rgb: bytes | None) -> "Chunks":
        """Scale, cut and normalise an image. With no pixels, only its layout is found."""
        api, chunks = self._api, Chunks(self._api)
        data = ctypes.cast(ctypes.c_char_p(rgb), ctypes.POINTER(ctypes.c_uint8))
        bitmap, marker = api.mtmd_bitmap_init(width, height, data), api.mtmd_default_marker()
        text = api.mtmd_input_text(marker, len(marker), False, True)
        bitmaps = (api.mtmd_bitmap_p_ctypes * 1)(bitmap)
        with CapturedLog() as log:
            status = api.mtmd_tokenize(
                self._pointer, chunks.pointer, ctypes.byref(text), bitmaps, 1
            )
        api.mtmd_bitmap_free(bitmap)
        if status:
            raise InputError(f"An image of {width} by {height} pixels cannot be read: {log.cause}.")
        return chunks

    def encode(self, chunks: "Chunks", tile: int, position: int) -> Encoded:
        """Encode one tile of an image. `position` is that of the tile's first row."""
        api = self._api
        chunk = [each for each in chunks if api.mtmd_input_chunk_get_type(each) != _TEXT][tile]
        with CapturedLog() as log, deferred_interrupt():
            if api.mtmd_encode_chunk(self._pointer, chunk):
                raise LlamaError(f"{self._path} failed to encode an image: {log.cause}.")
        count = api.mtmd_input_chunk_get_n_tokens(chunk)
        rows = np.ctypeslib.as_array(api.mtmd_get_output_embd(self._pointer), (count, self._width))
        tokens = api.mtmd_input_chunk_get_tokens_image(chunk)
        places = (api.mtmd_image_tokens_get_decoder_pos(tokens, position, n) for n in range(count))
        return Encoded(rows.copy(), np.array([(p.t, p.y, p.x, p.z) for p in places], np.int32))


class Chunks:
    """A prepared image in libmtmd's memory, which is freed with this object."""

    def __init__(self, api: Any) -> None:
        self._api, self.pointer = api, api.mtmd_input_chunks_init()

    def __iter__(self) -> Iterator[Any]:
        count = self._api.mtmd_input_chunks_size(self.pointer)
        return (self._api.mtmd_input_chunks_get(self.pointer, index) for index in range(count))

    def __del__(self) -> None:
        self._api.mtmd_input_chunks_free(self.pointer)
