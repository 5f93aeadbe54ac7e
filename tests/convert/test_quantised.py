"""A quantised checkpoint gives the weights, and the logits, that its own library decodes."""

import json
from itertools import cycle

import numpy as np
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from safetensors.torch import load_file, save_file

from glmtool.convert import convert, quantize
from glmtool.convert.read.checkpoint.quantised import gptq as gptq_reader
from glmtool.model.model_file import open_whole_model
from glmtool.report import DamagedError, InputError, OptionError, UnsupportedError
from tests.support import judges, mtp, others, quantised, reference, synthetic, tiny_vocab
from tests.support.cases import only_first, sampled
from tests.support.families import CASES
from tests.support.files import edit_json, write_json
from tests.support.quantised import (
    INT4,
    INT8,
    MODELOPT,
    NVFP4,
    WEIGHTS,
    assert_kept,
    assert_same_weights,
    gptq,
    integers,
    values,
    written,
)

pytestmark = pytest.mark.usefixtures("small_chunks")
UP = "model.layers.0.mlp.gate_up_proj."
FORMATS = {
    "nvfp4": NVFP4,
    "int4 with zero points": integers(4, symmetric=False),
    "gptq act-order": gptq(4, sym=False, desc_act=True),
    "modelopt": MODELOPT,
    "int4": INT4,
    "gptq": gptq(4),
    "int8": INT8,
    "int3 by row": integers(3, None, symmetric=False),
    "int8 packed": integers(8),
    "int8 with zero points": integers(8, 16, "int-quantized", symmetric=False),
    "int6": integers(6),
    "gptq 2": gptq(2),
    "gptq 3": gptq(3, sym=False),
    "gptq 8, second version": gptq(8, sym=False, checkpoint_format="gptq_v2"),
    "fp8 by tensor": quantised.compressed("float-quantized", type="float", strategy="tensor"),
    "mxfp8": quantised.compressed(
        "mxfp8-quantized", type="float", strategy="group", group_size=32, scale_dtype=torch.uint8
    ),
}


def edit_weights(folder, change):
    tensors = {name: each.clone() for name, each in load_file(folder / WEIGHTS).items()}
    change(tensors)
    save_file(tensors, folder / WEIGHTS)


@pytest.mark.parametrize("name", only_first(3, FORMATS))
def test_each_format_is_decoded_as_its_library_decodes_it(tmp_path, monkeypatch, name):
    monkeypatch.setattr(gptq_reader, "SLAB_BYTES", 1000)
    folder, twin = quantised.save(tmp_path, "4.7-flash halves", FORMATS[name])
    file = written(folder, "f32")
    assert_same_weights(file, written(twin, "f32"))
    expected = reference.logits(reference.loaded(twin), reference.tokens())
    assert judges.error(judges.logits(file.path, reference.tokens()), expected) < 1e-4


KEPT = {"NVFP4": NVFP4, "Q4_0": INT4, "Q8_0": INT8, "F8_E4M3": FORMATS["fp8 by tensor"]}
USUAL = {("4.5", "NVFP4"), ("5.3-flash", "NVFP4"), ("4.7-flash halves", "Q4_0")}
# These two save their experts stacked, and only matrices are quantised here. 4.6v is 4.5v renamed.
FAMILIES = [case for case in CASES if case not in ("4.6v", "granite experts")]


@pytest.mark.parametrize(
    ("case", "kind"),
    sampled([(case, kind) for case in FAMILIES for kind in KEPT], lambda *case: case in USUAL),
)
def test_each_family_keeps_its_weights(tmp_path, case, kind):
    assert_kept(*quantised.save(tmp_path, case, KEPT[kind]), kind)


