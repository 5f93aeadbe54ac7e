"""SmolLM2-135M, widened from 576 to 768 with zeros. Its logits stay, and K types fit its rows."""

import re
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from .files import bfloat16, edit_json, write_safetensors

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WIDER = {576: 768, 192: 256}
_SHARE = 576 / 768
_LAYERS = 30


def checkpoint(folder, layers=_LAYERS):
    """With more layers than the model has, they repeat. That is only good for timing."""
    source = Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))
    folder.mkdir(parents=True)
    for path in source.glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    tensors = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        values = np.pad(tensor.float().numpy(), [(0, _WIDER.get(n, n) - n) for n in tensor.shape])
        # A norm now divides by a mean over more numbers, and its weights undo that.
        values = values * np.float32(_SHARE**0.5) if "norm" in name else bfloat16(values)
        if found := re.fullmatch(r"model\.layers\.(\d+)(.*)", name):
            places = range(int(found[1]), layers, _LAYERS)
            tensors |= {f"model.layers.{place}{found[2]}": values for place in places}
        else:
            tensors[name] = values
    write_safetensors(folder / "model.safetensors", tensors)
    edit_json(folder / "config.json", num_hidden_layers=layers)
    heads = {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64}
    edit_json(folder / "config.json", hidden_size=768, rms_norm_eps=1e-5 * _SHARE, **heads)
    return folder
