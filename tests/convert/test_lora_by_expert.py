"""Factors that all experts share. The twin is PEFT's merge of a copy for each expert."""

import peft
import pytest
import torch
from safetensors.torch import save_file

from glmtool.convert import convert
from glmtool.report import InputError, NeedsOptionError
from tests.support import judges, reference
from tests.support.cases import only_first

pytestmark = [pytest.mark.usefixtures("small_chunks"), pytest.mark.filterwarnings("ignore")]
EXPERTS, RANK, WIDTH = 8, 3, 96
STEM = "base_model.model.model.layers.{}.mlp.experts"


@pytest.fixture
def shared(train):
    """PEFT's model, and each layer's factors with the experts first, and the outer ones once."""
    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    base = {"moe_intermediate_size": WIDTH}
    model = train("4.5", base=base, r=RANK, target_modules=[], target_parameters=targets)
    factors = {}
    for name, module in model.named_modules():
        if isinstance(module, peft.tuners.lora.layer.ParamWrapper):
            a = module.lora_A["default"].weight.data.unflatten(0, (EXPERTS, RANK))
            b = module.lora_B["default"].weight.data.unflatten(1, (RANK, EXPERTS)).permute(2, 0, 1)
            outer = b if module.parameter_name == "down_proj" else a
            outer[1:] = outer[0]
            pair = (a, b[:1]) if outer is b else (a[:1], b)
            factors[name.removesuffix(".base_layer"), module.parameter_name] = pair
    return model, factors


def fused(stem, parameter, a, b):
    return {f"{stem}.{parameter}.lora_A.weight": a, f"{stem}.{parameter}.lora_B.weight": b}


def apart(stem, parameter, a, b, names=("w1", "w3", "w2")):
    if parameter == "down_proj":
        return fused(stem, names[2], a, b)
    return fused(stem, names[0], a, b[:, :WIDTH]) | fused(stem, names[1], a, b[:, WIDTH:])


def inner_one_by_one(stem, parameter, a, b):
    tensors = apart(stem, parameter, a, b, ("gate_proj", "up_proj", "down_proj"))
    for name in [name for name, factor in tensors.items() if len(factor) > 1]:
        tensors |= {name.replace(stem, f"{stem}.{n}"): t for n, t in enumerate(tensors.pop(name))}
    return tensors


def save(folder, tensors):
    tensors = {name: each.contiguous().clone() for name, each in tensors.items()}
    save_file(tensors, folder / "adapter_model.safetensors")


@pytest.mark.parametrize("layout", only_first(1, [apart, fused, inner_one_by_one]))
def test_each_layout_is_merged_and_written_as_an_adapter(shared, tmp_path, layout):
    (model, factors), ids = shared, reference.tokens()
    pairs = (layout(*key, *pair).items() for key, pair in factors.items())
    save(tmp_path / "adapter", dict(pair for each in pairs for pair in each))
    merged = model.merge_and_unload()
    assert reference.error(tmp_path / "adapter", merged) < 1e-4
    base, adapter = (
        convert(tmp_path / name, f"{name}.gguf", outtype="f32", as_adapter=name == "adapter")
        for name in ("base", "adapter")
    )
    applied = judges.logits(base.files[0].path, ids, lora_path=str(adapter.files[0].path))
    assert judges.error(applied, reference.logits(merged, ids)) < 1e-4


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ({f"{STEM.format(1)}.w1.lora_B.weight": (5, 32, RANK)}, NeedsOptionError),
        ({f"{STEM.format(0)}.w1.lora_A.weight": (1, RANK, 64)}, NeedsOptionError),
        ({f"{STEM.format(1)}.4.gate_proj.lora_A.weight": (RANK, 64)}, InputError),
        ({f"{STEM.format(1)}.w1.lora_A.weight": (1, 2 * RANK, 64)}, InputError),
    ],
)
def test_factors_that_do_not_fit(tmp_path, more, error):
    reference.saved(tmp_path / "base", "4.5")
    tensors = reference.tinker_adapter(tmp_path / "adapter")
    save(tmp_path / "adapter", tensors | {name: torch.ones(shape) for name, shape in more.items()})
    with pytest.raises(error, match=r"w1\.lora_"):
        convert(tmp_path / "adapter", base=tmp_path / "base")