@pytest.mark.parametrize(
    ("name", "kind"),
    only_first(
        1,
        {
            "gptq": "Q4_0",
            "int4 with zero points": "Q8_0",
            "modelopt": "NVFP4",
            "gptq 2": "Q4_0",
            "gptq 3": "Q8_0",
            "int3 by row": "Q8_0",
            "int8 packed": "Q8_0",
        }.items(),
    ),
)
def test_each_format_that_a_type_holds(tmp_path, name, kind):
    assert_kept(*quantised.save(tmp_path, "4.5", FORMATS[name]), kind)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", KEPT)
def test_chatglms_own_layout_keeps_its_weights(tmp_path, kind):
    twin = tiny_vocab.write(tmp_path / "twin" / "model")
    reference.save_in_original_layout(
        reference.random_model("glm", intermediate_size=128), twin, {}
    )
    edit_json(twin / "config.json", ffn_hidden_size=128)
    file = assert_kept(*quantised.quantise_folder(twin, KEPT[kind]), kind)
    assert {t.type for t in file.tensors if t.name.endswith("attn_qkv.weight")} == {kind}


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", mtp.FAMILIES)
def test_an_mtp_layer_gets_no_scales(tmp_path, case):
    twin = tmp_path / "twin" / "model"
    sizes = {"intermediate_size": 128, "moe_intermediate_size": 64}
    depth = mtp.add_mtp_shard(twin, reference.saved(twin, case, **sizes))
    mtp.declare(twin, 1)
    folder, _ = quantised.quantise_folder(twin, NVFP4)
    homes = {name: file.name for file in folder.glob("*.safetensors") for name in load_file(file)}
    edit_json(folder / f"{WEIGHTS}.index.json", weight_map=homes)
    file = written(folder, "nvfp4")
    assert {t.type for t in file.tensors if t.name.startswith(f"blk.{depth}.")} == {"BF16", "F32"}
    assert np.isfinite(judges.logits(file.path, reference.tokens())).all()


def test_gate_and_up_and_each_expert_have_their_own_scales(tmp_path):
    folder, _ = quantised.save(tmp_path, "4.5", MODELOPT)
    found, stored = judges.tensors(written(folder).path), load_file(folder / WEIGHTS)
    scales = {part: found[f"blk.1.ffn_{part}_exps.scale"].data.tolist() for part in ("gate", "up")}
    name = "model.layers.1.mlp.experts.{}.{}_proj.weight_scale_2".format
    assert scales == {part: [stored[name(n, part)].item() for n in range(8)] for part in scales}
    assert len({*scales["gate"], *scales["up"]}) == 16


@pytest.mark.exhaustive
def test_stacked_experts_with_a_scale_for_each_half(tmp_path):
    folder, twin = quantised.save(tmp_path, "4.5", NVFP4)

    def stack(tensors):
        stem = "model.layers.1.mlp.experts."
        for end in ("_packed", "_scale", "_global_scale"):
            names = [[f"{stem}{n}.{p}_proj.weight{end}" for p in ("gate", "up")] for n in range(8)]
            fused = [torch.cat([tensors.pop(name) for name in pair]) for pair in names]
            tensors[f"{stem}gate_up_proj{end}"] = torch.stack(fused)

    edit_weights(folder, stack)
    assert_same_weights(written(folder, "f32"), written(twin, "f32"))


def test_two_schemes_whose_parts_have_the_same_shapes(tmp_path):
    first, second = integers(4, 32), integers(8, 16)
    groups = {str(n): f.config["config_groups"]["group_0"] for n, f in enumerate((first, second))}
    turns = cycle((first, second))
    mixed = quantised.Format(
        first.config | {"config_groups": groups}, lambda weight: next(turns).quantise(weight)
    )
    folder, twin = quantised.save(tmp_path, "glm", mixed)
    assert_same_weights(written(folder, "f32"), written(twin, "f32"))


