"""A sound GGUF as other converters wrote it. Each follows that converter's source or its log."""

import re

import gguf
import numpy as np
from gguf import GGUFValueType

from glmtool.audit.verification.rows import compare_rows
from glmtool.convert.read.checkpoint.checkpoint import open_checkpoint
from glmtool.model.model_file import open_whole_model
from glmtool.options.convert import SourceOptions
from glmtool.report import Quiet

F8_E4M3 = 43
_ARCHITECTURE = "general.architecture"
_TYPES = {bool: GGUFValueType.BOOL, int: GGUFValueType.UINT32, float: GGUFValueType.FLOAT32}


def rebuilt(source, target, keys=dict, tensors=dict, **splitting):
    """Write an F32 GGUF again. `keys` and `tensors` each take a dict, and return the new one.

    A key that was read is a pair of its value and its types. A tensor may be a pair with its type.
    """
    reader = gguf.GGUFReader(source)
    fields = {k: (f.contents(), f.types) for k, f in reader.fields.items() if k[:5] != "GGUF."}
    fields = {key: value for key, value in keys(fields).items() if value is not None}
    fields = {
        key: each
        if isinstance(each, tuple)
        else (each, [_TYPES.get(type(each), GGUFValueType.STRING)])
        for key, each in fields.items()
    }
    writer = gguf.GGUFWriter(target, fields.pop(_ARCHITECTURE)[0], **splitting)
    for key, (value, types) in fields.items():
        writer.add_key_value(key, value, types[0], types[-1])
    for name, data in tensors({t.name: np.array(t.data) for t in reader.tensors}).items():
        data, kind = data if isinstance(data, tuple) else (data, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target if target.exists() else min(target.parent.glob(f"{target.stem}-0*.gguf"))


def weights_step(path, source):
    """The status of verify's comparison with the source, without the steps that run the model."""
    checkpoint = open_checkpoint(SourceOptions(source=source), Quiet())
    return compare_rows(open_whole_model(path), checkpoint, Quiet()).status


def as_architecture(name, changes=()):
    """The keys under another architecture. `changes` are named without it, and None removes one."""

    def keys(fields):
        old = f"{fields[_ARCHITECTURE][0]}."
        moved = {re.sub(f"^{re.escape(old)}", f"{name}.", key): v for key, v in fields.items()}
        return moved | {f"{name}.{k}": v for k, v in dict(changes).items()} | {_ARCHITECTURE: name}

    return keys


def of_unsloth(made, target, **splitting):
    """conversion/glm5next.py of unslothai/llama.cpp."""
    changes = {"attention.indexer.kpool_select_tail": None, "attention.indexer.types": None}
    changes["expert_shared_feed_forward_length"] = 32
    return rebuilt(made.path, target, as_architecture("glm5next", changes), **splitting)


def early_projector(source, target, kind="glm5next"):
    """The same converter's projector, which has no budget of pixels."""

    def keys(fields):
        changes = {"swiglu_limit": fields["clip.vision.swiglu_clamp"]}
        changes |= dict.fromkeys(["swiglu_clamp", "image_min_pixels", "image_max_pixels"])
        vision = {f"clip.vision.{key}": value for key, value in changes.items()}
        return fields | vision | {"clip.projector_type": kind}

    return rebuilt(source, target, keys)


def of_pidack(made, target, **splitting):
    """The header that ik_llama.cpp's pull request 333 shows for GLM-Z1."""
    sizes = dict.fromkeys(["attention.key_length", "attention.value_length"])
    return rebuilt(made.path, target, as_architecture("chatglm", sizes), **splitting)


def _ollama_keys(config, **more):
    sizes = {
        "head_count_kv": config.num_key_value_heads,
        "key_length": config.qk_nope_head_dim + config.qk_rope_head_dim,
        "value_length": config.v_head_dim,
    }
    changes = {f"attention.{key}": value for key, value in (sizes | more).items()}
    absent = dict.fromkeys(["expert_group_count", "expert_group_used_count", "vocab_size"])
    return as_architecture("glm4moelite", changes | absent)


def of_ollama(made, target, **splitting):
    """convert/convert_glm4moelite.go of Ollama."""
    config = made.model.config
    cached = config.kv_lora_rank + config.qk_rope_head_dim
    keys = _ollama_keys(config, key_length_mla=cached, value_length_mla=config.kv_lora_rank)
    return rebuilt(made.path, target, keys, **splitting)


def of_first_ollama(made, target, **splitting):
    """The first version of that converter, which left kv_b_proj whole."""

    def tensors(found):
        layers = enumerate(made.model.model.layers)
        whole = {f"blk.{n}.attn_kv_b.weight": each.self_attn.kv_b_proj for n, each in layers}
        kept = {name: data for name, data in found.items() if not re.search("attn_[kv]_b", name)}
        return kept | {name: linear.weight.detach().numpy() for name, linear in whole.items()}

    keys = _ollama_keys(made.model.config, key_length_mla=None, value_length_mla=None)
    return rebuilt(made.path, target, keys, tensors, **splitting)


def with_every_indexer(found):
    """As in unsloth's GLM-5.2, whose layers each have a copy of the last indexer before them."""
    for layer in range(1, 1 + max(int(n.split(".")[1]) for n in found if n.startswith("blk."))):
        for name in [name for name in found if name.startswith(f"blk.{layer - 1}.indexer")]:
            found.setdefault(name.replace(f".{layer - 1}.", f".{layer}."), found[name])
    return found


def fused(found):
    """As llama.cpp's converter does with --fuse-gate-up-exps."""
    for name in [name for name in found if "ffn_gate_exps" in name]:
        halves = found.pop(name), found.pop(name.replace("gate", "up"))
        found[name.replace("gate", "gate_up")] = np.concatenate(halves, axis=1)
    return found


def in_fp8(source, target):
    """Returns the file with torch's FP8 in its feed-forward layers, and its twin in F32."""
    import torch

    def rounded(found, is_decoded):
        for name in [
            name for name in found if re.search(r"ffn_(gate|up|down)(_\w*exps?)?\.", name)
        ]:
            weight = torch.from_numpy(found[name])
            scale = weight.abs().amax(dim=(-2, -1), keepdim=True) / 448
            codes = (weight / scale).to(torch.float8_e4m3fn)
            found[name] = (codes.float() * scale).numpy()
            if not is_decoded:
                found[name] = (codes.view(torch.int8).numpy(), F8_E4M3)
                found[name.replace(".weight", ".scale")] = scale.flatten().numpy()
                found[name.replace(".weight", ".input_scale")] = np.ones(scale.numel(), "f4")
        return found

    twin = rebuilt(source, target.with_stem("twin"), tensors=lambda found: rounded(found, True))
    keys = lambda fields: fields | {"general.file_type": 42}  # noqa: E731
    return rebuilt(source, target, keys, lambda found: rounded(found, False)), twin
