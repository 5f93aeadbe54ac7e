"""Quantised checkpoints, each beside a twin that holds what the format's own library decodes.

A format is a config, and a function from a matrix to its stored parts and its decoded values.
"""

import shutil
from collections.abc import Callable
from typing import NamedTuple

import gguf
import numpy as np
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4 import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme, dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file

from glmtool.convert import convert

from . import judges, reference, tiny_vocab
from .families import CASES
from .files import edit_json

WEIGHTS = "model.safetensors"
# With these, most rows divide into NVFP4's blocks of 64.
_WIDER = {"moe_intermediate_size": 64, "v_head_dim": 32}
_NEVER_QUANTISED = ("embed_tokens.", "word_embeddings.", ".gate.", "router.", "visual.", "vision_")


class Format(NamedTuple):
    config: dict
    quantise: Callable


def save(folder, case, form, **changes):
    """Save a random model in a format, and its twin. Returns the two folders."""
    wider = {key: size for key, size in _WIDER.items() if key in CASES[case][1]}
    model = reference.random_model(case, **{"intermediate_size": 128} | wider | changes)
    model.save_pretrained(tiny_vocab.write(folder / "twin" / "model"))
    return quantise_folder(folder / "twin" / "model", form)


def quantise_folder(twin, form):
    """Quantise a copy of a checkpoint, and give the checkpoint itself the decoded weights."""
    quantised = shutil.copytree(twin, twin.parents[1] / "quantised" / twin.name)
    for file in twin.glob("*.safetensors"):
        stored, decoded = {}, {name: each.clone() for name, each in load_file(file).items()}
        for name, weight in decoded.items():
            is_linear = weight.ndim == 2 and name.endswith(".weight") and weight.shape[1] % 32 == 0
            if is_linear and not any(part in name for part in _NEVER_QUANTISED):
                parts, decoded[name] = form.quantise(weight)
                stored |= {name.removesuffix("weight") + n: part for n, part in parts.items()}
            else:
                stored[name] = weight
        save_file({name: each.contiguous() for name, each in decoded.items()}, file)
        save_file({name: each.contiguous() for name, each in stored.items()}, quantised / file.name)
    edit_json(quantised / "config.json", quantization_config=form.config)
    return quantised, twin


def calibrated(weight, scheme):
    """The scales and zero points that compressed-tensors chooses from each group's range."""
    args, parts, outer = scheme.weights, {}, None
    rows = 1 if args.strategy == "tensor" else len(weight)
    groups = weight.reshape(rows, -1, args.group_size or weight.numel() // rows)
    if args.strategy == "tensor_group":
        parts["weight_global_scale"] = outer = generate_gparam(weight.min(), weight.max())
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), args, outer)
    return parts | {"weight_scale": scales, "weight_zero_point": zeros}


def compressed(layout, scale_type=torch.bfloat16, **weights):
    """A format of compressed-tensors, which chooses the scales, packs and decodes."""
    scheme = QuantizationScheme(targets=["Linear"], weights=weights, format=layout)
    config = QuantizationConfig(config_groups={"group_0": scheme}, format=layout)
    codec, args = BaseCompressor.get_value_from_registry(layout), scheme.weights

    def quantise(weight):
        parts = calibrated(weight, scheme)
        parts |= {"weight": weight, "weight_scale": parts["weight_scale"].to(scale_type)}
        parts, outer = codec.compress(parts, scheme), parts.get("weight_global_scale")
        if outer is None:
            # In F32, so that the product is not rounded to the scales' type.
            scales = parts["weight_scale"]
            wide = {"weight_scale": scales.float() if scales.is_floating_point() else scales}
            return parts, codec.decompress(parts | wide, scheme)["weight"].float()
        codes = unpack_fp4_from_uint8(parts["weight_packed"], *weight.shape, torch.float32)
        return parts, dequantize(codes, parts["weight_scale"].float(), None, args, None, outer)

    return Format(config.model_dump(mode="json"), quantise)