@pytest.mark.parametrize(
    ("form", "file", "content"),
    [
        (MODELOPT, "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
        (gptq(4), "quantize_config.json", {"bits": 4, "group_size": 32}),
    ],
)
def test_settings_in_a_file_of_their_own(tmp_path, form, file, content):
    folder, twin = quantised.save(tmp_path, "glm", form)
    edit_json(folder / "config.json", "quantization_config")
    write_json(folder / file, content)
    assert_same_weights(written(folder, "f32"), written(twin, "f32"))


@pytest.mark.parametrize(
    ("form", "outtype", "kind", "warnings"),
    [
        (NVFP4, None, "NVFP4", 0),
        (NVFP4, "bf16", "BF16", 0),
        (NVFP4, "q4_0,q8_0,nvfp4", "Q4_0", 1),
        (INT4, "q8_0", "Q8_0", 0),
        (FORMATS["fp8 by tensor"], None, "BF16", 0),
        (INT8, "q4_0", "Q4_0", 1),
        (integers(4, scale_type=torch.float32), None, "BF16", 0),
        (integers(4, scale_type=torch.float32), "q8_0", "Q8_0", 1),
        (integers(4, 16), None, "BF16", 0),
        (FORMATS["gptq act-order"], None, "F16", 0),
        (FORMATS["int8 with zero points"], None, "BF16", 0),
    ],
)
def test_the_type_and_the_warning(tmp_path, reporter, form, outtype, kind, warnings):
    twin = synthetic.checkpoint(tmp_path / "twin" / "model", intermediate_size=128)
    folder, _ = quantised.quantise_folder(twin, form)
    result = convert(folder, outtype=outtype, dry_run=True, reporter=reporter)
    assert (result.files[0].type, len(reporter.warnings)) == (kind, warnings)
    if kind in ("F16", "BF16"):
        is_told = any(f"{kind} and not INT" in notice for notice in reporter.notices)
        assert is_told == (outtype is None and form != FORMATS["fp8 by tensor"])


@pytest.mark.exhaustive
def test_several_types_at_once_in_shards_are_those_written_alone(tmp_path):
    folder, _ = quantised.save(tmp_path, "4.5", NVFP4)
    options = {"split_max_tensors": 7, "token_embedding_type": "q8_0"}
    together = convert(folder, "all/", outtype="nvfp4,q4_0", **options).files
    for file in together:
        alone = convert(folder, "alone/", outtype=file.type, **options).files[0]
        assert [p.read_bytes() for p in alone.shards] == [p.read_bytes() for p in file.shards]
    types = {tensor.name: tensor.type for tensor in together[0].tensors}
    assert (types["token_embd.weight"], types["output.weight"]) == ("Q8_0", "NVFP4")
    assert np.isfinite(judges.logits(together[0].path, reference.tokens())).all()


@pytest.mark.parametrize(("form", "is_marked"), [(NVFP4, True), (MODELOPT, False)])
def test_inputs_stay_wide_unless_the_source_has_scales_for_them(tmp_path, form, is_marked):
    keys = judges.metadata(written(quantised.save(tmp_path, "glm", form)[0]).path)
    assert ("output.weight" in keys.get("general.tensor_extra.name", ())) == is_marked
    assert not any(keys.get("general.tensor_extra.prec_a4", ()))


@pytest.mark.parametrize("kind", ["NVFP4", "F8_E4M3"])
def test_verify_holds_kept_weights_to_their_source(tmp_path, kind):
    folder, _ = quantised.save(tmp_path, "4.5", KEPT[kind])
    path = written(folder, kind).path
    assert others.weights_step(path, folder) == "passed"
    scales = open_whole_model(path).tensors["blk.1.ffn_up_exps.scale"]
    np.memmap(path, "f4", "r+", scales.start, scales.info.shape)[:] *= 1.02
    assert others.weights_step(path, folder) == "failed"


def test_a_gguf_in_nvfp4_keeps_its_weights_too(tmp_path):
    folder, _ = quantised.save(tmp_path, "glm", MODELOPT)
    options = {"outtype": "nvfp4", "token_embedding_type": "q8_0"}
    again = quantize(written(folder).path, "again.gguf", **options).files[0]
    assert_same_weights(again, written(folder, **options))


@pytest.mark.exhaustive
def test_pruning_keeps_the_other_experts_and_their_scales(tmp_path):
    folder, _ = quantised.save(tmp_path, "4.5", MODELOPT)
    whole, name = values(written(folder).path), "blk.1.ffn_up_exps.weight"
    (text := tmp_path / "text.txt").write_text("Hello there, the world. " * 2000)
    pruned = written(folder, prune_experts=2, calibrate=text, calibration_chunks=4)
    assert {tensor.type for tensor in pruned.tensors if tensor.name == name} == {"NVFP4"}
    kept = {expert.tobytes() for expert in values(pruned.path)[name]}
    assert len(kept) == 6 and kept < {expert.tobytes() for expert in whole[name]}


def test_an_adapter_is_merged_into_the_decoded_weights(train, tmp_path):
    train("glm4", base={"intermediate_size": 128})
    twin = tmp_path / "twin" / "model"
    reference.loaded(tmp_path / "base").save_pretrained(tiny_vocab.write(twin))
    folder, _ = quantised.quantise_folder(twin, INT4)
    kept = written(tmp_path / "adapter", base=folder)
    adapted = {tensor.name for tensor in kept.tensors if tensor.fallback_from}
    assert "blk.0.attn_q.weight" in adapted and "blk.0.attn_k.weight" not in adapted
    found, expected = (
        values(kept.path),
        values(written(tmp_path / "adapter", "f32", base=twin).path),
    )
    assert all(np.allclose(found[name], expected[name], rtol=2**-8, atol=0) for name in expected)


@pytest.mark.parametrize(
    ("form", "options"),
    [(INT4, {}), (NVFP4, {"pure": True}), (NVFP4, {"gptq": True})],
)
def test_nothing_is_rounded_to_nvfp4(tmp_path, form, options):
    folder, _ = quantised.quantise_folder(synthetic.checkpoint(tmp_path / "twin" / "model"), form)
    with pytest.raises(OptionError):
        convert(folder, **{"outtype": "nvfp4"} | options)


def without(part):
    return lambda tensors: tensors.pop(UP + part)


def changed(part, change):
    return lambda tensors: tensors.update({UP + part: change(tensors[UP + part]).contiguous()})


@pytest.mark.parametrize(
    ("form", "damage", "outtype", "error"),
    [
        (NVFP4, without("weight_scale"), None, InputError),
        (NVFP4, without("weight_global_scale"), None, UnsupportedError),
        (NVFP4, changed("weight_scale", lambda t: t[1:]), None, InputError),
        (NVFP4, changed("weight_global_scale", torch.zeros_like), None, DamagedError),
        (NVFP4, changed("weight_global_scale", torch.zeros_like), "bf16", DamagedError),
        (NVFP4, changed("weight_scale", lambda t: torch.full_like(t, np.nan)), None, DamagedError),
        (INT4, changed("weight_packed", lambda t: t[:, 1:]), None, InputError),
        (INT4, changed("weight_scale", lambda t: t * 1e7), None, UnsupportedError),
        (gptq(4), without("scales"), None, InputError),
        (FORMATS["gptq act-order"], without("g_idx"), None, InputError),
        (FORMATS["int4 with zero points"], without("weight_zero_point"), None, InputError),
        (FORMATS["int8 with zero points"], without("weight_zero_point"), None, InputError),
        (gptq(4), changed("qzeros", lambda t: t - 1), None, InputError),
        (gptq(4), changed("g_idx", lambda t: t.flip(0)), None, InputError),
        (gptq(4), changed("g_idx", lambda t: t + 9), "f16", DamagedError),
    ],
)
def test_parts_that_are_missing_or_wrong(tmp_path, form, damage, outtype, error):
    folder, _ = quantised.quantise_folder(synthetic.checkpoint(tmp_path / "twin" / "model"), form)
    edit_weights(folder, damage)
    with pytest.raises(error, match=UP):
        written(folder, outtype)
    assert not list(folder.glob("*.gguf*"))


def groups(*targets_and_changes):
    """Settings for compressed-tensors, with a group like INT4's for each target."""
    usual = INT4.config["config_groups"]["group_0"]
    return {
        "config_groups": {
            target: usual | {"targets": [target], "weights": usual["weights"] | changes}
            for target, changes in targets_and_changes
        }
    }


ASYMMETRIC = {"symmetric": False}
ACT_ORDER = {"desc_act": True}


@pytest.mark.parametrize(
    ("form", "settings", "lost"),
    [
        (INT4, groups(("Linear", {"actorder": "group"})), "weight_g_idx"),
        (INT4, groups(("Linear", {"actorder": "weight"})), None),
        (INT4, groups(("Linear", {}), ("re:.*gate_up", ASYMMETRIC)), "up_proj.weight_zero_point"),
        (INT4, groups(("re:.*", {}), (UP[:-1], ASYMMETRIC)), f"{UP}weight_zero_point"),
        (INT4, groups(("Linear", {}), ("re:.*experts", ASYMMETRIC)), None),
        (INT4, groups(("Linear", ASYMMETRIC), ("re:.*(proj|head)", {})), None),
        (INT4, groups(("Linear", {}), ("Embedding", ASYMMETRIC)), None),
        (gptq(4), {"desc_act": None}, None),
        (gptq(4), ACT_ORDER | {"static_groups": True}, None),
        (gptq(4), {"dynamic": {"+:.*gate_up": ACT_ORDER}}, "gate_up_proj.g_idx"),
        (gptq(4), {"dynamic": {".*experts": ACT_ORDER, "-:.*visual": {}}}, None),
    ],
)
def test_a_weight_needs_the_parts_of_its_own_settings(tmp_path, form, settings, lost):
    def quantise(weight):
        parts, decoded = form.quantise(weight)
        return {name: part for name, part in parts.items() if name != "g_idx"}, decoded

    twin = synthetic.checkpoint(tmp_path / "twin" / "model")
    folder, _ = quantised.quantise_folder(twin, quantised.Format(form.config | settings, quantise))
    if lost:
        with pytest.raises(InputError, match=lost):
            written(folder, "f32")
    else:
        assert_same_weights(written(folder, "f32"), written(twin, "f32"))


def test_floats_with_zero_points_are_refused(tmp_path):
    form = INT4._replace(config=INT4.config | groups(("Linear", ASYMMETRIC | {"type": "float"})))
    folder, _ = quantised.quantise_folder(synthetic.checkpoint(tmp_path / "twin" / "model"), form)
    with pytest.raises(UnsupportedError, match="zero points"):
        written(folder)


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", ["NVFP4A16", "W4A16", "W4A16_ASYM", "W8A16"])
def test_a_model_that_compressed_tensors_saves_and_transformers_loads(tmp_path, scheme):
    model = reference.random_model("glm4", hidden_size=128, head_dim=32, intermediate_size=256)
    config = QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "quantization_scheme"):
            for name, part in quantised.calibrated(
                module.weight, module.quantization_scheme
            ).items():
                if hasattr(module, name):
                    getattr(module, name).data.copy_(part)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tiny_vocab.write(tmp_path))
    compressor.update_config(tmp_path)
    assert (
        "pack"
        in json.loads((tmp_path / "config.json").read_text())["quantization_config"]["format"]
    )
    loaded = reference.loaded(tmp_path)
    loaded.hf_quantizer.compressor.decompress_model(loaded)
    for weight in loaded.parameters():  # it rounds NVFP4's decoded weights to BF16
        weight.data = weight.data.float()
    assert reference.error(tmp_path, loaded) < (0.02 if "FP4" in scheme else 1e-4)
