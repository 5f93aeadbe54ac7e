"""Random checkpoints that can be made where there is no torch, as on scripts/gpu-check's machine.

transformers decides each one's config and tensor shapes, and the kit carries those as JSON.
Run as a module, this writes that file.
"""

import atexit
import json
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from glmtool.convert import convert
from glmtool.native.devices import gpus

from . import tiny_vocab
from .files import write_json, write_safetensors
from .real import ROOT

LAYOUTS = ROOT / ".gpu-kit" / "layouts.json"
HAS_TORCH = bool(find_spec("torch"))

_LONG = {"max_position_embeddings": 4096}
_INDEXER = {"index_topk": 64, "index_n_heads": 32}
CACHES = {
    "plain": ("glm4", _LONG),
    "sparse": ("5.2", _LONG | _INDEXER),
    "window": ("olmo3", _LONG),
    "hybrid": ("5.3-flash", _LONG | _INDEXER),
}
"""One model for each kind of memory."""

# Heads as large as the real models', so that the same attention kernels run.
_WIDE = {"hidden_size": 512, "intermediate_size": 768}
_HEADS = _WIDE | {"head_dim": 128}
_LATENT = _WIDE | {
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "kv_lora_rank": 512,
    "head_dim": 64,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 192,
    "v_head_dim": 256,
}
_SECTIONS = {"rope_scaling": {"mrope_section": [8, 12, 12]}}
_NO_ROPE = {
    "head_dim": 0,
    "qk_rope_head_dim": 0,
    "qk_nope_head_dim": 256,
    "linear_head_dim": 128,
    "linear_num_heads": 16,
}
GLM_FAMILIES = {
    "glm": ("glm", _HEADS),
    "glm4": ("glm4", _HEADS),
    "4.1v": ("4.1v", _HEADS | _SECTIONS),
    "ocr": ("ocr", _HEADS | _SECTIONS),
    "4.5": ("4.5", _HEADS),
    "4.5v": ("4.5v", _HEADS | _SECTIONS),
    "4.7-flash": ("4.7-flash", _LATENT),
    "5.2": ("5.2", _LATENT | _INDEXER),
    "5.3-flash": ("5.3-flash", _LATENT | _INDEXER | _NO_ROPE),
}


def converted(folder, name, outtype="f32"):
    config, shapes = layout(name)
    random = np.random.default_rng(0)
    tensors = {
        key: random.standard_normal(shape, np.float32) * _spread(name, key, shape)
        + ("norm.weight" in key)
        for key, shape in shapes.items()
    }
    write_json(folder / "config.json", config)
    write_safetensors(folder / "model.safetensors", tensors)
    return convert(tiny_vocab.write(folder), folder, outtype=outtype).files[0].path


@cache
def shared(name, outtype="f32"):
    """The same as `converted`, made once for all the tests that only read it."""
    folder = tempfile.mkdtemp(prefix="glmtool-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return converted(Path(folder), name, outtype)


def _spread(name, key, shape):
    """In a wide model, attention must neither pick one token nor average them all."""
    if name in CACHES or len(shape) < 2:
        return 0.15
    return (2 if key.endswith(("q_proj.weight", "q_b_proj.weight")) else 1) * shape[-1] ** -0.5


def cache_tolerance():
    """Between two ways to the same logits. A GPU picks its kernels by the size of the batch."""
    return 0.02 if gpus() else 1e-4


@cache
def layout(name):
    if not HAS_TORCH:
        return json.loads(LAYOUTS.read_text())[name]
    from safetensors.numpy import load_file

    from . import reference

    case, changes = (CACHES | GLM_FAMILIES)[name]
    with tempfile.TemporaryDirectory() as scratch:
        reference.random_model(case, **changes).save_pretrained(folder := Path(scratch))
        shapes = {key: t.shape for key, t in load_file(folder / "model.safetensors").items()}
        return json.loads((folder / "config.json").read_text()), dict(sorted(shapes.items()))


if __name__ == "__main__":
    write_json(LAYOUTS, {name: layout(name) for name in CACHES | GLM_FAMILIES})