def integers(bits, group=32, layout="pack-quantized", **settings):
    strategy = "group" if group else "channel"
    return compressed(layout, num_bits=bits, group_size=group, strategy=strategy, **settings)


NVFP4 = compressed(
    "nvfp4-pack-quantized",
    torch.float32,
    num_bits=4,
    type="float",
    strategy="tensor_group",
    group_size=16,
    scale_dtype=torch.float8_e4m3fn,
)
INT4, INT8 = integers(4), integers(8, None, "int-quantized")


def _as_modelopt(weight):
    parts, decoded = NVFP4.quantise(weight)
    return {
        "weight": parts["weight_packed"],
        "weight_scale": parts["weight_scale"],
        "weight_scale_2": 1 / parts["weight_global_scale"][0],
        "input_scale": torch.tensor(0.01),
    }, decoded


MODELOPT = Format({"quant_method": "modelopt", "quant_algo": "NVFP4"}, _as_modelopt)
"""Under ModelOpt's names. The tests with the mark `peer` run ModelOpt itself."""


def gptq(bits, *, sym=True, desc_act=False, checkpoint_format="gptq"):
    """The integers of compressed-tensors in GPTQ's layout. The `peer` tests run GPTQModel."""
    inner = integers(bits, 32, "naive-quantized", scale_type=torch.float16, symmetric=sym)

    def quantise(weight):
        order = torch.randperm(weight.shape[1]) if desc_act else torch.arange(weight.shape[1])
        parts, decoded = inner.quantise(weight[:, order])
        scales, back = parts["weight_scale"], order.argsort()
        zeros = parts.get("weight_zero_point", torch.zeros(scales.shape, dtype=torch.int8))
        return {
            "qweight": pack_to_int32(parts["weight"][:, back], bits).T,
            "qzeros": pack_to_int32(zeros.T - int(checkpoint_format == "gptq"), bits),
            "scales": scales.T,
            "g_idx": (back // 32).int(),
        }, decoded[:, back]

    config = {"bits": bits, "group_size": 32, "sym": sym, "desc_act": desc_act}
    return Format(
        {"quant_method": "gptq", "checkpoint_format": checkpoint_format} | config, quantise
    )


def written(folder, outtype=None, **options):
    return convert(folder, folder / "{ftype}.gguf", outtype=outtype, force=True, **options).files[0]


def values(path):
    """Each weight as the gguf package decodes it, times its scale if it has one."""
    found = {n: gguf.dequantize(t.data, t.tensor_type) for n, t in judges.tensors(path).items()}
    for name in [name for name in found if name.endswith(".scale")]:
        weight = found[name.replace(".scale", ".weight")]
        weight *= found.pop(name).reshape(-1, *[1] * (weight.ndim - 1))
    return found


def assert_same_weights(file, twin, skipped=()):
    """NVFP4's three factors may be multiplied in any order, which changes the last bit."""
    found, expected = values(file.path), values(twin.path)
    assert found.keys() == expected.keys()
    for name in found.keys() - skipped:
        assert np.allclose(found[name], expected[name], rtol=3e-7, atol=0), name


def assert_kept(folder, twin, kind):
    """The output has the same values, and unmodified llama.cpp uses them rightly."""
    is_fp8 = kind == "F8_E4M3"  # it is never the default, and the gguf package cannot read it
    file, expected = written(folder, kind if is_fp8 else None), written(twin, "f32")
    widened = {tensor.name for tensor in file.tensors if tensor.fallback_from}
    assert file.type == kind and not any("ffn" in name for name in widened)
    if not is_fp8:
        assert_same_weights(file, expected, widened)
    # llama.cpp rounds the inputs of a quantised matrix to 8 bits, and a token may then choose
    # another expert. A scale that it left out would give an error of about 1.
    found, right = (judges.logits(each.path, reference.tokens()) for each in (file, expected))
    error = np.median([judges.error(*pair) for pair in zip(found, right, strict=True)])
    print(f"error {error:.3f}")
    assert error < 0.1
    return file
