"""The same weights, saved in another way, must give the same file."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from glmtool.convert import convert
from glmtool.convert.read.checkpoint.unpickle import unpickle_tensors
from glmtool.report import (
    DamagedError,
    GlmtoolError,
    InputError,
    UnsupportedError,
)
from tests.support import judges, real, reference, tiny_vocab
from tests.support.cases import sampled
from tests.support.files import edit_json, write_json

pytestmark = pytest.mark.usefixtures("small_chunks")
SAFETENSORS, BIN = "model.safetensors", "pytorch_model.bin"


def plain(folder, case, **options):
    """Saves the model, and returns it with its tensors as they are in the file."""
    model = reference.random_model(case)
    model.save_pretrained(tiny_vocab.write(folder), **options)
    return model, {name: t.clone() for name, t in load_file(folder / SAFETENSORS).items()}


def gguf_bytes(folder, **options):
    return convert(folder, "a.gguf", force=True, **options).files[0].path.read_bytes()


def replace_with_bin(folder, content):
    (folder / SAFETENSORS).unlink(missing_ok=True)
    torch.save(content, folder / BIN)


@pytest.mark.parametrize(
    "case",
    sampled(
        ["4.5", "4.5v", "4.7-flash", "5.2", "5.3-flash"], lambda case: case in ("4.5", "5.3-flash")
    ),
)
def test_experts_stacked_as_transformers_holds_them(tmp_path, case):
    model, one_by_one = plain(tmp_path, case)
    expected = gguf_bytes(tmp_path)
    stacked = model.state_dict()
    assert any(name.endswith("experts.gate_up_proj") for name in stacked)
    assert any(name.endswith("experts.7.up_proj.weight") for name in one_by_one)
    save_file(stacked, tmp_path / SAFETENSORS)
    assert gguf_bytes(tmp_path) == expected


@pytest.mark.parametrize(
    "rename",
    [
        "module.{}".format,
        "_orig_mod.{}".format,
        "base_model.model.{}".format,
        "language_model.{}".format,
        lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."),
        lambda name: name.removeprefix("model."),
    ],
)
def test_a_wrappers_names(tmp_path, rename):
    _, tensors = plain(tmp_path, "4.5")
    expected = gguf_bytes(tmp_path)
    save_file({rename(name): tensor for name, tensor in tensors.items()}, tmp_path / SAFETENSORS)
    assert gguf_bytes(tmp_path) == expected


def test_one_tensor_under_two_names_is_refused(tmp_path):
    _, tensors = plain(tmp_path, "glm")
    save_file(tensors | {"module.lm_head.weight": torch.zeros(1)}, tmp_path / SAFETENSORS)
    with pytest.raises(InputError, match=r"module\.lm_head"):
        convert(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_torch_file(tmp_path, dtype):
    model = plain(tmp_path, "4.5")[0].to(dtype)
    model.save_pretrained(tmp_path)
    expected = gguf_bytes(tmp_path)
    replace_with_bin(tmp_path, model.state_dict())
    assert gguf_bytes(tmp_path) == expected


def test_torch_shards_of_parameters_and_of_views_into_one_buffer(tmp_path):
    _, tensors = plain(tmp_path, "llama biases")
    expected, names = gguf_bytes(tmp_path), list(tensors)
    pieces = torch.cat([t.ravel() for t in tensors.values()]).split(
        [t.numel() for t in tensors.values()]
    )
    views = {
        name: piece.view(tensors[name].shape) for name, piece in zip(names, pieces, strict=True)
    }
    shards = {
        "a.bin": {name: views[name] for name in names[0::3]},
        "b.bin": {name: torch.nn.Parameter(tensors[name]) for name in names[1::3]},
        "c.bin": {
            name: torch.stack([tensors[name].t()] * 2, -1)[..., 1].t() for name in names[2::3]
        },
    }
    assert not any(tensor.is_contiguous() for tensor in shards["c.bin"].values())
    for file, content in shards.items():
        torch.save(content, tmp_path / file)
    weight_map = {name: file for file, content in shards.items() for name in content}
    write_json(tmp_path / f"{BIN}.index.json", {"weight_map": weight_map})
    (tmp_path / SAFETENSORS).unlink()
    assert gguf_bytes(tmp_path) == expected


def test_chatglm3s_real_index(tmp_path):
    files = ("tokenizer.model", "tokenizer_config.json", f"{BIN}.index.json")
    real.copy(tmp_path, *(f"chatglm3-6b/{file}" for file in files))
    model = reference.random_model("glm", num_hidden_layers=28, vocab_size=65024)
    reference.save_in_original_layout(model, tmp_path, real.document("chatglm3-6b/config.json"))
    edit_json(tmp_path / "config.json", num_layers=28)
    tensors = load_file(tmp_path / SAFETENSORS)
    weight_map = json.loads((tmp_path / files[2]).read_text())["weight_map"]
    for file in set(weight_map.values()):
        torch.save({n: tensors[n] for n, f in weight_map.items() if f == file}, tmp_path / file)
    (tmp_path / SAFETENSORS).unlink()
    assert reference.error(tmp_path, model) < 1e-4
    assert judges.stop_set(tmp_path / "model.gguf") == {2, 64795, 64797}


class TouchesAFile:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_a_pickle_cannot_run_code(checkpoint):
    replace_with_bin(checkpoint, {"a": TouchesAFile()})
    with pytest.raises(UnsupportedError, match="getattr"):
        convert(checkpoint)
    assert not Path("touched").exists()


def test_other_bad_torch_files(checkpoint):
    def refused(error, named=BIN):
        with pytest.raises(error, match=named):
            convert(checkpoint)

    replace_with_bin(checkpoint, {"step": 3, "model": {"a": torch.zeros(1)}})
    refused(UnsupportedError)
    replace_with_bin(checkpoint, {"a": torch.zeros(64)})
    whole = (checkpoint / BIN).read_bytes()
    (checkpoint / BIN).write_bytes(whole[:-100])
    refused(DamagedError)
    with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(checkpoint / BIN, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[: 8 if name.endswith("data/0") else None])
    refused(DamagedError, "'a'")
    (checkpoint / BIN).write_bytes(pickle.dumps({}))
    refused(UnsupportedError)
    (checkpoint / BIN).write_text("version https://git-lfs.github.com/spec/v1")
    refused(InputError)


def test_any_damage_to_a_pickle_gives_tensors_or_a_clear_error(tmp_path):
    torch.save(torch.nn.Linear(2, 3).state_dict(), tmp_path / "a.bin")
    whole = zipfile.ZipFile(tmp_path / "a.bin").read("a/data.pkl")
    assert unpickle_tensors(whole, "here")["weight"].shape == (3, 2)

    @given(st.dictionaries(st.integers(0, len(whole) - 1), st.integers(0, 255), max_size=3))
    def check(changes):
        try:
            views = unpickle_tensors(bytes(changes.get(n, b) for n, b in enumerate(whole)), "here")
        except GlmtoolError as error:
            assert str(error).startswith("here ")
        else:
            assert all(len(view.shape) == len(view.strides) for view in views.values())

    check()


def to_fp8(weight, block, dtype):
    """The weight in FP8, its scales, and the values that the two stand for."""
    grid = [-(-size // step) for size, step in zip(weight.shape[-2:], block, strict=True)]
    scales = torch.rand(*weight.shape[:-2], *grid) * 0.01 + 0.005
    spread = scales.repeat_interleave(min(block[0], weight.shape[-2]), -2)
    spread = spread.repeat_interleave(min(block[1], weight.shape[-1]), -1)
    spread = spread[..., : weight.shape[-2], : weight.shape[-1]]
    narrow = (weight / spread).to(dtype)
    return narrow, scales, narrow.float() * spread


ALL = 10**6
BLOCKS = {"quant_method": "fp8", "weight_block_size": [24, 40]}  # no size is a multiple of these
COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized"}
COMPRESSED_BLOCKS = {"config_groups": {"group_0": {"weights": {"block_structure": [24, 40]}}}}


@pytest.mark.parametrize(
    ("settings", "block", "suffix", "dtype", "form"),
    [
        (BLOCKS, (24, 40), "_scale_inv", torch.float8_e4m3fn, "plain"),
        (BLOCKS, (24, 40), "_scale_inv", torch.float8_e4m3fn, "stacked"),
        (BLOCKS, (24, 40), "_scale_inv", torch.float8_e5m2, "torch"),
        (COMPRESSED, (1, ALL), "_scale", torch.float8_e4m3fn, "plain"),
        (COMPRESSED | COMPRESSED_BLOCKS, (24, 40), "_scale", torch.float8_e4m3fn, "plain"),
        ({"quant_method": "fp8"}, (ALL, ALL), "_scale", torch.float8_e4m3fn, "scalar"),
    ],
)
def test_fp8(tmp_path, settings, block, suffix, dtype, form):
    model, twin = plain(tmp_path, "5.2")
    twin = model.state_dict() if form == "stacked" else twin
    narrow = dict(twin)
    for name in [name for name in twin if "_proj" in name and "weights_proj" not in name]:
        narrow[name], scales, twin[name] = to_fp8(twin[name], block, dtype)
        narrow[name + suffix] = scales.reshape(()) if form == "scalar" else scales
    narrow["model.layers.0.mlp.up_proj.input_scale"] = torch.ones(1)
    save_file({name: t.contiguous() for name, t in twin.items()}, tmp_path / SAFETENSORS)
    expected = gguf_bytes(tmp_path)

    edit_json(tmp_path / "config.json", quantization_config=settings)
    save_file(narrow, tmp_path / SAFETENSORS)
    if form == "torch":
        replace_with_bin(tmp_path, narrow)
    assert gguf_bytes(tmp_path, outtype="f32") == expected
    assert convert(tmp_path, dry_run=True).files[0].type == "BF16"


def test_every_fp8_value_and_a_scale_of_one_byte(tmp_path):
    _, tensors = plain(tmp_path, "glm")
    codes = torch.arange(320 * 64).to(torch.uint8).view(320, 64)
    weight = codes.masked_fill(codes & 127 == 127, 0).view(torch.float8_e4m3fn)
    scale = torch.tensor([0.25]).to(torch.float8_e8m0fnu)
    save_file(
        tensors | {"lm_head.weight": weight, "lm_head.weight_scale": scale}, tmp_path / SAFETENSORS
    )
    written = judges.tensors(convert(tmp_path, outtype="f32").files[0].path)["output.weight"]
    assert (written.data == weight.float().numpy() / 4).all()


@pytest.mark.parametrize(
    ("scales", "named"),
    [({}, "weight_scale_inv"), ({"lm_head.weight_scale_inv": torch.ones(3, 3)}, r"\[3, 3\]")],
)
def test_fp8_without_scales_that_fit(tmp_path, scales, named):
    _, tensors = plain(tmp_path, "glm")
    tensors["lm_head.weight"] = tensors["lm_head.weight"].to(torch.float8_e4m3fn)
    save_file(tensors | scales, tmp_path / SAFETENSORS)
    with pytest.raises(InputError, match=f"lm_head.*{named}"):
        convert(tmp_path)
