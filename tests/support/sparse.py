"""Checkpoints of a released model's real size, whose weights are holes in their files."""

import math
from functools import lru_cache
from itertools import groupby

import torch
import transformers

from . import real, synthetic
from .files import safetensors_header, write_json

TOKENIZERS = {151552: "GLM-4.5/tokenizer.json", 154880: "GLM-5/tokenizer.json"}
_BLOCK = 128


def tensor_shapes(folder):
    """As transformers builds the model, with its experts one by one and an MTP layer added."""
    return dict(_tensor_shapes(folder, (folder / "config.json").read_text()))


@lru_cache(1)
def _tensor_shapes(folder, _config_text):
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    shapes = {}
    for name, tensor in model.state_dict().items():
        layer, experts, part = name.partition(".experts.")
        for expert in range(len(tensor) if experts else 0):
            parts = ["down_proj"] if part == "down_proj" else ["gate_proj", "up_proj"]
            shape = (tensor.shape[1] // len(parts), tensor.shape[2])
            shapes |= {f"{layer}.experts.{expert}.{each}.weight": shape for each in parts}
        shapes |= {} if experts else {name: tuple(tensor.shape)}

    text = config.get_text_config()
    if text.to_dict().get("num_nextn_predict_layers"):
        like = next((n for n in reversed(shapes) if "indexer.wk" in n), None)
        like = like or next(n for n in reversed(shapes) if "mlp.gate.weight" in n)
        layers, index = like.partition("layers.")[0], like.partition("layers.")[2].split(".")[0]
        old, new = (f"{layers}layers.{n}." for n in (index, text.num_hidden_layers))
        copied = [name for name in shapes if name.startswith(old) and "_hc." not in name]
        shapes |= {name.replace(old, new): shapes[name] for name in copied}
        width = text.hidden_size
        shapes |= {f"{new}{name}.weight": (width,) for name in ("enorm", "hnorm")}
        shapes[f"{new}eh_proj.weight"] = (width, 2 * width)
    return shapes


def checkpoint(folder, model, **config_changes):
    return of_config(folder, real.document(f"{model}/config.json") | config_changes)


def of_config(folder, config):
    write_json(folder / "config.json", config)
    real.copy(
        folder, TOKENIZERS.get(config.get("text_config", config)["vocab_size"], TOKENIZERS[151552])
    )
    entries = {}
    for name, shape in tensor_shapes(folder).items():
        if "quantization_config" in config and ".experts." in name:
            entries[name] = ("F8_E4M3", shape)
            entries[f"{name}_scale_inv"] = ("F32", [math.ceil(n / _BLOCK) for n in shape])
        else:
            entries[name] = ("BF16", shape)
    return _write_holes(folder, entries)


def glm_4_9b(folder, layers):
    config = synthetic.glm_4_9b_config(layers)
    write_json(real.glm4_json(folder) / "config.json", config)
    return _write_holes(
        folder, {n: ("BF16", shape) for n, shape in synthetic.shapes(config).items()}
    )


def _write_holes(folder, entries):
    weight_map = {name: f"model-{n // 250:05}.safetensors" for n, name in enumerate(entries)}
    for file, names in groupby(entries, weight_map.get):
        header, size = safetensors_header({name: entries[name] for name in names})
        with (folder / file).open("wb") as stream:
            stream.write(header)
            stream.truncate(len(header) + size)
    write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})
    return folder
