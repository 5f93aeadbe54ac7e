"""Mixtures of experts that are larger than the free memory, and a process that makes them so."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGMLQuantizationType, GGUFReader, GGUFWriter, quant_shape_to_byte_shape
from huggingface_hub import snapshot_download

from glmtool.convert import quantize
from glmtool.quant.kernels import encode

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_F32, _Q4_K, _Q8_0 = (GGMLQuantizationType[name] for name in ("F32", "Q4_K", "Q8_0"))
_WIDENING = 12
_SCALES = 4  # the bytes with which a block of Q4_K or Q5_K begins
_TEMPLATE = (  # as short as GLM's, where granite's own adds a system message
    "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
)

# It takes memory until only so much is available, and holds it until its input closes.
_HOLD = """
import mmap, sys
from glmtool.system.resources import available_memory
held = []
while (excess := available_memory() - int(sys.argv[1])) > 1 << 24:
    held.append(block := mmap.mmap(-1, min(excess, 1 << 30), mmap.MAP_PRIVATE))
    block.madvise(mmap.MADV_HUGEPAGE)
    block[:: mmap.PAGESIZE] = b"x" * -(-len(block) // mmap.PAGESIZE)
print(flush=True)
sys.stdin.read()
"""


class _Tensor(NamedTuple):
    shape: tuple[int, ...]
    """As numpy has it. A quantised row is counted in bytes."""
    type: GGMLQuantizationType
    make: Callable[[], np.ndarray]


@contextmanager
def free_memory(size: int) -> Iterator[None]:
    """Leave only this many bytes of memory available, for as long as the block lasts."""
    command, pipe = [sys.executable, "-c", _HOLD, str(size)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout
        holder.stdout.readline()
        yield


def forget(path: Path) -> None:
    """Drop a file from the system's cache, as a reboot would."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def granite(options: argparse.Namespace, scratch: Path, outtype: str = "q4_k_m") -> Path:
    """A trained mixture of experts, by llama.cpp's converter."""
    path = (options.keep or scratch) / f"granite-{outtype}.gguf"
    if not path.exists() and outtype == "bf16":
        script, folder = options.llama_cpp / "convert_hf_to_gguf.py", snapshot_download(GRANITE)
        command = [sys.executable, script, folder, "--outtype", outtype, "--outfile", path]
        subprocess.run(command, check=True, capture_output=True)
    elif not path.exists():
        quantize(granite(options, scratch, "bf16"), path, outtype=outtype)
    return path


def really_routed(options: argparse.Namespace, scratch: Path) -> Path:
    """granite with wider experts. The added columns have a scale of 0, so it replies the same."""
    path = (options.keep or scratch) / "granite-widened.gguf"
    if path.exists():
        return path
    source = GGUFReader(granite(options, scratch, "q4_k_s"))

    def widened(data: np.ndarray, is_down: bool) -> np.ndarray:
        wide = np.tile(data, (1, 1, _WIDENING) if is_down else (1, _WIDENING, 1))
        if is_down:
            block = data.shape[-1] // 2  # a row has two
            wide.reshape(*wide.shape[:2], -1, block)[:, :, 2:, :_SCALES] = 0
        return wide

    tensors = {}
    for name, kind, data in ((t.name, t.tensor_type, t.data) for t in source.tensors):
        tensors[name] = _Tensor(data.shape, kind, data.copy)
        if "_exps" in name:
            is_down, (experts, rows, size) = "down" in name, data.shape
            shape = (rows, size * _WIDENING) if is_down else (rows * _WIDENING, size)
            tensors[name] = _Tensor((experts, *shape), kind, partial(widened, data, is_down))
    width = source.fields["granitemoe.feed_forward_length"].contents() * _WIDENING
    _write(path, "granitemoe", {"granitemoe.feed_forward_length": width}, source, tensors)
    return path


def evenly_routed(options: argparse.Namespace, scratch: Path, layers: int = 24) -> Path:
    """Layers in GLM-4.7-Flash's shapes, with granite's tokens. The real model has 46."""
    path = (options.keep or scratch) / f"flash-shaped-{layers}.gguf"
    return path if path.exists() else flash_shaped(path, granite(options, scratch), layers)


def flash_shaped(path: Path, tokens: Path, layers: int) -> Path:
    """Write random layers in GLM-4.7-Flash's shapes, with another GGUF's tokenizer.

    The embeddings outweigh what the layers add, so each token has experts of its own.
    """
    source = GGUFReader(tokens)
    rows, width, experts, ffn = len(source.fields["tokenizer.ggml.tokens"].data), 2048, 64, 1536
    random = np.random.default_rng(0)

    def floats(*shape: int, mean: float = 0.0, spread: float = 0.0) -> _Tensor:
        return _Tensor(shape, _F32, lambda: random.normal(mean, spread, shape).astype(np.float32))

    def norm(size: int) -> _Tensor:
        return floats(size, mean=1)

    tensors = {"token_embd": _noise(rows, width, spread=1), "output": _noise(rows, width)}
    tensors["output_norm"] = norm(width)
    layer = {
        "attn_norm": norm(width),
        "attn_q_a": _noise(768, width),
        "attn_q_a_norm": norm(768),
        "attn_q_b": _noise(20 * 256, 768),
        "attn_kv_a_mqa": _noise(576, width),
        "attn_kv_a_norm": norm(512),
        "attn_k_b": _noise(20, 512, 192),
        "attn_v_b": _noise(20, 256, 512),
        "attn_output": _noise(width, 20 * 256),
        "ffn_norm": norm(width),
        "ffn_gate_inp": floats(experts, width, spread=0.02),
    }
    for kind, shape in (("gate", (ffn, width)), ("up", (ffn, width)), ("down", (width, ffn))):
        layer |= {f"ffn_{kind}_exps": _noise(experts, *shape), f"ffn_{kind}_shexp": _noise(*shape)}
    tensors |= {f"blk.{n}.{name}": each for n in range(layers) for name, each in layer.items()}
    keys = {
        "block_count": layers,
        "context_length": 131072,
        "embedding_length": width,
        "feed_forward_length": 10240,
        "expert_count": experts,
        "expert_used_count": 4,
        "expert_shared_count": 1,
        "expert_feed_forward_length": ffn,
        "expert_gating_func": 2,
        "rope.dimension_count": 64,
        "attention.head_count": 20,
        "attention.head_count_kv": 1,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.q_lora_rank": 768,
        "attention.kv_lora_rank": 512,
        "attention.key_length": 576,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
    }
    keys = {f"deepseek2.{key}": value for key, value in keys.items()}
    keys["tokenizer.chat_template"] = _TEMPLATE
    _write(path, "deepseek2", keys, source, {f"{n}.weight": t for n, t in tensors.items()})
    return path


def _noise(*shape: int, spread: float = 0.002) -> _Tensor:
    kind = _Q8_0 if shape[-1] % 256 else _Q4_K
    stored = tuple(quant_shape_to_byte_shape(shape, kind))
    return _Tensor(stored, kind, lambda: np.resize(_pool(kind, spread), stored))


@cache
def _pool(kind: GGMLQuantizationType, spread: float) -> np.ndarray:
    """A prime number of blocks keeps the rows distinct."""
    # With one seed the output would be the embedding, and the model would repeat one token.
    random = np.random.default_rng(round(1 / spread))
    values = random.normal(0, spread, (65_537, 256)).astype(np.float32)
    return encode(values, _F32, kind)


def _write(
    path: Path,
    architecture: str,
    keys: Mapping[str, Any],
    source: GGUFReader,
    tensors: Mapping[str, _Tensor],
) -> None:
    """Write a model with these keys, and the source's for its tokenizer and its architecture."""
    writer = GGUFWriter(partial_path := path.with_suffix(".partial"), architecture)
    for key, field in source.fields.items():
        if key.startswith(("tokenizer.", f"{architecture}.")) and key not in keys:
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    adders = {float: writer.add_float32, int: writer.add_uint32, str: writer.add_string}
    for key, value in keys.items():
        adders[type(value)](key, value)
    for name, (shape, kind, _) in tensors.items():
        dtype = np.dtype(np.float32 if kind == _F32 else np.uint8)
        writer.add_tensor_info(name, shape, dtype, int(np.prod(shape)) * dtype.itemsize, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in tensors.values():
        writer.write_tensor_data(tensor.make())
    writer.close()
    partial_path.rename(path)
