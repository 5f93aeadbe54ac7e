"""Checkpoints and adapters that ModelOpt, GPTQModel and Tinker's cookbook write or decode."""

import json
import sys
from copy import deepcopy
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import peers, quantised, reference, tiny_vocab
from tests.support.files import edit_json
from tests.support.quantised import WEIGHTS, assert_kept, assert_same_weights, written

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def libraries(monkeypatch, small_chunks):
    monkeypatch.syspath_prepend(peers.formats())


def decoded_by_modelopt(weight, scale, outer):
    from modelopt.torch.export.quant_utils import from_quantized_weight
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP8QTensor, NVFP4QTensor

    if outer is not None:
        packed = NVFP4QTensor((len(weight), 2 * weight.shape[1]), torch.float32, weight)
        return packed.dequantize(scale=scale, double_scale=outer, block_sizes={-1: 16})
    if weight.dtype == torch.int8:
        return from_quantized_weight(weight, scale, "int8_wo", torch.float32)
    if scale.dtype == torch.uint8:
        return MXFP8QTensor(weight.shape, torch.float32, weight).dequantize(scale=scale)
    packed = FP8QTensor(weight.shape, torch.float32, weight)
    if scale.ndim == 4:
        return packed.dequantize(scale=scale[:, 0, :, 0], block_sizes={-1: 128, -2: 128})
    return packed.dequantize(scale=scale.reshape(-1, 1))


@pytest.mark.parametrize(
    ("recipe", "kind"),
    [
        ("NVFP4_DEFAULT_CFG", "NVFP4"),
        ("W4A16_NVFP4_CFG", "NVFP4"),
        ("FP8_DEFAULT_CFG", "F8_E4M3"),
        ("FP8_PER_CHANNEL_PER_TOKEN_CFG", None),
        ("FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", None),
        ("MXFP8_DEFAULT_CFG", None),
        ("INT8_WEIGHT_ONLY_CFG", None),
    ],
)
def test_what_modelopt_exports(tmp_path, recipe, kind):
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint

    sizes = {"hidden_size": 256, "intermediate_size": 384, "moe_intermediate_size": 128}
    model = reference.random_model("4.5", num_hidden_layers=2, **sizes)
    for weight in model.parameters():
        weight.data *= 0.5 if weight.ndim > 1 else 1
    model.config.architectures = [type(model).__name__]
    settings, ids = deepcopy(getattr(quantization, recipe)), torch.tensor([reference.tokens()])
    quantization.quantize(model, settings, lambda model: model(ids))
    folder, twin = (tiny_vocab.write(tmp_path / name / "model") for name in ("quantised", "twin"))
    export_hf_checkpoint(model, export_dir=folder)

    tensors = load_file(folder / WEIGHTS)
    for name in [name for name in tensors if f"{name}_scale" in tensors]:
        scales = tensors.pop(f"{name}_scale"), tensors.pop(f"{name}_scale_2", None)
        tensors[name] = decoded_by_modelopt(tensors[name], *scales)
    save_file({n: t for n, t in tensors.items() if not n.endswith("_scale")}, twin / WEIGHTS)
    config = json.loads((folder / "config.json").read_text())
    assert config.pop("quantization_config")["quant_method"] == "modelopt"
    edit_json(twin / "config.json", **config)
    assert_same_weights(written(folder, "f32"), written(twin, "f32"))
    assert reference.error(folder, reference.loaded(twin)) < 1e-4
    if kind:
        assert_kept(folder, twin, kind)


def by_gptqmodel(**settings):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import QuantizeConfig
    from gptqmodel.utils import model as versions

    config = QuantizeConfig(**settings)
    bits, is_first_version = config.bits, config.format == "gptq"

    def quantise(weight):
        height, width = weight.shape
        group = width if config.group_size == -1 else config.group_size
        order = (torch.randperm(width) if config.desc_act else torch.arange(width)) // group
        shape = (height, -(-width // group))
        scales = (torch.rand(shape) * 0.2 + 0.6) / 2**bits
        # Any zero point may occur, also 0, which the first version cannot lower by itself.
        zeros = torch.full(shape, 2 ** (bits - 1)) if config.sym else torch.randint(2**bits, shape)
        layer = TorchLinear(bits, config.group_size, config.sym, config.desc_act, width, height)
        layer.pack_original(SimpleNamespace(weight=weight), scales, zeros.float(), order.int())
        if is_first_version:
            versions.convert_gptq_v2_to_v1_format_module(layer, config)
        parts = {n: getattr(layer, n).clone() for n in ("qweight", "qzeros", "scales", "g_idx")}
        if is_first_version:
            versions.convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
        layer.scales = layer.scales.float()  # so that the product is not rounded to F16
        return parts, layer.dequantize_weight().T.float()

    return quantised.Format(json.loads(json.dumps(config.to_dict())), quantise)


@pytest.mark.parametrize(
    ("bits", "group", "sym", "act_order", "layout", "kind"),
    [
        (4, 32, True, False, "gptq", "Q4_0"),
        (4, 64, True, True, "gptq", None),
        (4, 32, False, True, "gptq", None),
        (4, 32, False, False, "gptq_v2", "Q8_0"),
        (8, -1, True, False, "gptq", "Q8_0"),
        (3, 32, False, False, "gptq", "Q8_0"),
        (2, 128, False, True, "gptq", None),
    ],
)
def test_what_gptqmodel_packs(tmp_path, bits, group, sym, act_order, layout, kind):
    form = by_gptqmodel(bits=bits, group_size=group, sym=sym, desc_act=act_order, format=layout)
    folder, twin = quantised.save(tmp_path, "4.5", form, intermediate_size=192)
    assert_same_weights(written(folder, "f32"), written(twin, "f32"))
    assert reference.error(folder, reference.loaded(twin)) < 1e-4
    if kind:
        assert_kept(folder, twin, kind)


@pytest.mark.parametrize("case", ["4.5", "4.7-flash"])
def test_what_tinker_merges(tmp_path, monkeypatch, case):
    for client in ("tinker", "pyrage"):  # it imports these to download adapters
        monkeypatch.setitem(sys.modules, client, MagicMock())
    from tinker_cookbook.weights._merge import merge_adapter_weights

    model = reference.saved(tmp_path / "base", case, moe_intermediate_size=96)
    tensors = reference.tinker_adapter(tmp_path / "adapter", width=96)
    merge_adapter_weights(model, tensors, {"r": 3, "lora_alpha": 6})
    assert reference.error(tmp_path / "adapter", model, base=tmp_path / "base") < 1e-4
    assert reference.error(tmp_path / "base", model) > 0.01
